"""The elections of a hop start every lease again. Migrated keys must keep their v2 deadlines all the same."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from etcdlift.etcd.lease_ids import BY_EXPIRY, BY_RULE, for_deadline
from etcdlift.etcd.v3 import rpc
from etcdlift.lab.host import wait_for
from etcdlift.operations.keyspace.own_leases import Lease, RenewedLeases, in_doubt, is_late, kept_alive, renew
from etcdlift.operations.migration import marks
from tests.harness.certificates import restart_members
from tests.harness.cluster_file import configure
from tests.harness.engine import open_run
from tests.harness.journals import lose_journals
from tests.harness.members import running
from tests.harness.releases import later_releases, release
from tests.harness.stores import V2, equal_v3, lease, v3_store

NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("number", "granted", "left", "late"),
    [
        (for_deadline(NOW + 60, 3), 300, 273, True),
        (for_deadline(NOW - 60, 3), 100, 90, True),
        (for_deadline(NOW + 60, 3), 300, 60, False),
        (0x694D77AA9E38260F, 300, 273, False),
        (for_deadline(12345, 3), 300, 273, False),  # etcd's own choice of id, which happens to have our tag
    ],
)
def test_only_a_lease_of_ours_that_outlasts_its_deadline_is_late(number, granted, left, late):
    assert is_late(number, granted, left, NOW) == late


@pytest.mark.parametrize("tag", [BY_EXPIRY, BY_RULE])
@pytest.mark.parametrize("granted", [30, 3600])
def test_verify_names_no_lease_that_a_run_has_just_found_on_time(tag, granted):
    """etcd gives the time that is left in whole seconds, so two readings can differ by nearly one."""
    number = for_deadline(NOW + 10, 1, tag)
    named = []
    for left in range(10, 60):
        named.append(Lease(number, granted, NOW + left + 0.99).is_too_late)
        assert is_late(number, granted, left, NOW) or not named[-1]
    assert named[-1] and not named[0]


def started(ago, generation=3, granted=300):
    """Returns a late lease that last started so many seconds ago."""
    return Lease(for_deadline(NOW - ago - 50 + granted, generation), granted, NOW - ago + granted)


@pytest.mark.parametrize(
    ("late", "alive", "doubtful"),
    [
        ([started(10, generation=4)], [0], [0]),  # no election since its grant
        ([started(10)], [], [0]),
        ([started(200)], [], []),
        ([started(200), started(10)], [1], []),
        ([started(10, granted=granted) for granted in (300, 310, 320, 330)], [], []),
    ],
)
def test_a_keep_alive_is_told_from_an_election(late, alive, doubtful):
    assert kept_alive(late, generation=4) == {late[number].id for number in alive}
    assert in_doubt(late, NOW) == {late[number].id for number in doubtful}


@pytest.mark.slow
def test_keys_keep_their_deadlines_through_a_hop_and_a_clients_write_wins(make_lab, lift, killer):
    lab = make_lab(members=1, tls=False, keys=0)
    configure(lab)
    lab.offer("3.3")
    for name, ttl in (("kept", 190), ("written", 190), ("overdue", 80)):
        V2(lab).put(f"/lab/{name}", "v2", ttl=ttl)
    expiries = {key: expires for key, (_, expires) in V2(lab).store().items()}
    killer.kill("upgrade", lab.cluster_file, "--yes", "--to", "3.3", at=("renew-leases", 1, "before"))
    lab.hosts[0].stop()  # as in a slow hop
    wait_for(lambda: time.time() > expiries["/lab/overdue"] + 1, "the deadline", pause=0.2)
    lab.hosts[0].start()
    lab.wait_healthy()
    assert "/lab/overdue" in v3_store(lab)
    assert lease(lab, v3_store(lab)["/lab/kept"]["lease"])[1] > expiries["/lab/kept"] + 2
    lab.etcdctl("put", "/lab/written", "v3")

    done = lift("upgrade", lab.cluster_file, "--yes", "--json").json
    assert done["renewed_leases"] == {"keys": 1, "expired": 1}
    store = equal_v3(lab)
    assert {key: (kv["value"], "lease" in kv) for key, kv in store.items()} == {
        "/lab/kept": (b"v2", True),
        "/lab/written": (b"v3", False),
    }
    _, earliest, latest = lease(lab, store["/lab/kept"]["lease"])
    assert latest >= expiries["/lab/kept"] >= earliest - 2
    assert lift("verify", lab.cluster_file, "--json").json["ok"]
    assert lift("rollback", lab.cluster_file, "--yes", "--json", expect=2).json["discarded_writes"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("restart_for", ["a hop", "a config"])
def test_a_rollback_does_not_count_renewed_leases_as_lost_writes(make_lab, lift, killer, restart_for):
    lab = make_lab(members=1, tls=False, keys=0, profile="openshift", writer_rate=0)
    for name in V2(lab).store():
        V2(lab).send("DELETE", name)
    configure(lab)
    lab.offer("3.3")
    V2(lab).put("/kubernetes.io/kept", "v2", ttl=600)
    to = ["--to", "3.3"] if restart_for == "a hop" else []
    killer.kill("upgrade", lab.cluster_file, "--yes", *to, at=("configure-etcd", 1, "before"))
    time.sleep(2)  # which the restart then adds to the lease
    assert lift("upgrade", lab.cluster_file, "--yes", "--json").json["renewed_leases"]["keys"] == 1

    assert lift("rollback", lab.cluster_file, "--yes", "--json").json["discarded_writes"] == 0
    assert (v3_store(lab), list(V2(lab).store())) == ({}, ["/kubernetes.io/kept"])


def assert_on_time(lab, deadlines):
    store = v3_store(lab)
    for key, deadline in deadlines.items():
        _, earliest, latest = lease(lab, store[key]["lease"])
        assert earliest - 3 <= deadline <= latest + 2, key


def migrated(make_lab, lift, lives, **options):
    """Returns a lab whose keys have moved to v3, and when each ends. One of them has its life from a rule."""
    lab = make_lab(members=1, tls=False, keys=0, **options)
    configure(lab, migration={"ttl_rules": [{"prefix": "/lab/ruled", "ttl": 280}]})
    for name, ttl in lives.items():
        V2(lab).put(f"/lab/{name}", "v2", ttl=ttl)
    V2(lab).put("/lab/ruled", "v2")
    lift("upgrade", lab.cluster_file, "--yes")
    ends = {key: lease(lab, kv["lease"])[1] for key, kv in v3_store(lab).items()}
    time.sleep(5)  # which an election adds to each lease
    return lab, ends


@pytest.mark.slow
@pytest.mark.parametrize("etcd", ["3.2", "3.5"])
def test_a_restart_and_a_restore_give_the_deadlines_back(make_lab, lift, etcd):
    lab, ends = migrated(make_lab, lift, {"kept": 290}, etcd=etcd)
    lift("backup", lab.cluster_file)
    for command in (["restart"], ["restore", "latest"]):
        done = lift(command[0], lab.cluster_file, *command[1:], "--yes", "--json").json
        assert_on_time(lab, ends)
        assert done["renewed_leases"] == {"keys": 2, "expired": 0}
        assert lift("verify", lab.cluster_file, "--json").json["ok"]


@pytest.mark.slow
def test_a_lease_that_a_client_writes_on_or_keeps_alive_is_left_to_it(make_lab, lift):
    lab, ends = migrated(make_lab, lift, {"kept": 290, "written": 270, "alive": 250}, etcd="3.3")
    leases = {key: kv["lease"] for key, kv in v3_store(lab).items()}
    lab.etcdctl("put", f"--lease={leases['/lab/written']:x}", "/lab/written", "v2")
    lab.etcdctl("lease", "keep-alive", "--once", f"{leases['/lab/alive']:x}")

    lab.offer("3.4")
    for command in (["upgrade", "--to", "3.4"], ["restart"]):
        lift(command[0], lab.cluster_file, *command[1:], "--yes")
        same = {key for key, kv in v3_store(lab).items() if kv["lease"] == leases[key]}
        assert same == {"/lab/written", "/lab/alive"}
    assert_on_time(lab, {key: ends[key] for key in ("/lab/kept", "/lab/ruled")})


@pytest.mark.slow
def test_with_the_journal_lost_only_the_lease_that_is_kept_alive_is_left(make_lab, lift):
    lab, ends = migrated(make_lab, lift, {"kept": 290, "alive": 250}, etcd="3.3")
    alive = v3_store(lab)["/lab/alive"]["lease"]
    lab.etcdctl("lease", "keep-alive", "--once", f"{alive:x}")
    lose_journals(lab)
    lift("restart", lab.cluster_file, "--yes")
    assert v3_store(lab)["/lab/alive"]["lease"] == alive
    assert_on_time(lab, {key: ends[key] for key in ("/lab/kept", "/lab/ruled")})


@pytest.mark.slow
def test_with_the_journal_lost_many_keep_alives_at_once_are_not_taken_for_an_election(make_lab, lift):
    lab, _ = migrated(make_lab, lift, {f"alive{ttl}": ttl for ttl in (200, 220, 240, 260)}, etcd="3.3")
    restart_members(lab)
    time.sleep(6)
    leases = {key: kv["lease"] for key, kv in v3_store(lab).items()}
    with open_run(lab.cluster_file) as run:
        assert marks.seconds_since_election(run.cluster) in range(4, 60)
    with ThreadPoolExecutor(len(leases)) as pool:
        list(pool.map(lambda one: lab.etcdctl("lease", "keep-alive", "--once", f"{one:x}"), leases.values()))
    lose_journals(lab)
    lift("restart", lab.cluster_file, "--yes")
    assert {key: kv["lease"] for key, kv in v3_store(lab).items()} == leases


@pytest.mark.slow
def test_verify_names_late_keys_and_a_full_cluster_gets_no_puts(make_lab, lift, killer):
    lab, ends = migrated(make_lab, lift, {"kept": 290}, etcd="3.3")
    lab.hosts[0].stop()
    lab.hosts[0].start()
    lab.wait_healthy()
    assert "since an election" in lift("verify", lab.cluster_file).out
    lift("reattach-ttls", lab.cluster_file, "--yes")
    assert_on_time(lab, ends)

    time.sleep(5)
    killer.kill("restart", lab.cluster_file, "--yes", at=("renew-leases", 1, "before"))
    assert "/lab/kept" in lift("verify", lab.cluster_file, expect=3).out
    with open_run(lab.cluster_file) as run:
        run.begin("restart")
        v3 = run.members[0].api.v3
        alarm = {"memberID": v3.status().member_id, "alarm": 1}
        v3.call("Alarm", rpc.AlarmRequest(action=rpc.AlarmRequest.ACTIVATE, **alarm))
        assert renew(run) == RenewedLeases(without_room=2)
    lift("defrag", lab.cluster_file, "--yes")
    assert_on_time(lab, ends)


@pytest.mark.slow
def test_puts_that_a_kill_left_unrecorded_are_no_clients_writes(make_lab, lift, monkeypatch):
    lab, _ = migrated(make_lab, lift, {"kept": 290})

    def crash(*_):
        raise SystemError

    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr("etcdlift.operations.keyspace.own_leases.record_writes", crash)
        lift("restart", lab.cluster_file, "--yes")
    lift("restart", lab.cluster_file, "--yes")
    assert lift("rollback", lab.cluster_file, "--yes", "--json").json["discarded_writes"] == 0
    assert v3_store(lab) == {}


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_keys_keep_their_deadlines_on_the_way_to_the_newest_release(make_lab, lift):
    later = later_releases()
    lab, ends = migrated(make_lab, lift, {"kept": 290}, etcd="3.5", etcd_settings={"snapshot-count": "5000"})
    lab.offer(*later)
    done = lift("upgrade", lab.cluster_file, "--to", release(later[-1]), "--purge-v2", "--yes", "--json").json
    assert_on_time(lab, ends)
    assert done["renewed_leases"] == {"keys": 2, "expired": 0}
    lift("verify", lab.cluster_file)
    with open_run(lab.cluster_file) as run:
        assert all(kv.lease for kv in run.members[0].api.v3.scan(b"/", b"0", 0, keys_only=True))

    time.sleep(5)
    lab.hosts[0].stop()
    lab.hosts[0].start()
    lab.wait_healthy()
    assert "will outlast their deadlines" in lift("verify", lab.cluster_file).out


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_tidied_config_does_not_stop_the_way_to_the_newest_release(make_lab, lift):
    later = later_releases()
    settings = {"snapshot-count": "5000"}
    lab = make_lab(members=1, tls=False, keys=5, ttl_share=0, etcd=later[0], etcd_settings=settings)
    configure(lab)
    lab.offer(later[1])
    with open(lab.hosts[0].etcd_config, "a") as config:
        config.write('ETCD_SNAPSHOT_COUNT="5000"\n')  # a second time
    lift("upgrade", lab.cluster_file, "--to", "3.6", "--purge-v2", "--yes")
    assert running(lab) == [release(later[1])]


@pytest.mark.slow
def test_a_rebuild_gives_the_deadlines_back_and_is_rolled_back_with_no_write_lost(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    for number in range(20):
        V2(lab).put(f"/lab/{number}", "v2", ttl=200 + number % 5 * 10)
    expiries = {key: expires for key, (_, expires) in V2(lab).store().items()}
    lift("upgrade", configure(lab), "--strategy", "rebuild", "--yes")
    assert_on_time(lab, expiries)
    time.sleep(5)  # which the restart then adds to each lease
    assert lift("restart", lab.cluster_file, "--yes", "--json").json["renewed_leases"]["keys"] == 20
    assert lift("rollback", lab.cluster_file, "--yes", "--json").json["discarded_writes"] == 0


@pytest.mark.slow
def test_a_remediation_gives_the_deadlines_back(make_lab, lift):
    lab, ends = migrated(make_lab, lift, {"kept": 290})
    lab.hosts[0].stop()
    at_once = [{"type": "Ready", "status": "False", "timeout": "0s"}]
    configure(lab, health={"maxUnhealthy": 1, "unhealthyConditions": at_once})
    lift("health", lab.cluster_file, "--remediate", "--yes")
    assert_on_time(lab, ends)
