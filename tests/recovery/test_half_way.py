"""What operators and hosts do between a kill and the next run."""

import pytest

from etcdlift.operations.rollback import undo
from tests.harness.cluster_file import configure
from tests.harness.interruptions import die
from tests.harness.masters import assert_writes_kept, await_writes
from tests.harness.members import config_files
from tests.harness.stores import V2, revision, v3_store

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(make_lab):
    lab = make_lab(profile="openshift", members=1, tls=False, keys=20)
    configure(lab, nodes={"hosts": []}, migration={"strategy": "online"})
    return lab


def test_a_master_that_reboots_on_its_new_config_loses_no_write(lab, killer):
    killer.kill("upgrade", lab.cluster_file, "--yes", at=("client-config", 1, "after"))
    lab.hosts[0].start("origin-master")
    await_writes(lab, 3)
    assert killer.run("rollback", lab.cluster_file, "--yes", expect=2).json["discarded_writes"]
    killer.run("upgrade", lab.cluster_file, "--yes")
    assert_writes_kept(lab)
    assert [write.api for write in lab.writes()] == sorted(write.api for write in lab.writes())


def test_a_restore_in_a_half_done_upgrade_puts_the_v2_config_back(lab, killer):
    before = config_files(lab)
    killer.kill("upgrade", lab.cluster_file, "--yes", at=("client-config", 1, "after"))
    killer.run("restore", lab.cluster_file, "latest", "--yes")
    await_writes(lab, 2)
    assert config_files(lab) == before


def test_a_rollback_that_was_given_up_blocks_nothing_and_a_later_one_spares_other_clients(lab, killer):
    lab.etcdctl("put", "/native/old", "x")
    killer.run("upgrade", lab.cluster_file, "--yes")
    lab.etcdctl("put", "/native/new", "x")
    killer.kill("rollback", lab.cluster_file, "--yes", "--discard-writes", at=("backup", 1, "before"))
    killer.run("upgrade", lab.cluster_file, "--yes")
    killer.run("rollback", lab.cluster_file, "--yes", expect=2)
    killer.run("rollback", lab.cluster_file, "--yes", "--discard-writes")
    assert list(v3_store(lab)) == ["/native/new", "/native/old"]


def test_a_busy_client_that_stays_on_v2_does_not_outrun_a_rebuild(lab, killer):
    configure(lab, migration={"strategy": "rebuild", "prefixes": [{"prefix": "/busy", "policy": "leave"}]})
    run = killer.freeze("upgrade", lab.cluster_file, "--yes", at=("copy last", 1, "after"))
    v2 = V2(lab)
    index = max(v2.send("PUT", "/busy/key", value=str(number))["index"] for number in range(400))
    run.go_on().wait(0)
    assert revision(lab) > index
    assert V2(lab).store()["/busy/key"][0] == "399"


def test_with_a_host_lost_in_mid_swap_the_others_go_back_to_v2(make_lab, killer):
    lab = make_lab(profile="openshift", tls=False, keys=20)
    cluster, (*alive, lost) = configure(lab, nodes={"hosts": []}), lab.hosts
    killer.kill("upgrade", cluster, "--yes", "--strategy", "rebuild", at=("swap-data", 1, "after"))
    lost.power_off()
    assert killer.run("upgrade", cluster, "--yes", expect=1).json["host"] == lost.name
    lab.hosts = alive
    await_writes(lab, 2)
    lab.hosts = [*alive, lost]
    lost.power_on()
    killer.run("upgrade", cluster, "--yes")
    assert_writes_kept(lab)


def test_writes_to_both_stores_after_a_kill_are_all_kept(lab, killer):
    killer.kill("upgrade", lab.cluster_file, "--yes", at=("client-config", 1, "after"))
    lab.hosts[0].start("origin-master")
    await_writes(lab, 3)
    V2(lab).put("/kubernetes.io/from-a-master-on-v2", "x")
    killer.run("upgrade", lab.cluster_file, "--yes")
    assert_writes_kept(lab)
    assert "/kubernetes.io/from-a-master-on-v2" in v3_store(lab)


def test_a_restore_that_changes_its_backup_or_was_left_unfinished(lab, killer):
    cluster = lab.cluster_file
    on_v2 = killer.run("upgrade", cluster, "--yes").json["backup"]["id"]
    on_v3, configs = killer.run("backup", cluster).json["backup"]["id"], config_files(lab)
    killer.kill("restore", cluster, on_v2, "--yes", at=("client-config", 1, "after"))
    killer.kill("restore", cluster, on_v3, "--yes", at=("start-clients", 1, "after"))
    assert config_files(lab) == configs
    await_writes(lab, 3)
    killer.run("backup", cluster)
    assert "never finished" in killer.run("restore", cluster, "latest", "--yes", expect=2).err
    killer.run("restore", cluster, on_v3, "--yes")


def test_a_resumed_plan_names_the_cut_over_that_is_behind_it(make_lab, killer, lift):
    lab = make_lab(members=1, keys=5)  # with TLS, a config is left to rewrite after the cut-over
    killer.kill("upgrade", configure(lab), "--yes", at=("configure-etcd", 1, "before"))
    plan = lift("plan", lab.cluster_file).out
    assert "already cut its clients over" in plan and "undoes all" not in plan


def test_a_rollback_that_meets_a_write_half_way_advises_only_what_works(lab, killer):
    killer.kill("upgrade", lab.cluster_file, "--yes", at=("cut-over", 1, "after"))
    run = killer.freeze("rollback", lab.cluster_file, "--yes", at=("undo", 2, "before"))
    lab.etcdctl("put", "/kubernetes.io/late", "x")
    advice = run.go_on().wait(1).json["next"]
    assert "--discard-writes" in advice and "--keep-writes" not in advice and "upgrade" not in advice
    assert "resume" not in advice
    finished = killer.run("rollback", lab.cluster_file, "--yes", "--discard-writes").json
    assert finished["discarded_writes"] == 1 and finished["backup"]
    await_writes(lab, 2)


@pytest.mark.parametrize("undone", ["a config", "a hop"])
def test_a_rollback_that_died_before_the_cut_overs_undo_can_still_keep_writes(
    make_lab, lift, monkeypatch, undone
):
    hop = undone == "a hop"  # with TLS, etcd's config is changed last, and so undone first
    lab = make_lab(members=1, etcd="3.2", tls=not hop, keys=5, ttl_share=0)
    lab.offer("3.3")
    lift("upgrade", configure(lab), "--yes", *(("--to", "3.3") if hop else ()))
    with monkeypatch.context() as patch:
        undo_change = undo.undo_change
        patch.setattr(undo, "undo_change", lambda *args: undo_change(*args) or die())
        lift("rollback", lab.cluster_file, "--yes", expect=1)
    lab.etcdctl("put", "/lab/settings/late", "x")
    assert "--keep-writes" in lift("rollback", lab.cluster_file, "--yes", expect=2).err
    lift("rollback", lab.cluster_file, "--yes", "--keep-writes")
    assert V2(lab).store()["/lab/settings/late"][0] == "x"
