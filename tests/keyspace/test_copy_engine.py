"""Seeded random v2 histories against a real etcd: after every pass, v3 equals v2."""

import time
from collections import Counter

import pytest

from etcdlift.base import Unreachable
from etcdlift.cluster.clock import ServerClock
from etcdlift.lab.layouts import Entry
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.leases import LeaseBook
from etcdlift.operations.keyspace.mirror import Mirror
from etcdlift.operations.keyspace.policy import read_policies
from etcdlift.operations.migration.move import Move
from etcdlift.operations.migration.source import Source
from etcdlift.operations.verification.expected import Expectations
from tests.harness.cluster_file import configure
from tests.harness.engine import open_cluster, open_run
from tests.harness.stores import V2, assert_migrated, v3_store
from tests.harness.writers import Churn

pytestmark = pytest.mark.live


def moving(run):
    run.begin("upgrade")
    return Move(run, Source(run.cluster, read_policies(run.cluster)))


@pytest.mark.parametrize("seed", range(3))
def test_each_pass_makes_v3_equal_to_a_generated_tree(make_lab, seed):
    # Frequent snapshots put hidden names where only the snapshot has them.
    lab = make_lab(members=1, tls=False, keys=0, etcd_settings={"snapshot-count": "150"})
    churn = Churn(lab, seed)
    for _attempt in range(2):  # the second starts from nothing but the journal
        for _ in range(300):
            churn.write()
        with open_run(lab.cluster_file) as run:
            move = moving(run)
            for writes in (0, 1, 30, 120, 60):
                for _ in range(writes):
                    churn.write()
                move.copy()
                assert move.check() == []
            assert_migrated(lab, churn.store())
    assert churn.writes > 400 and any("/_" in key for key in v3_store(lab))


def test_a_directory_that_expired_and_was_made_again_passes_on_no_ttl(make_lab):
    lab = make_lab(members=1, tls=False, keys=0)
    v2 = V2(lab)
    v2.send("PUT", "/d", dir="true", ttl=2)
    v2.put("/d/old", "x")
    v2.put("/d/_old", "x")
    with open_run(lab.cluster_file) as run:
        move = moving(run)
        move.copy()
        assert all("lease" in kv for kv in v3_store(lab).values())
        while "node" in v2.send("GET", "/d"):
            time.sleep(0.1)
        v2.put("/d/new", "y")
        move.copy()
        assert move.check() == []
    assert {key: "lease" in kv for key, kv in v3_store(lab).items()} == {"/d/new": False}


@pytest.mark.parametrize("reader", ["copy", "verifier"])
def test_a_directory_that_expires_while_v2_is_read_leaves_no_permanent_key(make_lab, reader):
    lab = make_lab(members=1, tls=False, keys=0)
    v2, doomed = V2(lab), []
    for key in ("/a", "/d/_hidden", *(f"/d/{number}" for number in range(100))):
        v2.put(key, "x")

    def after_each_listing():  # that of /a comes first, and that of /d is too large to be read ahead
        if doomed:
            v2.send("PUT", doomed.pop(), dir="true", prevExist="true", ttl=1)
            while "node" in v2.send("GET", "/d"):
                time.sleep(0.1)

    with open_cluster(lab.cluster_file) as cluster:
        record = ChangeRecord(cluster.members)
        mirror = Mirror(record, read_policies(cluster), after_each_listing)
        expected = Expectations(record, [], after_each_listing)
        read, rows = (
            (mirror.refresh, mirror.rows) if reader == "copy" else (expected.read_v2, expected.in_order)
        )
        read()
        v2.put("/a", "y")
        v2.put("/d/0", "y")
        v2.send("PUT", "/d", dir="true", prevExist="true", ttl=60)
        doomed.append("/d")
        read()
        assert not doomed and [row.path for row in rows() if not row.expires] == ["/a"]


@pytest.mark.slow
def test_a_gap_in_the_change_record_leads_to_a_full_read(make_lab):
    lab = make_lab(members=1, tls=False, keys=10, etcd_settings={"snapshot-count": "20"})
    v2 = V2(lab)
    with open_run(lab.cluster_file) as run:
        move = moving(run)
        move.copy()
        v2.put("/_unlogged", "x")
        for _ in range(70):  # fills the log's first 64 MB segment
            v2.put("/filler", "x" * 1_000_000)
        for number in range(60):
            v2.put("/filler", str(number))
        first, *later = sorted((lab.hosts[0].data_dir / "member/wal").glob("*.wal"))
        assert later
        first.unlink()  # as etcd's own purge would
        mark = move.source.mirror.mark
        move.copy()
        assert move.source.record.since(mark) is None
    assert_migrated(lab, v2.store(["/_unlogged"]))


def test_the_rate_limit_holds(make_lab):
    lab = make_lab(members=1, tls=False, keys=300)
    with open_run(configure(lab, migration={"rate_limit": 150})) as run:
        move, began = moving(run), time.monotonic()
        assert move.copy() == 300
        assert time.monotonic() - began >= 2


def test_a_log_that_cannot_be_read_costs_no_entry_of_the_others(make_lab):
    lab = make_lab(tls=False, keys=0)
    with open_run(lab.cluster_file) as run:
        record = ChangeRecord(run.members)
        mark = record.mark()
        V2(lab, lab.host(record.member.name)).put("/written", "x")
        next(host for host in lab.hosts if host.name != record.member.name).power_off()
        with pytest.raises(Unreachable):
            record.read_all_logs()
        record.mark()
        assert record.since(mark) == {"/written"}


def test_no_lease_carries_more_than_a_thousand_keys(make_lab):
    lab = make_lab(members=1, tls=False, keys=0)
    configure(lab, migration={"ttl_rules": [{"prefix": "/ruled", "ttl": "1h"}]})
    V2(lab).send("PUT", "/expiring", dir="true", ttl=3000)
    lab.load((Entry(f"{top}/{n}", "x") for top in ("/ruled", "/expiring") for n in range(1200)), 2400)
    for _attempt in range(2):
        with open_run(lab.cluster_file) as run:
            move = moving(run)
            move.copy()
            assert move.copy() == 0 and move.check() == []
        assert sorted(Counter(kv["lease"] for kv in v3_store(lab).values()).values()) == [
            200,
            200,
            1000,
            1000,
        ]


def test_a_rule_s_lease_is_not_one_that_an_earlier_attempt_granted_for_another_ttl(make_lab):
    lab = make_lab(members=1, tls=False, keys=0)
    with open_cluster(lab.cluster_file) as cluster:
        [member] = cluster.members
        v3 = member.api.v3
        clock = ServerClock(member.host)
        now = clock.now()
        for ttl, named_at in ((600, now), (60, now + 540)):  # both end at the same moment
            book = LeaseBook()
            lease = book.by_rule(v3, ttl, named_at, 1)
            book.grant(v3, clock, [lease])
            assert next(v3.leases_left([lease])).grantedTTL == ttl
