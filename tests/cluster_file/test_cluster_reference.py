import json
import re
from pathlib import Path

import jsonschema
import pytest

from etcdlift.base import BadFile
from etcdlift.spec.formats.yaml_text import read_yaml
from etcdlift.spec.load import load_cluster
from tests.cluster_file import reference

ROOT = Path(__file__).parents[2]
PAGES = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
EXAMPLES = [
    *re.findall(r"```yaml\n(name: .*?)```", PAGES, re.DOTALL),
    *(path.read_text() for path in sorted(ROOT.glob("deployments/*.yaml")) if path.name != "prefect.yaml"),
]
STALE = "run `python -m tests.cluster_file.reference`"


def load(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    return load_cluster(tmp_path / "c.yaml")


def schema_faults(text):
    validator = jsonschema.Draft202012Validator(json.loads(reference.SCHEMA_FILE.read_text()))
    return [error.message for error in validator.iter_errors(read_yaml(text, "example"))]


def test_the_shipped_schema_matches_the_models():
    assert reference.SCHEMA_FILE.read_text() == reference.schema_text(), STALE


def test_the_manual_matches_the_models():
    assert (ROOT / "docs/cluster-file.md").read_text().endswith(reference.tables_text()), STALE


def test_every_key_is_described():
    assert not re.findall(r"^.*\|  \|$", reference.tables_text(), re.MULTILINE)


@pytest.mark.parametrize("text", EXAMPLES, ids=range(len(EXAMPLES)))
def test_examples_satisfy_the_loader_and_the_schema(tmp_path, text):
    assert load(tmp_path, text).name == read_yaml(text, "example")["name"]
    assert schema_faults(text) == []


@pytest.mark.parametrize(
    "line", ["etdc: {}", "profile: no such", "etcd: {hosts: [{nam: a}]}", "ssh: {port: 0}"]
)
def test_the_schema_refuses_what_the_loader_refuses(tmp_path, line):
    assert schema_faults(f"name: a\n{line}\n")
    with pytest.raises(BadFile):
        load(tmp_path, f"name: a\n{line}\n")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("90", "90s"),
        ("5m", "5m"),
        ("off", "off"),
        ("false", "off"),
        ("0 22-2/2 * jul fri-mon", "0 22-2/2 * jul fri-mon"),
        ("0 0 31 2 *", "0 0 31 2 *"),
        ('"*/5  1-3,22 * Jan MON"', "*/5 1-3,22 * jan mon"),
    ],
)
def test_a_schedule_is_an_interval_a_cron_line_or_off(tmp_path, typed, meant):
    assert load(tmp_path, f"name: a\nschedules:\n  health: {typed}\n").schedules.health == meant


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("health: 1s", "the shortest interval is 10s"),
        ("backup: nightly", "not an interval"),
        ("backup: 0 24 * * *", "'24' is not a cron hour"),
        ("backup: 0 2 * * */0", "not a cron weekday"),
        ("timezone: Mars/Olympus", "not a time zone"),
        ("upgrade: {at: 2030-01-12, not_after: 2030-01-13 02:00}", "not a date and time"),
        ("upgrade: {at: 2030-01-12 02:00}", "not_after' is missing"),
        ("upgrade: {at: 2030-01-12 02:00, not_after: 2030-01-12T03:00+02:00}", "must be later"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_cause(tmp_path, line, cause):
    with pytest.raises(BadFile, match=re.escape(cause)):
        load(tmp_path, f"name: a\nschedules:\n  {line}\n")


@pytest.mark.parametrize(
    ("host", "group"), [("EtcdHost", "EtcdGroup"), ("ClientHost", "ClientGroup"), ("NodeHost", "NodeGroup")]
)
def test_a_host_adds_only_the_keys_that_the_page_names(host, group):
    models = json.loads(reference.SCHEMA_FILE.read_text())["$defs"]
    own = models[host]["anyOf"][1]["properties"].keys() - models[group]["properties"].keys()
    assert own == {"name", "address"}
