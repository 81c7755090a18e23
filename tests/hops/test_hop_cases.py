"""`upgrade --to` with install commands, auth and mixed clusters, and its rollback."""

import pytest

from etcdlift.base import Refused
from etcdlift.lab.binaries import etcd_folder, release_in
from etcdlift.operations.versions.member_upgrade import upgrades_in
from etcdlift.run.run import Run
from tests.harness.cluster_file import set_section
from tests.harness.engine import open_cluster
from tests.harness.members import cluster_version, configs, pids, running
from tests.harness.releases import release, replace_program

pytestmark = pytest.mark.slow


def test_the_users_install_command_is_staged_first_and_can_be_taken_back(make_lab, lift, tmp_path):
    lab = make_lab(members=1, etcd="3.3", keys=0, tls=False)
    old, new, programs = release("3.3"), release("3.4"), lab.hosts[0].binary.parent
    install = f"cp --remove-destination {tmp_path}/{{version}}/etcd* {programs}/"
    commands = {"install": install, "stage": f"ls {tmp_path}/{{version}}/etcd", "releases": [new]}
    set_section(lab, binaries=commands)
    upgrade = ("upgrade", lab.cluster_file, "--to", "3.4", "--yes")
    (tmp_path / new).symlink_to(etcd_folder("3.4"))
    assert f"failed for {old}" in lift(*upgrade, expect=2).err  # the way back

    (tmp_path / old).symlink_to(etcd_folder("3.3"))
    half_way = f"rm {programs}/etcd; echo disk on fire >&2; exit 1"
    set_section(lab, binaries=commands | {"install": f"{half_way} # {{version}}", "revert": install})
    assert "disk on fire" in lift(*upgrade, expect=1).err
    assert running(lab) == [old]

    set_section(lab, binaries=commands)
    lift(*upgrade)
    assert running(lab) == [new] and cluster_version(lab) == {"3.4.0"}


def test_after_the_cluster_version_rose_old_binaries_return_only_with_the_backup(make_lab, lift):
    lab = make_lab(members=1, etcd="3.3", keys=0)
    lab.offer("3.4", "3.5")
    lab.etcdctl("put", "/before", "1")
    before = configs(lab)
    lift("upgrade", lab.cluster_file, "--to", "3.5", "--yes")
    lab.etcdctl("put", "/after", "2")
    assert "no longer start" in lift("upgrade", lab.cluster_file, "--to", "3.3", "--yes", expect=2).err
    lift("rollback", lab.cluster_file, "--yes", expect=2)
    with (
        open_cluster(lab.cluster_file) as cluster,
        pytest.raises(Refused, match=r"has risen to 3\.5"),
    ):
        upgrades_in(cluster.journal.runs[0])[-1].restart_on_old_files(Run(cluster))
    assert running(lab) == [release("3.5")]

    lift("rollback", lab.cluster_file, "--yes", "--discard-writes")
    assert (running(lab), configs(lab)) == ([release("3.3")], before)
    assert str(release_in(lab.hosts[0].binary.parent)) == release("3.3")
    assert not lab.hosts[0].binary.with_name("etcdutl").exists()
    assert lab.etcdctl("get", "--prefix", "/").split() == ["/before", "1"]


def test_a_cluster_left_mixed_by_hand_is_finished_without_a_target(make_lab, lift):
    lab = make_lab(etcd="3.3", keys=0, tls=False)
    lab.offer("3.4")
    for host in lab.hosts[:2]:
        host.stop()
        replace_program(host, "3.4")
        assert lab.start_member(host)
    assert [hop["hosts"] for hop in lift("plan", lab.cluster_file, "--json").json["hops"]] == [["etcd3"]]
    lift("upgrade", lab.cluster_file, "--yes")
    assert (running(lab), cluster_version(lab)) == ([release("3.4")] * 3, {"3.4.0"})


def test_auth_on_3_1_is_told_from_no_auth_and_gates_the_way(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, etcd="3.1", keys=0, tls=False)
    lab.offer("3.2", "3.3")
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "secret")
    lift("plan", lab.cluster_file, "--to", "3.3")
    for words in ("user add root:secret", "role add root", "user grant-role root root", "auth enable"):
        lab.etcdctl(*words.split())
    assert "3.2.31" in lift("plan", lab.cluster_file, "--to", "3.3", expect=2).out
    lift("upgrade", lab.cluster_file, "--to", "3.2", "--yes")
    assert running(lab) == [release("3.2")]


@pytest.mark.usefixtures("short_watch")
def test_the_way_to_3_6_opens_after_a_purge_and_says_that_it_was_never_run(make_lab, lift):
    lab = make_lab(members=1, etcd="3.5", keys=20, tls=False)
    offer = {"install": "false {version}", "stage": "false", "releases": ["3.5.32", "3.6.13", "3.7.1"]}
    set_section(lab, binaries=offer, migration={"quiet_period": 0.3})
    lift("upgrade", lab.cluster_file, "--yes")
    assert "purge-v2" in lift("plan", lab.cluster_file, "--to", "3.7", expect=2).out
    lift("purge-v2", lab.cluster_file, "--yes")
    hops = lift("plan", lab.cluster_file, "--to", "3.7", "--json").json["hops"]
    assert [hop["to"] for hop in hops] == offer["releases"]
    assert "never been run against 3.6" in hops[1]["warnings"][-1]
    assert "-ETCD_ENABLE_V2=true" in hops[1]["edits"][0]["diff"]


def test_a_rollback_neither_finishes_a_hop_nor_stops_a_cluster_that_it_cannot_rewind(make_lab, lift, killer):
    lab = make_lab(etcd="3.3", keys=0, tls=False)
    lab.offer("3.4")
    upgrade = ("upgrade", lab.cluster_file, "--to", "3.4", "--yes")
    killer.kill(*upgrade, at=("upgrade-etcd", 3, "before"))
    last = lab.hosts[running(lab).index(release("3.3"))]
    lab.etcdctl("put", "/while-mixed", "1")
    last.stop()
    replace_program(last, "3.4")  # as if the kill had come just before its start
    lift("rollback", lab.cluster_file, "--yes")
    assert running(lab) == [release("3.3")] * 3 and "1" in lab.etcdctl("get", "/while-mixed")

    lift(*upgrade)
    lab.hosts[2].power_off()
    before = pids(lab)
    assert "etcd3" in lift("rollback", lab.cluster_file, "--yes", "--discard-writes", expect=2).err
    assert pids(lab) == before


def test_a_leftover_force_new_cluster_is_never_started_on(make_lab, lift):
    lab = make_lab(etcd="3.3", keys=5, tls=False)
    with lab.hosts[1].etcd_config.open("a") as config:
        config.write("ETCD_FORCE_NEW_CLUSTER=true\n")
    lift("backup", lab.cluster_file)
    for command, *words in (("upgrade", "--strategy", "rebuild"), ("restore", "latest")):
        assert (
            "etcd2: its config has force-new-cluster"
            in lift(command, lab.cluster_file, *words, "--yes", expect=2).err
        )
    lift("config", lab.cluster_file, "--apply", "--yes")
    assert "etcd2 keeps its new config" in lift("rollback", lab.cluster_file, "--yes").err
    assert len(lab.etcdctl("member", "list").splitlines()) == 3 and all(map(lab.healthy, lab.hosts))
