"""A cluster file that extends a shared one."""

import pytest

from etcdlift.base import BadFile
from etcdlift.spec.extends import MOST_SHARED
from etcdlift.spec.load import load_cluster

SHARED = """\
# For every site
labels: {tier: prod, kind: etcd}
ssh: {user: admin, identity_file: keys/id}
backup:
  keep: 14
  url: backups
waive: [certificates]
etcd:
  service_manager: {kind: commands, start: a, stop: b, status: c}
schedules:
  upgrade: {to: "3.5", at: 2030-01-01 02:00, not_after: 2030-01-01 04:00}
"""
OWN = "extends: ../shared/base.yaml\nname: east\netcd: {hosts: [e1]}\n"


@pytest.fixture
def load(tmp_path):
    def write_and_load(own="", shared=SHARED):
        for folder, name, text in (("shared", "base.yaml", shared), ("sites", "east.yaml", OWN + own)):
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / folder / name).write_bytes(text.encode())
        return load_cluster(tmp_path / "sites/east.yaml")

    return write_and_load


def test_mappings_are_merged_and_lists_are_replaced(load):
    spec = load("labels: {site: east, kind: events}\nbackup: {keep: 3}\nwaive: []\nssh:\n")
    assert spec.labels == {"tier": "prod", "site": "east", "kind": "events"}
    assert (spec.backup.keep, spec.waive) == (3, [])
    assert spec.etcd_hosts[0].ssh.user == "admin"
    assert spec.etcd_hosts[0].service_manager.start == "a"


def test_null_takes_a_shared_setting_away(load):
    assert load("schedules: {upgrade: {at: 2030-01-01 03:00}}").schedules.upgrade.to == "3.5"
    assert load("schedules: {upgrade: null}").schedules.upgrade is None


def test_a_hook_takes_no_host_from_the_shared_one(load):
    spec = load("hooks: {before_outage: {command: own}}", "hooks: {before_outage: {command: x, host: e1}}")
    assert [(hook.command, hook.host) for hook in spec.hooks.before_outage] == [("own", None)]


def test_each_path_is_relative_to_the_file_that_gives_it(load, tmp_path):
    spec = load("ssh: {known_hosts: known}\nbackup: {url: own}")
    assert spec.ssh.identity_file == str(tmp_path / "shared/keys/id")
    assert spec.ssh.known_hosts == str(tmp_path / "sites/known")
    assert spec.backup.url == str(tmp_path / "sites/own")


def test_a_shared_file_as_windows_saves_it_means_the_same(load):
    assert load(shared="\ufeff" + SHARED.replace("\n", "\r\n")) == load()


@pytest.mark.parametrize(
    ("own", "shared", "said"),
    [
        ("", SHARED.replace("keep:", "kepe:"), r"base.yaml, line 5: unknown key 'backup.kepe'"),
        ("backup: {keep: 0}", SHARED, r"east.yaml, line 4: backup.keep"),
        ("", "ssh: [", r"base.yaml, line \d: this is not valid YAML"),
        ("", "", "base.yaml.*the file is empty"),
        ("", "format: 9", "base.yaml, line 1: this file has format 9"),
        ("", "name: all", "base.yaml: a shared file cannot give `name`"),
        ("", "etcd: {new_hosts: [e9]}", "cannot give `etcd.new_hosts`"),
        ("", "migration: {no_clients: true}", "cannot give `migration.no_clients`"),
        ("", "extends: ../sites/east.yaml", "leads back"),
        ("", "extends: [a, b]", "line 1: extends: must be the path of one file"),
        ("", "extends: gone.yaml", "gone.yaml: cannot be read"),
    ],
)
def test_a_fault_is_named_in_the_file_that_has_it(load, own, shared, said):
    with pytest.raises(BadFile, match=said):
        load(own, shared)


def test_the_chain_has_a_limit(tmp_path):
    for number in range(MOST_SHARED + 1):
        (tmp_path / f"{number}.yaml").write_text(f"extends: {number + 1}.yaml\n")
    (tmp_path / f"{MOST_SHARED + 1}.yaml").write_text("waive: [polled]\n")
    (tmp_path / "near.yaml").write_text("name: near\nextends: 2.yaml\n")
    (tmp_path / "far.yaml").write_text("name: far\nextends: 1.yaml\n")
    assert load_cluster(tmp_path / "near.yaml").waive == ["polled"]
    with pytest.raises(BadFile, match="more than the limit"):
        load_cluster(tmp_path / "far.yaml")
