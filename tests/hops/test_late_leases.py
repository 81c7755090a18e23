"""The elections of a hop start every lease again. Migrated keys must keep their v2 deadlines all the same."""

import time

import pytest

from etcdlift.etcd.lease_ids import for_deadline
from etcdlift.lab.host import wait_for
from etcdlift.operations.upgrade.late_leases import is_late
from tests.harness.cluster_file import configure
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
    assert is_late(number, granted, left, NOW, copied_at=NOW - 240) == late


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
    V2(lab).put("/lab/kept", "v2", ttl=600)
    to = ["--to", "3.3"] if restart_for == "a hop" else []
    killer.kill("upgrade", lab.cluster_file, "--yes", *to, at=("configure-etcd", 1, "before"))
    time.sleep(2)  # which the restart then adds to the lease
    assert lift("upgrade", lab.cluster_file, "--yes", "--json").json["renewed_leases"]["keys"] == 1

    assert lift("rollback", lab.cluster_file, "--yes", "--json").json["discarded_writes"] == 0
    assert (v3_store(lab), list(V2(lab).store())) == ({}, ["/lab/kept"])
