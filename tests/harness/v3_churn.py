"""A v3 client that writes at random, and what plain v2 reads must show once its writes have gone back."""

import math
import random

import grpc
from pyetcd import etcdrpc as rpc

from tests.harness.stores import V2, equal_v3, lease
from tests.harness.writers import Churn


class V3Churn:
    """Puts, deletes and leases over few enough names that keys become directories, and the reverse."""

    def __init__(self, lab, seed, root="/churn"):
        self.random, self.root, self.leases = random.Random(seed), root, []
        channel = grpc.insecure_channel(
            f"127.0.0.1:{lab.hosts[0].client_port}", [("grpc.enable_http_proxy", 0)]
        )
        self.kv, self.lessor = rpc.KVStub(channel), rpc.LeaseStub(channel)

    def keys(self):
        everything = rpc.RangeRequest(key=f"{self.root}/".encode(), range_end=f"{self.root}0".encode())
        return [kv.key.decode() for kv in self.kv.Range(everything).kvs]

    def write(self):
        choice, keys = self.random.choice, self.keys()
        new = "/".join([self.root, *(choice(Churn.NAMES) for _ in range(choice((1, 2, 2, 3, 3, 4))))])
        key, what = choice((new, new, choice(keys or [new]))), self.random.random()
        if what < 0.15:
            self.kv.DeleteRange(rpc.DeleteRangeRequest(key=choice(keys or [new]).encode()))
        elif what < 0.18 and self.leases:
            self.lessor.LeaseRevoke(rpc.LeaseRevokeRequest(ID=self.leases.pop(0)))
        elif what < 0.25:
            self.leases.append(self.lessor.LeaseGrant(rpc.LeaseGrantRequest(TTL=choice((600, 86400)))).ID)
        elif what < 0.28 and self.leases:
            next(self.lessor.LeaseKeepAlive(iter([rpc.LeaseKeepAliveRequest(ID=choice(self.leases))])))
        else:
            for other in keys:  # v2 has no key that is also a directory
                if other.startswith(f"{key}/") or key.startswith(f"{other}/"):
                    self.kv.DeleteRange(rpc.DeleteRangeRequest(key=other.encode()))
            on = choice(self.leases) if self.leases and what < 0.55 else 0
            self.kv.Put(rpc.PutRequest(key=key.encode(), value=choice(Churn.VALUES).encode(), lease=on))


def v3_state(lab):
    """By key: its value, and its lease as `lease` gives it, or None if it has none."""
    store = equal_v3(lab)
    leases = {number: lease(lab, number) for number in {kv.get("lease") for kv in store.values()} - {None}}
    ended = (0, 0, 0)
    return {
        key: (kv["value"].decode(), (leases[kv["lease"]] or ended) if "lease" in kv else None)
        for key, kv in store.items()
    }


def assert_carried_back(lab, state, now, hidden=(), *, late_by=0.0):
    """Each member's v2 holds the keys of `state`, a result of v3_state, and no others."""
    parts = {"/".join(key.split("/")[: n + 1]) for key in state for n in range(key.count("/") + 1)}
    hidden = {*hidden, *(path for path in parts if path.rpartition("/")[2].startswith("_"))}
    for host in lab.hosts:
        store = V2(lab, host).store(hidden)
        assert sorted(set(store) - set(state)) == []
        for key, (value, life) in state.items():
            if life and life[1] < now() + 5:
                continue  # it has expired by now, or is about to
            assert key in store and store[key][0] == value, key
            if life:
                granted, earliest, latest = life
                assert earliest - max(2, granted / 100) - 1 <= store[key][1] <= latest + 3 + late_by, key
            else:
                assert store[key][1] == math.inf, key
