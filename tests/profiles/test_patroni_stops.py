"""What is refused before Patroni stops. Its keys are written by the test, and its service only sleeps."""

import json

import pytest

from tests.harness.applications import add_client, as_application
from tests.harness.cluster_file import configure, set_section
from tests.harness.members import pids

pytestmark = pytest.mark.slow

MEMBER = json.dumps({"api_url": "http://127.0.0.1:1/patroni", "version": "4.1.1"})


def add_patroni(lab, section="etcd3", variables=""):
    config = lab.folder / "patroni.yml"
    config.write_text(f"scope: orders\nname: pg1\n{section}: {{url: '{lab.hosts[0].client_url}'}}\n")
    add_client(lab, "pg1", f"{variables} exec sleep 9999", config)


def put_member(lab, scope, name):
    lease = lab.etcdctl("lease", "grant", "600").split()[1]
    lab.etcdctl("put", "--lease", lease, f"/service/{scope}/members/{name}", MEMBER)


def refused_checks(ran):
    return {finding["check"] for finding in ran.json["findings"] if finding["level"] == "error"}


def test_a_hop_to_3_4_and_a_restore_are_refused_for_a_patroni_that_is_not_listed(make_lab, lift):
    lab = make_lab(members=1, etcd="3.3", profile="patroni", keys=0, tls=False)
    lab.offer("3.4")
    add_patroni(lab)
    lab.etcdctl("put", "/service/orders/config", "{}")
    put_member(lab, "orders", "pg1")
    plan = lift("plan", lab.cluster_file, "--to", "3.4", "--json").json
    assert plan["stops"] == [{"host": "pg1", "service": "pg1"}]

    put_member(lab, "orders", "pg2")
    put_member(lab, "billing", "pg3")
    ran = lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes", "--json", expect=2)
    assert refused_checks(ran) == {"patroni-unlisted", "patroni-v3alpha"}
    lift("backup", lab.cluster_file)
    ran = lift("restore", lab.cluster_file, "latest", "--yes", "--json", expect=2)
    assert refused_checks(ran) == {"patroni-unlisted"}


def test_a_restore_stops_nothing_if_the_pause_fails_until_that_is_waived(make_lab, lift):
    lab = make_lab(members=1, etcd="3.4", profile="patroni", keys=0, tls=False)
    add_patroni(lab)  # there is no dynamic config to write the pause in
    lift("backup", lab.cluster_file)
    before = pids(lab), lab.hosts[0].pid("pg1")
    ran = lift("restore", lab.cluster_file, "latest", "--yes", expect=None)
    assert ran.status and "add pause to `waive`" in ran.err
    assert (pids(lab), lab.hosts[0].pid("pg1")) == before
    set_section(lab, waive=["pause"])
    lift("restore", lab.cluster_file, "latest", "--yes")
    assert lab.hosts[0].pid("pg1") not in (None, before[1])


def test_a_rebuild_is_refused_under_a_patroni_that_stays_on_v2(make_lab, lift):
    lab = make_lab(members=1, etcd="3.3", profile="generic", keys=10, tls=False)
    add_patroni(lab, "etcd")
    as_application(lab, "orders", profile="patroni")
    leave = [{"prefix": "/service", "policy": "leave"}]
    file = configure(lab, migration={"strategy": "rebuild", "prefixes": leave})
    assert "orders would not be paused" in lift("plan", file, "--json", expect=2).out


def test_a_move_is_refused_for_settings_that_would_not_bring_patroni_to_v3(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, etcd="3.4", profile="patroni", keys=6, tls=False)
    add_patroni(lab, "etcd", "export PATRONI_ETCD_PASSWORD=hunter2;")
    for words in ("user add root:pw", "role add root", "user grant-role root root", "auth enable"):
        lab.etcdctl(*words.split())
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "pw")
    ran = lift("preflight", lab.cluster_file, "--json", expect=2)
    assert {"patroni-variables", "patroni-login"} <= refused_checks(ran)
    assert "PATRONI_ETCD_PASSWORD" in ran.out and "hunter2" not in ran.out + ran.err
