"""The main job on the openshift lab, judged by plain etcdctl."""

import pytest

from tests.harness.cluster_file import configure
from tests.harness.masters import assert_writes_kept, await_writes
from tests.harness.members import config_files
from tests.harness.stores import V2, equal_v3, lease, revision, v3_store

pytestmark = pytest.mark.live

CONTROLLERS = "/openshift.io/leases/controllers"


def rule(outcome, prefix):
    return next(row for row in outcome["leases"] if row["prefix"] == prefix)


@pytest.mark.parametrize("strategy", ["online", "rebuild"])
def test_an_openshift_cluster_moves_whole_and_a_second_run_changes_nothing(make_lab, lift, strategy):
    lab = make_lab(profile="openshift", keys=400)
    cluster = configure(lab)
    seeded = V2(lab).store(
        ["/kubernetes.io/_internal", "/kubernetes.io/_internal/_lock", "/openshift.io/_schema"]
    )
    v2_index = V2(lab).send("GET", "/")["index"]

    done = lift("upgrade", cluster, "--yes", "--json", "--strategy", strategy).json

    await_writes(lab, 3)
    assert {write.api for write in lab.writes()} == {2, 3}
    assert_writes_kept(lab)
    store = equal_v3(lab)
    for key, (value, expires) in seeded.items():
        if "leases/" not in key:
            assert (store[key]["value"], "lease" in store[key]) == (value.encode(), expires < float("inf")), (
                key
            )
    assert max(kv["mod_revision"] for key, kv in store.items() if key in seeded) > v2_index
    assert done["migration"]["hidden_keys"] == 3
    assert done["migration"]["empty_directories"] == ["/kubernetes.io/pods/emptied-project"]
    assert all(row["leased"] == row["must_expire"] == row["matched"] > 0 for row in done["leases"])
    assert not [key for key in store if not key.startswith("/")]
    for host in lab.hosts:
        assert "# Leader election is off" in host.master_config.read_text()
        assert "ETCD_TRUSTED_CA_FILE=" in host.etcd_config.read_text()
    if strategy == "rebuild":
        assert min(kv["create_revision"] for key, kv in store.items() if "stand-in" in key) > 1
        assert (
            V2(lab).send("PUT", "/kubernetes.io/pods/old-master", value="x")["message"] == "Not a directory"
        )
        assert all(len(list(host.data_dir.glob("member.etcdlift-*/wal/*.wal"))) for host in lab.hosts)
    assert lift("verify", cluster, "--json").json["ok"]

    def observed():
        pids = [(host.pid(), host.pid(host.master_services[0])) for host in lab.hosts]
        journal = (lab.hosts[0].state_dir / "journal.json").read_bytes()
        return pids, config_files(lab), journal, list((lab.folder / "state/backups").iterdir())

    before = observed()
    assert lift("upgrade", cluster, "--json").json["changed"] is False
    assert observed() == before


def test_the_controller_lease_is_clamped_and_the_report_shows_what_the_server_granted(make_lab, lift, killer):
    lab = make_lab(profile="openshift", members=1, tls=False, keys=20, heartbeat_ms=500, election_ms=2500)
    cluster, master = configure(lab), lab.hosts[0].master_config
    text = master.read_text()
    for written, clamped in (("controllerLeaseTTL: 30", 30), ("", 1), ("controllerLeaseTTL: -1", 1)):
        master.write_text(text.replace("controllerLeaseTTL: 0", written))
        assert rule(lift("plan", cluster, "--json").json, CONTROLLERS)["clamped"] == clamped
    master.write_text(text)
    assert rule(lift("plan", cluster, "--json").json, "/openshift.io/oauth/authorizetokens")["clamped"] == 60

    run = killer.freeze("upgrade", cluster, "--yes", "--strategy", "online", at=("copy last", 1, "after"))
    assert lease(lab, v3_store(lab)[CONTROLLERS]["lease"])[0] == 4
    row = rule(run.go_on().wait(0).json, CONTROLLERS)
    assert (row["configured"], row["clamped"], row["granted"], row["matched"], row["leased"]) == (
        0,
        1,
        4,
        1,
        1,
    )


@pytest.fixture
def small(make_lab):
    lab = make_lab(members=1, tls=False, keys=50)
    configure(lab)
    return lab


def test_damage_before_the_cut_over_fails_verification_by_name(small, lift, killer):
    lab, cluster = small, small.cluster_file
    run = killer.freeze("upgrade", cluster, "--yes", at=("copy last", 1, "after"))
    store = v3_store(lab)
    changed, deleted = [key for key, kv in store.items() if key[0] == "/" and "lease" not in kv][:2]
    detached = next(key for key, kv in store.items() if "lease" in kv)
    lab.etcdctl("put", changed, "other")
    lab.etcdctl("del", deleted)
    lab.etcdctl("put", detached, store[detached]["value"].decode())
    expected = {
        changed: "has another value in v3",
        deleted: "is missing from v3",
        detached: "should expire, but has no lease",
    }

    failed = run.go_on().wait(1).json
    assert {m["key"]: m["problem"] for m in failed["mismatches"]} == expected
    assert "clients are on v2" in failed["state"]
    audited = lift("verify", cluster, "--json", expect=3).json
    assert {m["key"]: m["problem"] for m in audited["mismatches"]} == expected
    refused = lift("upgrade", cluster, "--yes", expect=2)
    assert "v3-conflicts" in refused.err and changed in refused.err and detached in refused.err

    for key in (changed, detached):
        lab.etcdctl("del", key)
    lift("upgrade", cluster, "--yes")
    assert v3_store(lab)[deleted]["value"] == store[deleted]["value"]

    # From here on v3 belongs to its clients, and a write to v2 is the fault.
    lab.etcdctl("put", changed, "newer")
    lab.etcdctl("del", deleted)
    for _ in ("with history", "compacted"):
        assert lift("verify", cluster, "--json").json["mismatch_count"] == 0
        lab.etcdctl("compaction", str(revision(lab)), check=False)
    V2(lab).put("/lab/stray", "x")
    (stray,) = lift("verify", cluster, "--json", expect=3).json["mismatches"]
    assert (stray["key"], stray["problem"]) == ("/lab/stray", "was written to v2 after the cut-over")
    lift("upgrade", cluster, "--yes", expect=1)
    assert "/lab/stray" not in v3_store(lab)


def test_a_run_killed_in_the_copy_or_after_the_cut_over_finishes_and_overwrites_nothing(small, lift, killer):
    lab, cluster = small, small.cluster_file
    lab.etcdctl("put", "/lab/native-v3", "not ours")
    killer.kill("upgrade", cluster, "--yes", at=("copy first", 1, "after"))
    gone, newer = [entry.key for entry in lab.seeded()][:2]
    assert gone in v3_store(lab)
    V2(lab).send("DELETE", gone)
    killer.kill("upgrade", cluster, "--yes", at=("downtime", 1, "after"))
    lab.etcdctl("put", newer, "newer")
    pid, config = lab.hosts[0].pid(), config_files(lab)
    lift("upgrade", cluster, "--yes")
    assert lab.hosts[0].pid() == pid and config_files(lab) != config  # a new layout needs no restart
    store = v3_store(lab)
    assert (len(store), gone in store) == (50, False)
    assert (store[newer]["value"], store["/lab/native-v3"]["value"]) == (b"newer", b"not ours")

    lift("rollback", cluster, "--yes", "--discard-writes")
    assert list(v3_store(lab)) == ["/lab/native-v3"]


@pytest.mark.parametrize("strategy", ["online", "rebuild"])
def test_a_client_that_still_writes_v2_is_named_and_the_masters_come_back(make_lab, killer, strategy):
    lab = make_lab(profile="openshift", members=1, tls=False, keys=20)
    before = config_files(lab)
    last_moment = ("client-config", 1, "after") if strategy == "online" else ("stop-etcd", 1, "before")
    run = killer.freeze("upgrade", configure(lab), "--yes", "--strategy", strategy, at=last_moment)
    V2(lab).put("/kubernetes.io/_hidden/late", "acknowledged")
    failed = run.go_on().wait(1).json
    assert failed["keys"] == ["/kubernetes.io/_hidden/late"]
    await_writes(lab, 2)
    assert config_files(lab) == before
    assert V2(lab).send("GET", "/kubernetes.io/_hidden/late")["node"]["value"] == "acknowledged"


def test_policies_decide_per_prefix_and_a_rebuild_carries_what_stays_on_v2(small, killer):
    lab, v2 = small, V2(small)
    for key in ("/net/calico/a", "/net/calico/_b", "/net/calico2/c", "/net/other/d", "/junk/e", "/own/f"):
        v2.put(key, key)
    v2.put("/net/calico/mortal", "x", ttl=500)
    prefixes = [{"prefix": "/net/calico", "policy": "leave"}, {"prefix": "/junk", "policy": "skip"}]
    rules = [{"prefix": "/own", "ttl": "2h", "ceiling": "1h"}]
    configure(lab, migration={"strategy": "rebuild", "prefixes": prefixes, "ttl_rules": rules})
    run = killer.freeze("upgrade", lab.cluster_file, "--yes", at=("stop-etcd", 1, "before"))
    v2.put("/net/calico/last", "acknowledged just before etcd stopped")
    kept = V2(lab).store(["/net/calico/_b"])
    run.go_on().wait(0)

    store, after = v3_store(lab), V2(lab).store(["/net/calico/_b"])
    assert {key for key in store if not key.startswith("/lab/")} == {
        "/net/calico2/c",
        "/net/other/d",
        "/own/f",
    }
    assert lease(lab, store["/own/f"]["lease"])[0] == 3600
    left = {key: found for key, found in kept.items() if key.startswith("/net/calico/")}
    assert len(left) == 4 and left.items() <= after.items()
    assert set(after) - set(left) == {"/lab", "/own", "/net/calico2", "/net/other"}  # the fences
    V2(lab).put("/net/calico/new", "its client goes on")
