"""Names as bytes, and what is concluded where etcd has shown them with U+FFFD."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.base import to_bytes, to_text
from etcdlift.names import as_in_json, is_utf8, spelled_out
from etcdlift.operations.keyspace.exact_v2 import Mention, was_in_snapshot
from etcdlift.operations.verification.verifier import Mismatch, without_respelled


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.binary(max_size=12))
def test_any_bytes_survive_as_text(data):
    text = to_text(data)
    assert to_bytes(text) == data
    assert is_utf8(text) == (data.decode(errors="ignore").encode() == data)
    assert len(as_in_json(text)) == len(text) and is_utf8(as_in_json(text)) and is_utf8(spelled_out(text))


@pytest.mark.parametrize(
    ("mentions", "exists_now", "expected"),
    [
        ("5:PUT", False, True),
        ("5:PUT 6:DELETE", False, False),
        ("5:PUT 15:DELETE", False, True),
        ("15:DELETE", False, True),
        ("15:PUT", True, False),
        ("15:PUT 16:QGET", True, False),
        ("15:QGET", True, True),
        ("15:QGET", False, False),
    ],
)
def test_only_a_name_as_old_as_the_snapshot_explains_one_in_it(mentions, exists_now, expected):
    parsed = [Mention(int(word.split(":")[0]), word.split(":")[1].encode()) for word in mentions.split()]
    assert was_in_snapshot(parsed, 10, exists_now=exists_now) == expected


def only_in_v2(path, modified=5):
    return Mismatch(to_bytes(path), "is missing from v3", path=path, modified=modified)


def only_in_v3(path):
    return Mismatch(to_bytes(path), "is not in v2", path=path, revision=7)


@pytest.mark.parametrize(
    ("found", "remaining"),
    [
        ([only_in_v2("/m\ufffd"), only_in_v3("/m\udcfc"), only_in_v3("/m\udcf6")], 0),
        ([only_in_v2("/m\ufffd"), only_in_v3("/m\udcfc/below")], 0),
        ([only_in_v2("/m\ufffd"), only_in_v3("/m\ufffd/real")], 2),
        ([only_in_v2("/n\ufffd"), only_in_v3("/m\udcfc")], 1),
        ([only_in_v2("/m\ufffd", modified=11), only_in_v3("/m\udcfc")], 1),  # written after the copy
    ],
)
def test_a_name_that_etcd_respelled_after_the_cut_over_is_no_mismatch(found, remaining):
    assert without_respelled(found, copied_to=10) == found[:remaining]
