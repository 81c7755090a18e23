"""`upgrade --purge-v2`. The way beyond 3.5 needs the releases that ETCDLIFT_TEST_LATER_ETCD names."""

from signal import SIGTERM

import pytest

from benchmarks.retrying_writer import RetryingWriter
from etcdlift.spec.migration import FENCE
from tests.harness.auth import PASSWORD, ROOT
from tests.harness.cluster_file import configure
from tests.harness.members import config_files, pids, running
from tests.harness.releases import later_releases, release
from tests.harness.stores import V2, v3_store

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def holds_the_seed(lab):
    """Leaves out the keys that expire, by their own TTL or by the profile's rules for leases."""
    stored = v3_store(lab)
    lasting = [
        entry for entry in lab.seeded() if entry.value and not entry.ttl and "leases/" not in entry.key
    ]
    return lasting and all(stored[entry.key]["value"].decode() == entry.value for entry in lasting)


def holds_only_fences(lab):
    return {value for value, _ in V2(lab).store().values()} == {FENCE}


@pytest.mark.parametrize("strategy", ["online", "rebuild"])
def test_one_run_moves_hops_and_purges_and_is_resumed_without_its_flags(make_lab, lift, killer, strategy):
    lab = make_lab(members=1, tls=False, etcd="3.4", profile="openshift", keys=30, ttl_share=0, writer_rate=0)
    cluster, words = configure(lab), ("--to", "3.5", "--purge-v2", "--strategy", strategy)
    lab.offer("3.5")
    assert "add --purge-v2" in lift("upgrade", cluster, "--to", "3.7", "--yes", expect=2).err
    plan = lift("plan", cluster, *words, "--json").json
    assert [point["action"] for point in plan["points_of_no_return"]] == plan["actions"][-2:]
    assert "delete the migrated data from v2" in plan["actions"][-1]

    killer.kill("upgrade", cluster, *words, "--yes", at=["cut-over", 1, "after"])
    killer.kill("upgrade", cluster, "--yes", at=["purge-v2", 1, "before"])
    assert V2(lab).store() and running(lab) == [release("3.5")]
    stopped = killer.run("upgrade", cluster, "--yes", at=["purge-v2", 1, "before"], send=SIGTERM, expect=None)
    assert stopped.json["next"].endswith("again to resume")  # and offers no rollback
    killer.kill("upgrade", cluster, "--yes", at=["purge-v2", 1, "after"])
    result = killer.run("upgrade", cluster, "--yes").json
    assert "v2 is purged" in result["summary"] and "etcdlift restore" in str(result["undo"])
    assert holds_only_fences(lab) and holds_the_seed(lab)
    killer.run("verify", cluster)

    before = pids(lab), config_files(lab)
    assert killer.run("upgrade", cluster, *words, "--yes").json["changed"] is False
    refused = killer.run("rollback", cluster, "--yes", expect=2).json
    assert "purge" in refused["error"] and "--keep-writes" in refused["next"]
    assert (pids(lab), config_files(lab)) == before

    lab.etcdctl("put", "/kubernetes.io/later", "x")
    killer.run("rollback", cluster, "--keep-writes", "--yes")
    assert V2(lab).store()["/kubernetes.io/later"][0] == "x" and running(lab) == [release("3.4")]


@pytest.mark.usefixtures("short_watch")
def test_the_purge_stops_at_the_gates_of_purge_v2_and_a_rehearsal_goes_through_it(make_lab, lift):
    lab = make_lab(members=1, tls=False, etcd="3.4", keys=10, ttl_share=0)
    cluster, before = configure(lab, waive=["v2-readers"]), V2(lab).store()
    rehearsed = lift("rehearse", cluster, "--purge-v2", "--json").json
    assert rehearsed["purge"]["keys"] == len(before) and "purged, which no rollback" in rehearsed["summary"]

    watcher = lab.connect()
    watcher.request("GET", "/v2/keys/anything?wait=true")
    watcher.getresponse()
    failed = lift("upgrade", cluster, "--purge-v2", "--yes", expect=1).err
    assert "[watched]" in failed and V2(lab).store() == before and holds_the_seed(lab)
    watcher.close()
    assert lift("upgrade", cluster, "--yes", "--json").json["purge"]["keys"] == len(before)
    assert holds_only_fences(lab)


def test_one_run_goes_from_v2_data_to_the_newest_release_and_loses_no_write(make_lab, lift, killer):
    later = later_releases()
    lab = make_lab(etcd="3.4", keys=30, ttl_share=0, etcd_settings={"snapshot-count": "5000"})
    cluster, last = configure(lab), release(later[-1])
    lab.offer(*later)
    with RetryingWriter(lab, pause=0.2) as writer:
        killer.kill("upgrade", cluster, "--to", last, "--purge-v2", "--yes", at=["upgrade-etcd", 5, "after"])
        lift("upgrade", cluster, "--yes")
    assert running(lab) == [last] * 3 and holds_the_seed(lab)
    assert writer.acknowledged and [writer.lost_on(host) for host in lab.hosts] == [[]] * 3
    lift("verify", cluster)


def test_on_the_way_to_the_newest_release_a_rollback_goes_back_as_far_as_the_purge(make_lab, lift):
    later = later_releases()
    lab = make_lab(members=1, etcd="3.5", keys=10, ttl_share=0, etcd_settings={"snapshot-count": "5000"})
    cluster, last = configure(lab), release(later[-1])
    lab.offer(*later)
    assert lift("rehearse", cluster, "--to", last, "--purge-v2", "--json").json["release"] == last
    assert "v2 is purged" in lift("upgrade", cluster, "--to", last, "--purge-v2", "--yes").out
    lift("rollback", cluster, "--yes")
    assert running(lab) == [release(later[0])] and holds_the_seed(lab)
    assert "no run to roll back" in lift("rollback", cluster, "--yes").out


def test_a_rollback_from_3_6_does_not_serve_v2_unguarded_unasked(make_lab, lift, monkeypatch):
    late, newer, *_ = later_releases()
    lab = make_lab(members=1, etcd=late, tls=False, keys=0)
    lab.offer(newer)
    lab.etcdctl("user", "add", ROOT, api=2)
    lab.etcdctl("auth", "enable", api=2)
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)
    waiving = configure(lab, lab.cluster_file.with_name("waiving.yaml"), waive=["v2-members-api"])
    lift("upgrade", waiving, "--to", "3.6", "--purge-v2", "--yes")
    assert "[v2-members-api]" in lift("rollback", configure(lab), "--discard-writes", "--yes", expect=2).err
    lift("rollback", waiving, "--discard-writes", "--yes")
    assert running(lab) == [release(late)]


def test_the_hop_to_3_6_takes_away_fences_but_nothing_else_and_then_nothing_is_left_to_purge(make_lab, lift):
    later = later_releases()
    lab = make_lab(members=1, tls=False, etcd="3.5", keys=10, ttl_share=0)
    cluster, last = configure(lab, waive=["polled"]), release(later[-1])
    lab.offer(*later)
    lift("upgrade", cluster, "--purge-v2", "--yes")
    assert holds_only_fences(lab)

    lab.etcdctl("user", "add", "reader:password", api=2)
    assert "add --purge-v2" in lift("upgrade", cluster, "--to", last, "--yes", expect=2).err
    lab.etcdctl("user", "remove", "reader", api=2)
    lift("upgrade", cluster, "--to", last, "--yes")
    assert running(lab) == [last] and holds_the_seed(lab)
    for flags in ([], ["--users"], ["--fence"]):
        assert lift("purge-v2", cluster, *flags, "--yes", "--json").json["summary"] == "Nothing to purge."


def test_a_cluster_that_never_had_v2_has_nothing_to_purge(make_lab, lift):
    lab = make_lab(members=1, tls=False, etcd=later_releases()[-1], keys=0)
    assert lift("purge-v2", lab.cluster_file, "--yes", "--json").json["summary"] == "Nothing to purge."
