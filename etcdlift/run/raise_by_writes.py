"""Raises the v2 index or the v3 revision of a running cluster, by writing one key again and again."""

import time
from collections.abc import Callable
from itertools import repeat

from etcdlift.base import each
from etcdlift.etcd.access import Access
from etcdlift.etcd.v2 import V2
from etcdlift.etcd.v3 import V3, rpc
from etcdlift.spec.migration import FENCE

V2_KEY = "/_etcdlift-index"
V3_KEY = b"etcdlift/revision"
_BATCH = 2000
_AT_ONCE = 32
_BATCH_WITH_AUTH = 100  # each write may need a password, which takes etcd 70 ms


def guest_may_raise_index(access: Access) -> bool:
    for permission in access.v2_guest:
        kind, _, keys = permission.partition(" ")
        is_covered = keys == V2_KEY or (keys.endswith("*") and V2_KEY.startswith(keys[:-1]))
        if "write" in kind and is_covered:
            return True
    return False


def raise_index(v2: V2, index: int, tick: Callable[[], None], rate: int | None = None) -> None:
    """Writes until v2 has reached `index`, at most `rate` times a second.

    The key has a fence's value, so whatever reads v2 passes over it. It expires at once, also after a kill.
    """
    batch = rate or _BATCH
    if v2.auth_enabled():
        batch = min(batch, _BATCH_WITH_AUTH)
    while (gap := index - v2.index()) > 0:
        each(lambda _: v2.put(V2_KEY, value=FENCE, ttl=1), range(min(gap, batch)), _AT_ONCE)
        time.sleep(batch / rate if rate else 0)
        tick()


def raise_revision(v3: V3, revision: int, tick: Callable[[], None]) -> None:
    """Writes until v3 has reached `revision`, and discards the history up to there."""
    try:
        while (gap := revision - v3.revision()) > 0:
            list(v3.pipeline("Put", repeat(rpc.PutRequest(key=V3_KEY), min(gap, _BATCH)), 128))
            v3.compact(v3.revision())
            tick()
    finally:
        v3.call("DeleteRange", rpc.DeleteRangeRequest(key=V3_KEY))
