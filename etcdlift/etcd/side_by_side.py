"""Reads the v3 stores of several members together, and goes on when a client compacts them."""

import heapq
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

from etcdlift.base import Transient, each
from etcdlift.etcd.channel import SLOW
from etcdlift.etcd.v3 import PAGE_KEYS, V3, Compacted, Rejected, rpc

_MIN_PAGE_KEYS = 16
_TIMEOUT = 60  # seconds without progress


def hash_alike(stores: Sequence[V3], revision: int) -> bool:
    """Returns whether etcd's own hashes of its files show the stores to be equal at that revision.

    False shows nothing: a compaction under way makes them differ, and before 3.3 so does a later write.
    """

    def fingerprint(v3: V3) -> tuple[int, ...]:
        keys = v3.count(revision=revision)  # from its index, once it has applied that revision
        with suppress(Rejected):  # before 3.3
            reply = v3.call("HashKV", rpc.HashKVRequest(revision=revision), SLOW)
            return keys, reply.hash, reply.compact_revision
        return keys, v3.call("Hash", rpc.HashRequest(), SLOW).hash

    with suppress(Rejected):
        return len(set(each(fingerprint, stores))) == 1
    return False


class SideBySide:
    """Each key is read from all stores at one revision. With `follow`, later keys may be at a later one."""

    def __init__(self, stores: Sequence[V3], revision: int, *, follow: bool = True) -> None:
        self.stores = stores
        self.revision = revision  # of the last row
        self._follow = follow

    def rows(self, start: bytes, end: bytes, cuts: Sequence[bytes] = ()) -> Iterator[tuple[bytes, list[Any]]]:
        """Yields each key in order, with each store's key-value or None. Raises Compacted unless `follow`.

        After a compaction it keeps its place, and asks for smaller pages if none arrived. So it gets to the
        end even where reading everything takes longer than a client waits between compactions.
        """
        page_keys = PAGE_KEYS
        deadline = time.monotonic() + _TIMEOUT
        while True:
            began_at = start
            try:
                for key, kvs in self._merged(start, end, [cut for cut in cuts if cut > start], page_keys):
                    yield key, kvs
                    start = key + b"\0"
                return
            except Compacted:
                if not self._follow:
                    raise
            if start != began_at:
                page_keys = min(page_keys * 2, PAGE_KEYS)
                deadline = time.monotonic() + _TIMEOUT
            elif time.monotonic() < deadline:
                page_keys = max(page_keys // 4, _MIN_PAGE_KEYS)
            else:
                raise Transient(
                    "v3 is compacted faster than one page of it can be read",
                    advice="make the client that compacts it do so less often",
                )
            self.revision = self.stores[0].revision()

    def _merged(
        self, start: bytes, end: bytes, cuts: Sequence[bytes], page_keys: int
    ) -> Iterator[tuple[bytes, list[Any]]]:
        def numbered(number: int, v3: V3) -> Iterator[tuple[bytes, int, Any]]:
            kvs = v3.scan(start, end, self.revision, cuts=cuts, page_keys=page_keys)
            return ((kv.key, number, kv) for kv in kvs)

        sources = (numbered(number, v3) for number, v3 in enumerate(self.stores))
        for key, group in groupby(heapq.merge(*sources), itemgetter(0)):
            row = [None] * len(self.stores)
            for _, number, kv in group:
                row[number] = kv
            yield key, row
