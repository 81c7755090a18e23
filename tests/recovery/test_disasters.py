"""Each fault ends in a finished run, or in a clear error after which the same command finishes."""

import os
import signal
import subprocess

import pytest

from benchmarks.link import Link
from etcdlift.lab.host import wait_for
from tests.harness.cluster_file import configure
from tests.harness.masters import assert_writes_kept, await_writes
from tests.harness.members import config_files
from tests.harness.processes import family, watchdogs_of
from tests.harness.stores import V2, equal_v3, revision, v3_store

pytestmark = pytest.mark.slow

ONLINE = ("--yes", "--strategy", "online")


def openshift(make_lab, **options):
    lab = make_lab(profile="openshift", **options)
    configure(lab, nodes={"hosts": []})
    return lab


def assert_resumable(run):
    assert run.status == 0 or (run.status in (1, 2) and run.json["state"] and run.json["next"]), run.err
    assert "Traceback" not in run.err


def finish(killer, lab):
    killer.run("upgrade", lab.cluster_file, *ONLINE)
    await_writes(lab, 3)
    assert_writes_kept(lab)
    store = equal_v3(lab)
    assert all(e.key in store for e in lab.seeded() if e.value is not None and "leases/" not in e.key)


def test_ssh_is_cut_in_mid_transfer(make_lab, killer):
    lab = openshift(make_lab, keys=2000, value_size=1000)
    with Link(lab, cut_at=[megabytes << 20 for megabytes in (8, 14, 21, 26)]) as link:
        for _ in range(5):
            assert_resumable(run := killer.run("upgrade", link.cluster_file, *ONLINE, expect=None))
            if run.status == 0:
                break
    assert (link.cuts, run.status) == (4, 0)
    finish(killer, lab)


def test_the_leader_is_killed_in_mid_copy(make_lab, killer):
    lab = openshift(make_lab, keys=900)
    run = killer.start("upgrade", configure(lab, migration={"rate_limit": 300}), *ONLINE)
    wait_for(lambda: len(v3_store(lab)) > 100, "the copy to begin", timeout=60)
    leader = lab.leader()
    os.kill(leader.pid(), signal.SIGKILL)
    wait_for(lambda: lab.leader() not in (None, leader), "an election")
    leader.start()
    assert_resumable(run.wait())
    finish(killer, lab)


def test_a_full_disk(make_lab, killer):
    """Needs root, to mount a small file system."""
    lab = openshift(make_lab, members=1, keys=1500, value_size=1000)
    folder, before = lab.hosts[0].state_dir, config_files(lab)
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", folder], check=True)
    try:
        assert "[disk]" in killer.run("upgrade", lab.cluster_file, *ONLINE, expect=2).err
        assert "No space left" in killer.run("upgrade", configure(lab, waive=["disk"]), *ONLINE, expect=2).err
        subprocess.run(["mount", "-o", "remount,size=400m", folder], check=True)

        run = killer.freeze("upgrade", lab.cluster_file, *ONLINE, at=("client-config", 1, "after"))
        subprocess.run(["cp", "/dev/zero", folder / "filler"], capture_output=True)
        assert_resumable(run.go_on().wait(1))
        assert "No space left" in run.err
        await_writes(lab, 2)  # the clients came back although the journal could not say so
        assert config_files(lab) == before
        (folder / "filler").unlink()
        finish(killer, lab)
    finally:
        subprocess.run(["umount", "-l", folder], check=True)


def test_the_backend_quota_is_reached(make_lab, killer):
    lab = openshift(
        make_lab, members=1, keys=1500, value_size=1000, etcd_settings={"quota-backend-bytes": "900000"}
    )
    host, cluster = lab.hosts[0], configure(lab, waive=["quota"], migration={"rate_limit": 400})
    for way_out in ("rollback", "resume"):
        failed = killer.run("upgrade", cluster, *ONLINE, expect=1).json
        assert "quota" in failed["error"] and "`etcdlift defrag CLUSTER --compact`" in failed["next"]
        await_writes(lab, 2)
        if way_out == "rollback":
            # etcd raises the alarm at the write that would pass the quota, so the file may be just under it.
            ran = killer.run("rollback", cluster, "--yes", expect=None)
            if "NOSPACE" in lab.etcdctl("alarm", "list"):
                assert ran.status == 1 and "NOSPACE" in ran.json["error"]
                assert "the rollback itself is complete" in ran.json["state"]
            else:
                assert ran.status == 0 and "granted" in lab.etcdctl("lease", "grant", "5")
            assert v3_store(lab) == {}
            lab.etcdctl("compaction", str(revision(lab)), "--physical")
            lab.etcdctl("defrag")
        else:
            host.etcd_config.write_text(host.etcd_config.read_text().replace("=900000", "=900000000"))
            host.stop()
            lab.start_member(host)
        lab.etcdctl("alarm", "disarm")
    finish(killer, lab)


def test_a_host_is_down_at_the_resume(make_lab, killer):
    lab = openshift(make_lab)
    killer.kill("upgrade", lab.cluster_file, *ONLINE, at=("cut-over", 1, "after"))
    lab.hosts[1].power_off()
    failed = killer.run("upgrade", lab.cluster_file, "--yes", expect=1)
    assert_resumable(failed)
    assert failed.json["host"] == "etcd2"
    assert all(host.pid(host.master_services[0]) for host in (lab.hosts[0], lab.hosts[2]))
    lab.hosts[1].power_on()
    lab.wait_healthy()
    finish(killer, lab)


def test_the_prefect_server_is_killed(make_lab, killer):
    lab = openshift(make_lab, members=1)
    own = {"PREFECT_API_URL": "", "PREFECT_API_AUTH_STRING": ""}
    run = killer.freeze("upgrade", lab.cluster_file, *ONLINE, at=("copy last", 1, "before"), env=own)
    (server,) = family(run.pid).keys() - {run.pid, *watchdogs_of(run.pid)}
    os.kill(server, signal.SIGKILL)
    assert run.go_on().wait(0).json["downtime"]["seconds"] < 30
    finish(killer, lab)


@pytest.mark.parametrize("strategy", ["online", "rebuild"])
def test_a_restore_from_before_the_cut_over_takes_the_masters_back_to_v2(make_lab, killer, strategy):
    lab = openshift(make_lab, members=1)
    master = lab.hosts[0].master_config.read_bytes()
    backup = killer.run("upgrade", lab.cluster_file, "--yes", "--strategy", strategy).json["backup"]["id"]
    killer.run("restore", lab.cluster_file, backup, "--yes")
    await_writes(lab, 2)
    assert (lab.hosts[0].master_config.read_bytes(), v3_store(lab)) == (master, {})
    assert "/kubernetes.io/namespaces/default" in V2(lab).store()

    killer.kill("rollback", lab.cluster_file, "--yes", "--discard-writes", at=("undo", 2, "during"))
    killer.run("rollback", lab.cluster_file, "--yes")
    await_writes(lab, 3)
    assert_writes_kept(lab, [write for write in lab.writes() if write.api == 3])
    assert killer.run("status", lab.cluster_file).json["migration"] == "cut-over"
