"""Compares v2 with the v3 keys that were copied back to it: all at first, then whatever changed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from etcdlift.cluster.clock import ServerClock
from etcdlift.etcd.v3 import FIRST, PAST, V3, Compacted, cuts_between
from etcdlift.operations.verification.expected import Expectations, Expected, LeaseReading, digest_of
from etcdlift.operations.verification.verifier import Mismatch, read_leases

_Pair = tuple[bytes, Expected | None, Any]  # a v3 key, what v2 has for it, and its key-value
_EARLY = 2  # seconds; a lease's life is read, and a TTL is given, in whole ones
_LATE = 4
_FAR = 9e9  # v2 has no expiry past 2262


def judge_expiry(
    expires: float | None, lease: LeaseReading | None, now: float, *, copied: bool
) -> str | None:
    """Returns what is wrong with a v2 expiry, which is None where v2 lacks the key.

    `lease` is None once it has ended. A key that is still as `copied` may keep its expiry of then.
    """
    if lease is None:
        return f"outlives its lease by {expires - now:.0f} s" if expires and expires > now + _LATE else None
    early = min(lease.earliest_end, _FAR) - (expires or now)
    if early > _EARLY + (max(2, lease.granted / 100) if copied else 0):
        return f"expires {early:.0f} s early in v2" if expires else "is missing from v2"
    late = (expires or 0) - lease.latest_end
    return f"expires {late:.0f} s late in v2" if late > _LATE else None


class BackVerifier:
    def __init__(
        self,
        in_v2: Expectations,
        goes_back: Callable[[Any], bool],
        untouched: Callable[[int], bool],
        at_once: int,
    ) -> None:
        """`goes_back` tells a key-value that v2 must have from another client's.

        `untouched` says whether a key of that revision is still as the copy made it.
        """
        self.checked = 0  # keys, in the last call
        self.revision = 0  # at which that call began
        self._in_v2 = in_v2
        self._goes_back = goes_back
        self._untouched = untouched
        self._at_once = at_once
        self._recheck: set[bytes] | None = None  # None for all
        self._leased: dict[int, dict[bytes, tuple[float | None, bool]]] = {}  # the arguments of judge_expiry
        self._lease_of: dict[bytes, int] = {}

    def check(self, v3: V3, clock: ServerClock) -> list[Mismatch]:
        """Returns the mismatches. Concurrent v3 writes show as such too."""
        changed = self._in_v2.read_v2()
        recheck = self._recheck
        self._recheck = None
        revision = v3.revision()
        pairs = None
        if changed is not None and recheck is not None:
            with suppress(Compacted):
                written = {event.kv.key for event in v3.history(self.revision, revision)}
                keys = sorted(key for key in changed | recheck | written if FIRST <= key < PAST)
                pairs = zip(keys, map(self._in_v2.of, keys), v3.get_each(keys, 0, self._at_once), strict=True)
        found = self._compare(self._all_pairs(v3) if pairs is None else pairs, clock)
        # Every lease is read each time, since its renewal leaves no event.
        leases = [lease for lease, keys in self._leased.items() if keys]
        for lease, reading in zip(leases, read_leases(v3, leases, clock), strict=True):
            now = clock.now()
            for key, (expires, copied) in self._leased[lease].items():
                if problem := judge_expiry(expires, reading, now, copied=copied):
                    found.append(Mismatch(key, problem))
        self.revision = revision
        self._recheck = {mismatch.key for mismatch in found}
        return found

    def _all_pairs(self, v3: V3) -> Iterator[_Pair]:
        self._leased = {}
        self._lease_of = {}
        kvs = v3.scan(FIRST, PAST, 0, cuts=cuts_between(self._in_v2.sizes()))
        return self._in_v2.beside((kv.key, kv) for kv in kvs)

    def _compare(self, pairs: Iterable[_Pair], clock: ServerClock) -> list[Mismatch]:
        found = []
        self.checked = 0
        for key, node, kv in pairs:
            if lease := self._lease_of.pop(key, 0):
                del self._leased[lease][key]
            if kv is None or self._goes_back(kv):
                if kv is not None:
                    self.checked += 1
                if problem := self._judge(node, kv, clock.now()):
                    found.append(Mismatch(key, problem))
        return found

    def _judge(self, node: Expected | None, kv: Any | None, now: float) -> str | None:
        if node and node.expires and node.expires <= now:
            node = None
        if kv is None:
            ends_soon = node and node.expires and node.expires <= now + _LATE
            return "is in v2, but no longer in v3" if node and not ends_soon else None
        if node and (node.lost or node.digest != digest_of(kv.value)):
            return "has another value in v2"
        if node and bool(node.expires) != bool(kv.lease):
            return "has a lease, but is permanent in v2" if kv.lease else "is permanent, but expires in v2"
        if not kv.lease:
            return None if node else "is missing from v2"
        self._lease_of[kv.key] = kv.lease
        facts = (node.expires if node else None, self._untouched(kv.mod_revision))
        self._leased.setdefault(kv.lease, {})[kv.key] = facts
        return None
