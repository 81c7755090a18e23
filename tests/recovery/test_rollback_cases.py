"""Rollbacks that meet an operator's edits, a stranger's writes, or a hop that is complete."""

import pytest

from tests.harness.cluster_file import configure
from tests.harness.masters import await_writes
from tests.harness.members import pids, running
from tests.harness.releases import release
from tests.harness.stores import v3_store

pytestmark = pytest.mark.slow


def test_a_later_edit_by_hand_is_kept_or_refused_and_never_reverted_unnamed(make_lab, lift):
    lab = make_lab(profile="openshift", members=1, tls=False, keys=10)
    cluster, config = configure(lab, migration={"strategy": "online"}), lab.hosts[0].master_config
    original = config.read_text()
    lift("upgrade", cluster, "--yes")
    ours, rollback = config.read_text(), ("rollback", cluster, "--yes", "--discard-writes")

    config.write_text(ours.replace("application/json", "application/yaml"))
    before = lab.hosts[0].pid("origin-master")
    said = lift(*rollback, expect=2).err
    assert f"{config} was edited" in said and lab.hosts[0].pid("origin-master") == before

    config.write_text(ours.replace("authorizeTokenMaxAgeSeconds: 60", "authorizeTokenMaxAgeSeconds: 99"))
    assert str(config) in lift(*rollback).err
    assert config.read_text() == original.replace("MaxAgeSeconds: 60", "MaxAgeSeconds: 99")
    await_writes(lab, 2)


def test_a_rollback_past_a_hop_stages_first_and_counts_writes_up_to_the_stop(make_lab, lift, killer):
    lab = make_lab(members=1, etcd="3.3", keys=0, tls=False)
    lab.offer("3.4")
    lab.etcdctl("put", "/before", "1")
    lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes")
    before = pids(lab)
    run = killer.freeze("rollback", lab.cluster_file, "--yes", at=("stage-data", 1, "after"))
    assert pids(lab) == before and lab.healthy(lab.hosts[0])
    run.go_on().wait(0)
    assert "etcd is down" in run.err and running(lab) == [release("3.3")]

    lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes")
    run = killer.freeze("rollback", lab.cluster_file, "--yes", at=("stop-etcd", 1, "before"))
    lab.etcdctl("put", "/at-the-last-moment", "2")
    assert run.go_on().wait(1).json["discarded_writes"] == 1
    assert running(lab) == [release("3.4")] and "/at-the-last-moment" in v3_store(lab)
    assert not list(lab.hosts[0].data_dir.glob("etcdlift-new"))


def test_a_rewind_does_not_put_force_new_cluster_back(make_lab, lift, killer):
    lab = make_lab(etcd="3.3", keys=0, tls=False)
    lab.offer("3.4")
    lift("config", lab.cluster_file, "--apply", "--yes")
    run = killer.freeze("upgrade", lab.cluster_file, "--to", "3.4", "--yes", at=("upgrade-etcd", 1, "before"))
    last = lab.leader()
    with last.etcd_config.open("a") as config:  # after preflight, so that the hop's own edit drops it
        config.write("ETCD_FORCE_NEW_CLUSTER=true\n")
    run.go_on().wait(0)
    assert f"{last.name} keeps its new config" in lift("rollback", lab.cluster_file, "--yes").err
    assert running(lab) == [release("3.3")] * 3 and len(lab.etcdctl("member", "list").splitlines()) == 3


def test_writes_from_before_and_after_a_hops_backup_are_both_counted(make_lab, killer):
    lab = make_lab(members=1, tls=False, keys=5, ttl_share=0)
    lab.offer("3.3")

    def writing(count, at, *words):
        run = killer.freeze(words[0], configure(lab), "--yes", *words[1:], at=at)
        for number in range(count):
            lab.etcdctl("put", f"/lab/settings/{words[0]}-{number}", "x")
        return run.go_on().wait(0).json

    writing(2, ("downtime", 1, "after"), "upgrade", "--to", "3.3")
    assert writing(5, ("undo", 1, "before"), "rollback", "--discard-writes")["discarded_writes"] == 7


def test_the_old_release_is_not_started_on_new_data_when_no_member_answers(make_lab, killer):
    lab = make_lab(members=1, tls=False, keys=0)
    lab.offer("3.3")
    lab.etcdctl("put", "kept", "x")
    killer.run("upgrade", configure(lab), "--yes", "--to", "3.3")
    run = killer.freeze("rollback", lab.cluster_file, "--yes", "--discard-writes", at=("undo", 1, "before"))
    lab.hosts[0].stop()
    run.go_on().wait(0)
    assert running(lab) == [release("3.2")] and "kept" in v3_store(lab)
