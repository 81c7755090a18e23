"""`recover`, judged by plain etcdctl and HTTP."""

import http.client
import json
import os
import shlex
import signal
import threading
from contextlib import contextmanager, suppress

import pytest

from etcdlift.base import LiftError
from etcdlift.lab.host import wait_for
from etcdlift.spec.load import load_cluster
from tests.harness.auth import PASSWORD, ROOT, turn_v3_auth_on
from tests.harness.cluster_file import configure, editing
from tests.harness.masters import await_writes
from tests.harness.members import member_ids, ruin
from tests.harness.stores import V2, content, lease, revision, v3_store
from tests.harness.writers import writing_to_v2

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
WITH_V2 = {"enable-v2": "true"}


def v2_values(lab, host=None, hidden=()):
    return {key: value for key, (value, _) in V2(lab, host).store(hidden).items()}


def listed(lab):
    spec = load_cluster(lab.cluster_file)
    return [host.name for host in spec.etcd_hosts], [host.name for host in spec.new_etcd_hosts]


def copy_of_file(lab, name):
    return configure(lab, lab.cluster_file.with_name(name))


def run_as_printed(lift, result):
    lift(*shlex.split(result["next_command"])[1:], "--yes")


@contextmanager
def writing_to_v3(lab, host):
    """Yields the keys that this member has acknowledged."""
    acknowledged = []
    stopping = threading.Event()

    def write():
        while not stopping.is_set():
            key = f"/v3/{len(acknowledged)}"
            with suppress(LiftError):
                lab.etcdctl("put", key, "x", "--command-timeout=2s", host=host)
                acknowledged.append(key)

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield acknowledged
    finally:
        stopping.set()
        thread.join()


def lose_with_a_write_in_flight(lab, leader, followers):
    """The leader logs a write that it never learns to be committed."""
    v2 = V2(lab, leader)
    v2.put("/before", "x")
    for pid in [host.pid() for host in followers]:
        os.kill(pid, signal.SIGSTOP)
    v2.connection.sock.settimeout(1)
    with suppress(OSError, http.client.HTTPException):
        assert "node" not in v2.send("PUT", "/in-flight", value="x")
    for host in followers:
        host.power_off()


@pytest.mark.parametrize("release", ["3.2", "3.5"])
def test_two_of_three_hosts_are_lost_under_writers_and_one_returns(make_lab, lift, release):
    settings = {"snapshot-count": "50"} | (WITH_V2 if release == "3.5" else {})
    lab = make_lab(etcd=release, spare=2, keys=20, ttl_share=0, etcd_settings=settings)
    older = lift("backup", configure(lab), "--json").json["backup"]["id"]
    assert "still has a leader" in lift("recover", lab.cluster_file, "--from", "etcd1", "--yes", expect=2).err
    V2(lab).put("/_hidden/key", "x")
    granted = lab.etcdctl("lease", "grant", "3000").split()[1]
    lab.etcdctl("put", "/leased", "x", f"--lease={granted}")
    survivor = lab.leader()
    lost = [host for host in lab.hosts if host != survivor]
    # The scale-up needs the CA's key, whichever member leads.
    (lab.hosts[0].etcd_config.parent / "ca").rename(survivor.etcd_config.parent / "ca")
    recover = ("recover", lab.cluster_file, "--from", survivor.name, "--yes")
    with writing_to_v2(lab) as v2_writer, writing_to_v3(lab, survivor) as v3_keys:
        wait_for(lambda: len(v2_writer.acknowledged) > 20 and len(v3_keys) > 10, "writes")
        lose_with_a_write_in_flight(lab, survivor, lost)
    had = v3_store(lab, survivor, "--consistency=s")

    assert "etcdlift recover" in lift("backup", lab.cluster_file, expect=2).err
    status = lift("status", lab.cluster_file, "--json", expect=3).json
    assert [(one["host"], one["furthest_ahead"]) for one in status["survivors"]] == [(survivor.name, True)]
    ran = lift(*recover, "--json")
    assert f"{lost[0].name}, {lost[1].name} cannot be reached, and MUST BE OFF" in " ".join(ran.err.split())
    assert listed(lab) == ([survivor.name], [host.name for host in lab.spares])
    assert "FORCE_NEW" not in survivor.etcd_config.read_text()
    assert lift(*recover, "--json").json["changed"] is False
    assert "cannot be rolled back" in lift("rollback", lab.cluster_file, "--yes", expect=2).err
    run_as_printed(lift, ran.json)

    lab.hosts[:] = [survivor, *lab.spares]
    for host in lab.hosts:
        assert had.items() <= v3_store(lab, host).items()
        assert set(v3_keys) <= set(v3_store(lab, host))
        kept = v2_values(lab, host, ["/_hidden"])
        assert {*v2_writer.acknowledged, "/_hidden/key", "/in-flight"} <= set(kept)
    assert lease(lab, int(granted, 16))
    assert revision(lab) > 10**9  # above whatever a watcher saw on the lost members
    with pytest.raises(LiftError, match="compacted"):
        v3_store(lab, survivor, f"--rev={had['/leased']['mod_revision']}")

    members = member_ids(lab)
    held = content(lab, survivor)
    lift("health", lab.cluster_file)
    lost[0].power_on()
    wait_for(lambda: "mismatch" in lost[0].log(), "the new cluster to turn it away")
    (problem,) = lift("health", lab.cluster_file, "--json", expect=3).json["problems"]
    assert problem.startswith(f"{lost[0].name} was left behind")
    assert f"{lost[0].name} was left behind" in lift("backup", lab.cluster_file).err
    assert member_ids(lab) == members
    assert [content(lab, host) for host in lab.hosts] == [held] * 3

    if release == "3.2":
        lift("restore", lab.cluster_file, older, "--yes")
        assert "/leased" not in v3_store(lab)
        lift("restore", lab.cluster_file, ran.json["backup"]["id"], "--yes")
        assert had.items() <= v3_store(lab).items()
        assert "/in-flight" in v2_values(lab)


def test_two_lost_masters_come_back_as_a_majority_of_the_former_cluster(make_lab, lift):
    lab = make_lab(profile="openshift", tls=False, keys=10, writer_rate=2, ttl_share=0)
    survivor, *lost = lab.hosts
    lift("backup", configure(lab))
    stale = copy_of_file(lab, "stale.yaml")
    elsewhere = configure(
        lab, lab.cluster_file.with_name("elsewhere.yaml"), state_dir=str(lab.folder / "other")
    )
    for host in lost:
        host.power_off()
    survivor.stop()
    (survivor.state_dir / "journal.json").unlink()  # so the lost hosts' journal is another one
    (lab.folder / "state/journal.json").unlink()
    written = {write.key for write in survivor.writes()}

    result = lift("recover", lab.cluster_file, "--from", survivor.name, "--yes", "--json").json
    assert written <= set(v2_values(lab))
    assert listed(lab) == ([survivor.name], [host.name for host in lost])
    assert [host.name for host in load_cluster(lab.cluster_file).client_hosts] == [survivor.name]
    config = survivor.master_config.read_text()
    assert [host.client_url in config for host in lab.hosts] == [True, False, False]
    owners = [one["owner"] for one in lift("backup", lab.cluster_file, "--list", "--json").json["backups"]]
    assert owners == ["this", "this"]

    for host in lost:
        host.power_on()
    lab.wait_healthy()
    for file in (stale, elsewhere):
        for command in ("backup", "restart --yes", "restore latest --yes"):
            name, *flags = command.split()
            assert "recovered without etcd2, etcd3" in lift(name, file, *flags, expect=2).err
        for name in ("health", "status"):
            assert "recovered without etcd2, etcd3" in lift(name, file, "--json", expect=3).out
    assert "left etcd2 behind" in lift("recover", stale, "--from", "etcd2", "--yes", expect=2).err
    assert not list(lab.folder.glob("hosts/*/var/lib/etcdlift/lock"))

    lift("recover", lab.cluster_file, "--from", survivor.name, "--yes")
    for host in lost:
        assert host.pid() is None
        assert list(host.data_dir.glob("member.etcdlift-*/snap/db"))
    survivor.power_off()  # they now say for themselves that they are out
    assert "recovered without" in lift("backup", elsewhere, expect=2).err
    survivor.power_on()
    lab.wait_healthy(survivor)
    with editing(lab) as document:  # a lab's hosts share one file system
        for entry, host in zip(document["etcd"]["new_hosts"], lost, strict=True):
            entry["data_dir"] = str(host.data_dir)
    run_as_printed(lift, result)
    assert len(member_ids(lab)) == 3
    lift("health", lab.cluster_file)


def test_of_two_survivors_of_five_the_one_ahead_goes_on_with_its_auth(make_lab, lift, monkeypatch):
    lab = make_lab(members=5, etcd="3.4", tls=False, keys=0)
    behind, ahead, ruined, *off = lab.hosts
    wal = ahead.root / "var/wal"
    ahead.stop()
    (ahead.data_dir / "member/wal").rename(wal)
    ahead.etcd_config.write_text(f"{ahead.etcd_config.read_text()}\nETCD_WAL_DIR={wal}\n")
    ahead.start()
    lab.wait_healthy()
    turn_v3_auth_on(lab)
    behind.stop()
    wait_for(lambda: lab.healthy(ahead), "a leader")
    lab.etcdctl("--user", ROOT, "put", "/late", "x", host=ahead)
    ruined.stop()
    ruin(ruined)
    for host in off:
        host.power_off()

    def recover(host, **options):
        return lift("recover", configure(lab), "--from", host.name, "--yes", "--json", **options)

    assert f"--from {ahead.name}" in recover(ruined, expect=2).out
    assert "ETCDLIFT_ETCD_PASSWORD" in recover(ahead, expect=1).out
    assert ahead.pid() and not behind.pid()
    assert not json.loads((ahead.state_dir / "journal.json").read_text())["body"]["runs"]
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)
    assert f"[behind] {ahead.name} is further ahead" in recover(behind, expect=2).out

    result = recover(ahead).json
    assert listed(lab) == ([ahead.name], [behind.name, ruined.name])
    assert list(wal.glob("*.wal")) and not (ahead.data_dir / "member/wal").exists()
    run_as_printed(lift, result)
    for host in (behind, ahead, ruined):
        assert lab.etcdctl("--user", ROOT, "get", "/late", "--print-value-only", host=host) == "x\n"
        assert lab.etcdctl("get", "/late", host=host, check=False) == ""


def test_a_survivor_that_missed_a_change_of_password_does_not_bring_the_old_one_back(
    make_lab, lift, monkeypatch
):
    lab = make_lab(etcd="3.4", tls=False, keys=0)
    behind, *lost = lab.hosts
    turn_v3_auth_on(lab)
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)
    lab.etcdctl("--user", ROOT, "user", "add", "app:leaked", host=behind)
    behind.stop()
    wait_for(lambda: lab.healthy(lost[0]), "a leader")
    lab.etcdctl("--user", ROOT, "user", "delete", "app", host=lost[0])
    lift("backup", configure(lab), expect=None)
    for host in lost:
        host.power_off()
    said = lift("recover", lab.cluster_file, "--from", behind.name, "--yes", expect=None).err
    assert "[backup-history]" in said and "would be changed back" in said
    assert listed(lab)[0] == [host.name for host in lab.hosts]


def test_a_file_that_lists_only_the_survivor_is_led_from_restore_to_recover(make_lab, lift):
    lab = make_lab(tls=False, keys=5)
    survivor, *lost = lab.hosts
    lift("backup", configure(lab))
    lab.etcdctl("put", "/later", "x")
    with editing(lab) as document:
        del document["etcd"]["hosts"][1:]
    survivor.stop()
    for journal in lab.folder.rglob("journal*.json"):
        journal.unlink()
    alone = f"ETCD_INITIAL_CLUSTER={survivor.name}={survivor.peer_url}"  # as in a cluster that has grown
    survivor.etcd_config.write_text(f"{survivor.etcd_config.read_text()}\n{alone}\n")
    recover = ("recover", lab.cluster_file, "--from", survivor.name, "--yes", "--json")

    assert "etcdlift recover" in lift("restore", lab.cluster_file, "latest", "--yes", expect=2).err
    assert "etcd still runs on etcd2, etcd3" in lift(*recover, expect=2).out
    for host in lost:
        host.power_off()
    assert sorted(lift(*recover).json["lost"]) == ["etcd2", "etcd3"]
    assert "/later" in v3_store(lab)


@pytest.mark.parametrize(
    ("strategy", "point", "api"),
    [
        ("online", ("client-config", 1, "after"), 2),
        ("online", ("outage downtime", 1, "saved"), 3),
        ("rebuild", ("swap-data", 1, "after"), None),
    ],
)
def test_hosts_are_lost_in_the_outage_of_an_upgrade(make_lab, lift, killer, strategy, point, api):
    lab = make_lab(profile="openshift", tls=False, keys=10, writer_rate=2, ttl_share=0)
    survivor, *lost = lab.hosts
    V2(lab).put("/kubernetes.io/events/mortal", "x", ttl=3000)
    deadline = V2(lab).store()["/kubernetes.io/events/mortal"][1]
    killer.kill("upgrade", configure(lab), "--yes", "--strategy", strategy, at=point)
    for host in lost:
        host.power_off()
    written = {write.key for write in lab.writes()}
    del lab.hosts[1:]

    result = lift("recover", lab.cluster_file, "--from", survivor.name, "--yes", "--json").json
    if api:
        await_writes(lab, api)
    else:
        assert survivor.pid(survivor.master_services[0]) is None
        assert "run `etcdlift upgrade`" in result["left_to_you"][0]
    if api != 3:
        lift("upgrade", lab.cluster_file, "--yes")
        await_writes(lab, 3)
    store = v3_store(lab)
    assert written <= set(store)
    granted, earliest, _ = lease(lab, store["/kubernetes.io/events/mortal"]["lease"])
    assert earliest - deadline <= granted / 100 + 2


def test_a_killed_recovery_goes_back_before_its_swap_and_forward_after_it(make_lab, lift, killer):
    lab = make_lab(tls=False, keys=5)
    survivor, *lost = lab.hosts
    recover = ("recover", configure(lab), "--from", survivor.name, "--yes")
    for host in lost:
        host.power_off()
    killer.kill(*recover, at=("swap-data", 1, "before"))

    for host in lost:  # they were not lost after all, and a reboot starts the survivor
        host.power_on()
    survivor.start()
    lab.wait_healthy()
    lab.etcdctl("put", "/meanwhile", "x")
    assert "`etcdlift recover" in lift("restart", lab.cluster_file, "--yes", expect=2).err
    assert "still has a leader" in lift(*recover, expect=None).err
    lift("backup", lab.cluster_file)

    for host in lost:
        host.power_off()
    killer.kill(*recover, at=("swap-data", 1, "after"))
    lab.start_member(survivor)
    lab.etcdctl("put", "/on-the-new-data", "x")
    lift(*recover)
    assert {"/meanwhile", "/on-the-new-data"} <= set(v3_store(lab))
    assert list(member_ids(lab)) == [survivor.name]
