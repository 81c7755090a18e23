"""Makes a v3 store equal to the mirror of v2. After its first pass it looks only at what changed."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from etcdlift.base import Refused, Transient, some
from etcdlift.cluster.clock import ServerClock
from etcdlift.etcd.limits import Limits
from etcdlift.etcd.v3 import V3, Rejected, rpc
from etcdlift.operations.keyspace.leases import LeaseBook
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.mirror import Mirror
from etcdlift.operations.keyspace.reconcile import Write, batched, decide, read_pairs

CONFLICT_ADVICE = "delete them from v3 if v2 is right, or give their prefix the policy `skip` if v3 is"
_ROUNDS = 8
_CHUNK_WRITES, _CHUNK_BYTES = 32_000, 16 << 20


class Copier:
    def __init__(self, mirror: Mirror, ledger: Ledger, limits: Limits, tick: Callable[[int], None]) -> None:
        self.generation = 0
        self._mirror, self._ledger, self._limits, self._tick = mirror, ledger, limits, tick
        self._book = LeaseBook()
        self._done = 0

    def sync(
        self,
        v3: V3,
        clock: ServerClock,
        generation: int,
        *,
        last: bool,
        rate: int | None,
        renew_below: float = math.inf,
        permanent_only: bool = False,
    ) -> int:
        """Makes one pass. Returns how many keys it wrote or deleted. Raises Refused on a conflict.

        When `generation` changes, keys with up to `renew_below` seconds to live get new leases.
        `permanent_only` leaves the keys that have an expiry to such a later pass.
        """
        mirror = self._mirror
        self._done = 0
        aged = self._book.retire_aged() if last else []
        if mirror.touched is not None:
            horizon = 0 if generation == self.generation else renew_below
            mirror.touched |= mirror.expiring(clock.now() + horizon)
            mirror.touched.update(*map(mirror.with_rule_ttl, aged))
        self.generation = generation
        for _ in range(_ROUNDS):
            self._ledger.read_markers(v3)
            if mirror.touched == set():
                return self._done
            mirror.touched = self._round(v3, clock, rate, permanent_only)
        raise Transient(f"these v3 keys keep changing under the copy: {some(mirror.touched or ())}")

    def _round(self, v3: V3, clock: ServerClock, rate: int | None, permanent_only: bool) -> set[bytes]:
        """Returns the keys to try again."""
        again: set[bytes] = set()
        conflicts: list[bytes] = []
        most = min(self._limits.txn_ops - 1, rate or math.inf)

        def by_rule(ttl: int) -> int:
            return self._book.by_rule(ttl, clock.now(), self.generation)

        def writes() -> Iterator[Write]:
            for pair in read_pairs(self._mirror, v3, self._mirror.touched, self._limits.txn_ops):
                if permanent_only and pair[0] and pair[0].expires:
                    continue
                write = decide(pair, clock.now(), self.generation, self._ledger.owns, by_rule)
                if isinstance(write, Write):
                    stays = pair[1] is not None and pair[1].lease == write.lease
                    yield write if stays else write._replace(lease=self._book.place(write.lease))
                elif write and pair[0]:
                    conflicts.append(pair[0].key)

        # A chunk's leases are granted while etcd is idle: one that queued behind writes would start late.
        for chunk in batched(writes(), min(_CHUNK_WRITES, rate or _CHUNK_WRITES), _CHUNK_BYTES):
            self._book.grant(v3, clock, {write.lease for write in chunk})
            batches = list(batched(chunk, int(most), self._limits.batch_bytes))
            requests = (guarded(self._ledger.transaction(), batch) for batch in _paced(batches, rate))
            for batch, done in commit(v3, self._book, batches, requests):
                if done:
                    self._done += len(batch)
                else:
                    again.update(write.key for write in batch)
                self._tick(self._done)
        if conflicts:
            raise Refused(
                f"someone else has written these v3 keys: {some(conflicts)}", advice=CONFLICT_ADVICE
            )
        return again


def guarded(request: Any, batch: Iterable[Write]) -> Any:
    """Adds the writes to a transaction, which then fails if one of their keys changed after it was read."""
    for key, value, lease, seen in batch:
        request.compare.add(key=key, target=rpc.Compare.MOD, mod_revision=seen)
        operation = request.success.add()
        if value is None:
            operation.request_delete_range.key = key
        else:
            put = operation.request_put
            put.key, put.value, put.lease = key, value, lease
    return request


def commit(
    v3: V3, book: LeaseBook, batches: list[list[Write]], requests: Iterable[Any]
) -> Iterator[tuple[list[Write], int]]:
    """Sends the requests. Yields each batch and its revision. With 0 it failed: read its keys again."""
    for batch, reply in zip(batches, v3.bulk("Txn", requests), strict=True):
        if isinstance(reply, Rejected):
            if "lease not found" not in reply.what:
                raise reply
            book.forget({write.lease for write in batch})
        yield batch, 0 if isinstance(reply, Rejected) or not reply.succeeded else reply.header.revision


def _paced(batches: Iterable[list[Write]], rate: int | None) -> Iterator[list[Write]]:
    for batch in batches:
        yield batch
        if rate:
            time.sleep(len(batch) / rate)
