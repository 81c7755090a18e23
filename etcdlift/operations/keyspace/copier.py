"""Makes a v3 store equal to the mirror of v2. After its first pass it looks only at what changed."""

import math
from collections.abc import Callable, Iterator

from etcdlift.base import Refused, Transient, some
from etcdlift.cluster.clock import ServerClock
from etcdlift.etcd.limits import Limits
from etcdlift.etcd.v3 import V3
from etcdlift.operations.keyspace.leases import LeaseBook
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.mirror import Mirror
from etcdlift.operations.keyspace.reconcile import Write, decide, read_pairs
from etcdlift.operations.keyspace.v3_writer import V3Writer

CONFLICT_ADVICE = "delete them from v3 if v2 is right, or give their prefix the policy `skip` if v3 is"
_ROUNDS = 8
_CHUNK_WRITES = 32_000
_CHUNK_BYTES = 16 << 20


class Copier:
    def __init__(self, mirror: Mirror, ledger: Ledger, limits: Limits, tick: Callable[[int], None]) -> None:
        self.generation = 0  # of the leases; 0 until the first pass
        self._mirror = mirror
        self._ledger = ledger
        self._limits = limits
        self._tick = tick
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
            return self._book.by_rule(v3, ttl, clock.now(), self.generation)

        def writes() -> Iterator[Write]:
            for row, kv in read_pairs(self._mirror, v3, self._mirror.touched, self._limits.txn_ops):
                if permanent_only and row and row.expires:
                    continue
                write = decide((row, kv), clock.now(), self.generation, self._ledger.owns, by_rule)
                if isinstance(write, Write):
                    stays = kv is not None and kv.lease == write.lease
                    yield write if stays else write._replace(lease=self._book.place(write.lease))
                elif write == "conflict" and row:
                    conflicts.append(row.key)

        writer = V3Writer(
            v3, clock, self._book, self._limits, _CHUNK_WRITES, _CHUNK_BYTES, rate, self._ledger.transaction
        )
        for batch, revision in writer.write(writes(), int(most)):
            if revision:
                self._done += len(batch)
            else:
                again.update(write.key for write in batch)
            self._tick(self._done)
        if conflicts:
            raise Refused(
                f"someone else has written these v3 keys: {some(conflicts)}", advice=CONFLICT_ADVICE
            )
        return again
