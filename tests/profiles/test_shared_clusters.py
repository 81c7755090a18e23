"""Less usual configs of Patroni and the API servers."""

import json

import pytest
from patroni.config import Config

from etcdlift.base import Release
from etcdlift.cluster import Findings
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.profiles import load_profile
from etcdlift.cluster.profiles.kubernetes import elsewhere
from etcdlift.cluster.profiles.patroni.checks import check_releases, older_than
from etcdlift.cluster.profiles.patroni.scope import Entry, State
from etcdlift.etcd.gates import wants_login_for_leases
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.spec.migration import MigrationSpec
from tests.harness.applications import add_client
from tests.harness.cluster_file import configure
from tests.harness.engine import open_cluster
from tests.harness.stores import V2, v3_store

PATRONI = load_profile("patroni")
PARTS = {
    "10-base.yml": "scope: old\nname: pg1\nnamespace: /gone\netcd: {host: a, ttl: 5}\ntags: [a]\n",
    "20-site.yaml": "scope: 14/orders\nnamespace: null\ntags: {b: 1}\n",
    "9-last.yml": "etcd:  # here\n  host: b\n  ttl: ~\n",
}


def test_a_scope_with_a_slash_has_its_leader_and_members_skipped():
    layout = PATRONI.layout(ConfigFile("scope: 14/orders\nname: db1\netcd: {hosts: a:2379}\n", "db1"))
    policies, names = Policies(layout, MigrationSpec()), ("leader", "members/db1", "config", "optime/leader")
    handlings = [policies.form(f"/service/14/orders/{name}", "x").handling for name in names]
    assert (handlings, layout.own) == (["skip", "skip", "move", "move"], "/service/14/orders")


def test_a_config_directory_is_merged_as_patroni_merges_it(tmp_path):
    for name, text in PARTS.items():
        (tmp_path / name).write_text(text)
    merged = PATRONI.merge_parts([ConfigFile(text, name) for name, text in PARTS.items()])
    assert json.loads(merged) == Config._load_config_path(None, str(tmp_path))


def test_the_patroni_gate_goes_by_each_minors_patch_and_each_members_version():
    strict = ["3.4.42", "3.5.28", "3.6.9", "3.7.0"]
    releases = [*strict, "3.3.99", "3.4.41", "3.5.27", "3.6.8"]
    assert [text for text in releases if wants_login_for_leases(Release.parse(text))] == strict
    versions = {"a": "4.1.0", "b": "4.1.1", "c": "4.10.0", "d": "3.3.11", "e": None}
    state = State("/s", {f"members/{n}": Entry(json.dumps({"version": v}), 1) for n, v in versions.items()})
    assert older_than(Release(4, 1, 1), state) == ["a", "d", "e"]


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        (["/events#https://A:2379/;http://b:2379", ""], []),
        (["/events#http://a:2379;http://u:secret@c:2379,apps/x#http://a:2379"], ["/events in c:2379"]),
        (["/events#http://a:4002", "$MORE"], ["/events in a:4002", "$MORE in a server not written out"]),
    ],
)
def test_an_override_to_other_servers_is_named(overrides, named):
    assert elsewhere(overrides, ["https://a:2379", "https://b:2379"]) == named


@pytest.mark.slow
def test_an_override_refuses_a_rebuild_and_an_old_compaction_note_does_not(make_lab, lift):
    lab = make_lab(members=1, tls=False, profile="openshift", keys=10)
    cluster, config = configure(lab, migration={"strategy": "rebuild"}), lab.hosts[0].master_config
    lab.etcdctl("put", "compact_rev_key", "1")
    plain, override = config.read_text(), "    etcd-servers-overrides: ['/events#http://127.0.0.9:4002']\n"
    config.write_text(plain.replace("  apiServerArguments:\n", f"  apiServerArguments:\n{override}"))
    findings = lift("preflight", cluster, "--json", expect=2).json["findings"]
    (error,) = [finding for finding in findings if finding["level"] == "error"]
    assert error["check"] == "etcd-overrides" and "/events in 127.0.0.9:4002" in error["message"]
    config.write_text(plain)
    assert lift("upgrade", cluster, "--yes", "--json").json["migration"]["strategy"] == "rebuild"
    assert "compact_rev_key" not in v3_store(lab)


@pytest.mark.slow
def test_a_config_directory_is_read_on_its_host_and_an_old_patroni_meets_the_gate(make_lab, monkeypatch):
    lab = make_lab(members=1, etcd="3.4", tls=False, profile="patroni", keys=0)
    (folder := lab.folder / "patroni.d").mkdir()
    for name, text in (PARTS | {"30-old.yml.bak": "scope: wrong\n"}).items():
        (folder / name).write_text(text)
    add_client(lab, "pg1", "exec sleep 9999", folder)
    V2(lab).put("/service/14/orders/members/pg1", '{"version": "4.0.6"}')

    def gate(cluster, release):
        check_releases(cluster, [Release.parse(release)], findings := Findings())
        return [error.check for error in findings.errors]

    with open_cluster(configure(lab)) as cluster:
        assert {edit.path: edit.new for edit in cluster.clients[0].v3_edits()} == {
            f"{folder}/{name}": PARTS[name].replace("etcd:", "etcd3:")
            for name in ("10-base.yml", "9-last.yml")
        }
        assert not gate(cluster, "3.5.28")
    for words in ("user add root:pw", "user grant-role root root", "auth enable"):
        lab.etcdctl(*words.split(), check="grant" not in words)
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "pw")
    with open_cluster(lab.cluster_file) as cluster:
        assert (gate(cluster, "3.5.27"), gate(cluster, "3.5.28")) == ([], ["patroni-version"])
