"""Which clusters are meant, what is next for each, and in which stages they go."""

from dataclasses import replace

import pytest

from etcdlift.base import Refused
from etcdlift.cli.looking import read_cluster
from etcdlift.operations.fleet.naming import Named, choose
from etcdlift.operations.fleet.rollout import check_parameters
from etcdlift.operations.fleet.rollout_plan import in_stages
from etcdlift.operations.fleet.row import ClusterRow, next_step

DAY = 86400
NOW = 1000 * DAY


@pytest.fixture
def folder(tmp_path):
    files = {
        "base.yaml": "labels: {tier: prod}",
        "a.yaml": "{extends: base.yaml, name: a, labels: {site: east}}",
        "b.yml": "{extends: base.yaml, name: b, labels: {site: west}}",
        "c.yaml": "{name: c, labels: {site: east, tier: test}}",
        "c.yaml.before-scale-up-1": "name: old",
        ".hidden.yaml": "name: hidden",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def chosen(*names, labels=()):
    found = choose(list(map(str, names)), labels, read_cluster)
    return [one.title if isinstance(one, Named) else one.error.what for one in found]


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([], "abc"),
        (["site=east"], "ac"),
        (["site=east", "tier=prod"], "a"),
        (["site=east", "site = west", "tier=prod"], "ab"),
    ],
)
def test_a_folder_stands_for_its_cluster_files_and_labels_choose_among_them(folder, labels, names):
    assert chosen(folder, labels=labels) == list(names)


def test_the_first_mention_decides_the_order(folder):
    assert chosen(folder / "c.yaml", folder) == list("cab")
    assert chosen(*sorted(folder.glob("[!.]*.yaml"))) == list("ac")


def test_a_file_that_cannot_be_read_is_never_passed_over(folder):
    (folder / "d.yaml").write_text("name: [")
    assert "d.yaml, line 1" in chosen(folder, labels=["site=west"])[1]


def test_namesakes_are_told_apart(folder):
    (folder / "d.yaml").write_text("name: c")
    assert chosen(folder)[2:] == [f"c ({folder}/c.yaml)", f"c ({folder}/d.yaml)"]


@pytest.mark.parametrize(
    ("name", "labels", "said"),
    [
        (".", ["site=north"], "no cluster has the labels"),
        (".", ["east"], "NAME=VALUE"),
        (".", ["site=east,tier=prod"], "NAME=VALUE"),
        ("gone.yaml", [], "there is no file or folder"),
        ("empty", [], "has no .yaml"),
    ],
)
def test_naming_no_cluster_is_refused(folder, name, labels, said):
    (folder / "empty").mkdir()
    with pytest.raises(Refused, match=said):
        chosen(folder / name, labels=labels)


WELL = ClusterRow("a", "a", reachable=True, healthy=True, releases=["3.5.16"], newest_backup=NOW - DAY)


@pytest.mark.parametrize(
    ("facts", "step"),
    [
        ({}, "none"),
        ({"releases": ["3.4.30", "3.5.16"]}, "plan --to 3.5"),
        ({"v2_keys_not_moved": 5, "listed_clients": 1}, "`etcdlift plan`"),
        ({"v2_keys_not_moved": 5, "listed_clients": 0}, "list its clients"),
        ({"v2_keys_not_moved": 5, "v2_keys_left": 5}, "`etcdlift v2-usage`"),
        ({"v2_in_use": True}, "`etcdlift v2-usage`"),
        ({"v2_keys_not_moved": 5, "newest_backup": 0}, "backup"),
        ({"newest_backup": NOW - 3 * DAY}, "backup"),
        ({"newest_backup": None, "problems": ["the store is gone"]}, "could not be read"),
        ({"healthy": False}, "status"),
        ({"healthy": False, "certificate_expires": NOW - 1}, "renew-certs"),
        ({"certificate_expires": NOW + 31 * DAY}, "none"),
        ({"healthy": False, "open_run": "rollback"}, "`etcdlift rollback`"),
        ({"open_run": "upgrade", "lock": "someone"}, "wait"),
        ({"reachable": False}, "within reach"),
    ],
)
def test_the_most_urgent_step_is_next(facts, step):
    assert step in next_step(replace(WELL, **facts), NOW)


@pytest.mark.parametrize(
    ("canary", "batch", "stages"),
    [(1, 2, "a bc de"), (2, 2, "a b cd e"), (0, 3, "abc de"), (9, 2, "a b c d e"), (1, 100, "a bcde")],
)
def test_canaries_go_alone_and_the_others_in_batches(canary, batch, stages):
    assert list(map("".join, in_stages("abcde", canary, batch).values())) == stages.split()


@pytest.mark.parametrize(
    "wrong",
    [
        {"to": "new"},
        {"canary": -1},
        {"batch": 0},
        {"soak": "long"},
        {"reason": "x" * 501},
        {"reason": "a\nb"},
    ],
)
def test_a_wrong_parameter_is_refused(wrong):
    right = {"to": "3.5", "canary": 1, "batch": 1, "soak": "2m", "reason": "CHG-7"}
    assert check_parameters(**right) == 120
    with pytest.raises(Refused):
        check_parameters(**right | wrong)
