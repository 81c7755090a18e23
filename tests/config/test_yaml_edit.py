from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from etcdlift.base import BadFile
from etcdlift.etcd.config.diff import config_diff
from etcdlift.spec.formats.yaml_edit import remove_key, rename_key, set_values
from etcdlift.spec.formats.yaml_text import read_yaml

MASTER = (Path(__file__).parents[1] / "samples/master-config.yaml").read_text()
BACKEND = ("kubernetesMasterConfig", "apiServerArguments", "storage-backend")


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_null_parent_gains_lines_and_no_other_byte_changes(bom, newline):
    added = "  apiServerArguments:\n    storage-backend:\n      - etcd3\n"
    expected = bom + MASTER.replace("  apiServerArguments:\n", added).replace("\n", newline)
    edited = set_values(bom + MASTER.replace("\n", newline), "m", {BACKEND: ["etcd3"]})
    assert edited == expected
    assert set_values(edited, "m", {BACKEND: ["etcd3"]}) == edited


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("", 1, "a:\n  b: 1\n"),
        ("# only this", 1, "# only this\na:\n  b: 1\n"),
        ("a:", 1, "a:\n  b: 1\n"),
        ("a: null  # why\nz: 1\n", 1, "a:  # why\n  b: 1\nz: 1\n"),
        ("a:  # why\n\n# z\nz: 1\n", 1, "a:  # why\n  b: 1\n\n# z\nz: 1\n"),
        ("a:\n   c: 2 # two\n# z\nz: 1", 1, "a:\n   c: 2 # two\n   b: 1\n# z\nz: 1"),
        ("a:\n  c:\n\nz: 1\n", 1, "a:\n  c:\n  b: 1\n\nz: 1\n"),
        ("a:\n  c: |\n    x\nz: 1\n", 1, "a:\n  c: |\n    x\n  b: 1\nz: 1\n"),
        ("a:\n  b: |\n    x\nz: 1\n", 1, "a:\n  b: 1\nz: 1\n"),
        ("a: {}\n", ["x"], 'a: {"b": ["x"]}\n'),
        ('{"a": {"c": 2}}', 1, '{"a": {"b": 1, "c": 2}}'),
        ("a:\n  b: 'old' # c\n", "new", "a:\n  b: 'new' # c\n"),
        ("a:\n  b:\n  - old # c\n", ["new"], "a:\n  b:\n  - new # c\n"),
        ("a:\n  b:\n  - x\n  - y\nz: 1\n", ["new"], "a:\n  b:\n    - new\nz: 1\n"),
        ("a:\n  b: []\n", ["new"], 'a:\n  b: ["new"]\n'),
        ("a:\n  b: 1\n", True, "a:\n  b: true\n"),
        ("a:\n  b: 1\n", "no", 'a:\n  b: "no"\n'),
        ("x: &x {c: 2}\na: *x\n", 1, "x: &x {c: 2}\na:\n  c: 2\n  b: 1\n"),
        ("x: &x {b: 2}\na:\n  <<: *x\n", 1, "x: &x {b: 2}\na:\n  <<: *x\n  b: 1\n"),
    ],
)
def test_set_values(before, value, after):
    assert set_values(before, "f", {("a", "b"): value}) == after


def test_only_missing_keeps_what_the_operator_set():
    edited = set_values("a: 0\nb:\n", "f", {("a",): 1, ("b",): 2, ("c",): 3}, only_missing=True)
    assert edited == "a: 0\nb: 2\nc: 3\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [("z: 1\na: text\n", "f, line 2: a must be a mapping"), ("a: &x\n  b: 2\nz: *x\n", "other values")],
)
def test_an_edit_that_would_lose_something_is_refused(text, message):
    with pytest.raises(BadFile, match=message):
        set_values(text, "f", {("a", "b"): 1})


def test_rename_changes_the_key_alone():
    assert (
        rename_key("etcd:  # dcs\r\n   x: 1\r\n", "f", ("etcd",), "etcd3") == "etcd3:  # dcs\r\n   x: 1\r\n"
    )
    assert rename_key("etcd3: 1\n", "f", ("etcd",), "etcd3") == "etcd3: 1\n"
    with pytest.raises(BadFile, match="line 1: both"):
        rename_key("etcd: 1\netcd3: 2\n", "f", ("etcd",), "etcd3")


def test_remove_keeps_the_comment_beside_the_key():
    assert remove_key("a:\n  b: 1 # why\n  c:\n  - 2\n", "f", ("a", "b")) == "a:\n  # why\n  c:\n  - 2\n"
    assert remove_key("a:\n  b: [1]\nc: 2", "f", ("a", "b")) == "a:\nc: 2"


VALUES = st.recursive(
    st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(VALUES, VALUES)
def test_any_value_reads_back_through_another_loader(first, second):
    text = set_values(set_values(MASTER, "m", {BACKEND: first}), "m", {BACKEND: second})
    expected = read_yaml(MASTER, "m")
    expected[BACKEND[0]][BACKEND[1]] = {BACKEND[2]: second}
    assert YAML(typ="safe", pure=True).load(text) == expected


def test_of_a_repeated_key_the_last_is_read_and_edited_and_the_first_never_comes_to_light():
    text = "a:\n  kept: 1\n  b: hunter2\nc: 1\na:\n  d: 2\n"
    assert read_yaml(text, "m", last_wins=True) == {"a": {"d": 2}, "c": 1}
    edited = set_values(text, "m", {("a", "b"): 3})
    assert edited == f"{text}  b: 3\n"
    assert "hunter2" not in config_diff("m", text, "")
    for edit in (lambda: remove_key(text, "m", ("a",)), lambda: rename_key(text, "m", ("a",), "z")):
        with pytest.raises(BadFile, match="each key once"):
            edit()
