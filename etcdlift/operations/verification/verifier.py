"""Compares every key, value and lease on each member with v2: all at first, then whatever changed."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from etcdlift.base import each, printable, to_bytes, to_text
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.digest import RunningDigest
from etcdlift.cluster.state.journal import Migration, StoreDigest
from etcdlift.etcd.limits import Limits
from etcdlift.etcd.side_by_side import SideBySide, hash_alike
from etcdlift.etcd.v3 import FIRST, PAST, V3, Compacted, cuts_between
from etcdlift.names import REPLACEMENT, as_in_json, covers, is_utf8
from etcdlift.operations.keyspace.pacing import in_batches
from etcdlift.operations.verification import expected
from etcdlift.operations.verification.expected import Expectations, Expected, LeaseReading, Moment
from etcdlift.spec.migration import TtlRule

_Row = tuple[bytes, Expected | None, list[Any] | None]  # a key, what is expected, each member's key-value


class Mismatch(NamedTuple):
    key: bytes
    problem: str
    host: str | None = None  # where the members differ
    path: str = ""
    modified: int = 0  # its v2 index
    revision: int = 0  # its v3 revision; 0 where v3 lacks it

    def to_json(self) -> dict[str, str | None]:
        return {"key": self.key.decode(errors="backslashreplace"), "problem": self.problem, "host": self.host}

    def __str__(self) -> str:
        return f"{printable(self.key)} {self.problem}" + (f" on {self.host}" if self.host else "")


@dataclass
class RuleCount:
    """The keys that one TTL rule covers."""

    matched: int = 0
    expiring: int = 0
    leased: int = 0

    def add(self, *, expiring: bool, leased: bool = False) -> None:
        """Counts one more key."""
        self.matched += 1
        if expiring:
            self.expiring += 1
        if leased:
            self.leased += 1


class Verifier:
    def __init__(
        self,
        wanted: Expectations,
        rules: Sequence[TtlRule],
        limits: Limits,
        migration: Migration,
        tick: Callable[[], None],
    ) -> None:
        self.checked = 0  # keys, in the last call
        self._expected = wanted
        self._limits = limits
        self._migration = migration
        self._tick = tick
        self._rules = sorted(
            rules, key=lambda rule: (-rule.prefix.rstrip("/").count("/"), "*" in rule.prefix)
        )
        self._stems = tuple(rule.prefix.partition("*")[0] for rule in rules)
        self.foreign: set[str] = set()  # top-level paths with other v3 clients' keys
        self._offered = migration.offered  # all else is an earlier wave's
        self._revision = 0
        self._running = RunningDigest()
        self._recheck: set[bytes] | None = None  # to look at again; None for all
        self._leased: set[bytes] = set()

    @property
    def digest(self) -> StoreDigest:
        return self._running.digest(self._revision)

    def read_ahead(self) -> None:
        """Reads v2 before the first check, which then has only to catch up."""
        self._expected.read_v2()

    def check(self, stores: Mapping[str, V3], clock: ServerClock, at_revision: int = 0) -> list[Mismatch]:
        """Returns the mismatches, by default at the latest revision. Concurrent v2 writes show as such too.

        Raises Compacted only for `at_revision`. Otherwise it reads on at a later revision. The digest then
        names the revision at which it began, where no digest can be checked any more.
        The keys are read from only one store if etcd's hashes show the others to be equal.
        """
        in_v2 = self._expected.read_v2()
        keys = None if in_v2 is None or self._recheck is None else in_v2 | self._recheck
        self._recheck = None
        hosts = list(stores)
        first = stores[hosts[0]]
        revision = at_revision or first.revision()
        reading = SideBySide(list(stores.values()), revision, follow=not at_revision)
        found = None
        if keys is not None:
            with suppress(Compacted):
                keys |= {event.kv.key for event in first.history(self._revision, revision)}
                found = self._compare(self._rows_of(reading.stores, revision, keys), hosts, reading, clock)
        if found is None:
            if len(hosts) > 1 and hash_alike(reading.stores, revision):
                hosts = hosts[:1]
                reading.stores = [first]
            found = self._compare(self._all_rows(reading), hosts, reading, clock)
        self._revision = revision
        if reading.revision == revision:
            self._recheck = {mismatch.key for mismatch in found}
        return without_respelled(found, self._migration.v2_index) if self._migration.cut_over_at else found

    def counts(self) -> dict[str, RuleCount]:
        """Returns counts by rule prefix, with "" for the keys that no rule covers."""
        counts = {prefix: RuleCount() for prefix in ("", *(rule.prefix for rule in self._rules))}
        for want in self._expected.in_order():
            rule = self._rule(want.path)
            expiring = bool(want.expires or (rule and rule.must_expire))
            counts[rule.prefix if rule else ""].add(expiring=expiring, leased=want.key in self._leased)
        return counts

    def _all_rows(self, reading: SideBySide) -> Iterator[_Row]:
        self._running = RunningDigest()
        self._leased = set()
        return self._expected.beside(reading.rows(FIRST, PAST, cuts_between(self._expected.sizes())))

    def _rows_of(self, stores: Sequence[V3], revision: int, keys: set[bytes]) -> Iterable[_Row]:
        most = self._limits.txn_ops
        self._leased -= keys
        sources = [(stores[0], self._revision), *((v3, revision) for v3 in stores)]

        def read(some: list[bytes]) -> list[list[Any]]:
            return each(lambda source: list(source[0].get_each(some, source[1], most)), sources)

        for batch in in_batches(sorted(key for key in keys if FIRST <= key < PAST), 8 * most):
            before, *readings = read(batch)
            for old in before:
                self._running.add(old, -1)
            for key, *kvs in zip(batch, *readings, strict=True):
                yield key, self._expected.of(key), kvs

    def _compare(
        self, rows: Iterable[_Row], hosts: Sequence[str], reading: SideBySide, clock: ServerClock
    ) -> list[Mismatch]:
        found: list[Mismatch] = []
        on_lease: dict[int, list[tuple[bytes, float | None, int | None, int]]] = defaultdict(list)
        v3 = reading.stores[0]
        read_at = reading.revision
        moment = self._moment(v3, clock)
        self.checked = 0
        for key, want, kvs in rows:
            kv, *others = kvs or [None] * len(hosts)
            if reading.revision != read_at:  # more keys may have expired by this one
                moment = self._moment(v3, clock)
                read_at = reading.revision
            self._running.add(kv)
            if want:
                self.checked += 1
            if self.checked % 1000 == 0:
                self._tick()
            for host, other in zip(hosts[1:], others, strict=True):
                if other != kv:
                    found.append(Mismatch(key, f"is not the same as on {hosts[0]}", host))
            if want is None and not (kv is not None and self._copied(kv.mod_revision)):
                if kv is not None and to_text(key) in self._offered:  # another v3 client's
                    self.foreign.add("/" + to_text(key).split("/")[1])
                continue
            rule_ttl = self._rule_ttl(want.path) if want else None
            if want:
                problem = expected.judge_key(self._with_copied_bytes(want, kv), kv, rule_ttl, moment)
            else:
                problem = None if kv.lease else "is not in v2"
            if problem:
                found.append(_mismatch(key, problem, want, kv.mod_revision if kv else 0))
            elif kv is None:
                self._leased.add(key)  # its time ran out
            elif kv.lease:
                on_lease[kv.lease].append((key, want.expires if want else None, rule_ttl, kv.mod_revision))
        readings = dict(zip(on_lease, read_leases(v3, list(on_lease), clock), strict=True))
        moment = self._moment(v3, clock)
        for lease, keys in on_lease.items():
            # It was verified before the cut-over, and a client may have revoked it since.
            may_be_revoked = readings[lease] is None and self._migration.cut_over_at
            for key, expires, rule_ttl, revision in keys:
                if may_be_revoked and not self._expected.is_in_expiring_folder(key):
                    continue
                if problem := expected.judge_lease(expires, rule_ttl, readings[lease], moment):
                    found.append(_mismatch(key, problem, self._expected.of(key), revision))
                else:
                    self._leased.add(key)
        return found

    def _with_copied_bytes(self, want: Expected, kv: Any | None) -> Expected:
        """Expects v3's value if, since the cut-over, v2 shows U+FFFD for bytes that were verified."""
        if kv is None or not self._migration.cut_over_at or want.modified > self._migration.v2_index:
            return want
        value = to_text(kv.value)
        if is_utf8(value) or expected.digest_of(to_bytes(as_in_json(value))) != want.digest:
            return want
        return want._replace(digest=expected.digest_of(kv.value), lost=False)

    def _moment(self, v3: V3, clock: ServerClock) -> Moment:
        restarted = v3.status().term != self._migration.term
        now = clock.now() + clock.error
        return Moment(now, self._migration.copied_at, self._limits.shortest_lease, restarted)

    def _copied(self, revision: int) -> bool:
        return any(low <= revision <= high for low, high in self._migration.revisions)

    def _rule(self, path: str) -> TtlRule | None:
        if not path.startswith(self._stems):
            return None
        return next((rule for rule in self._rules if covers(rule.prefix, path)), None)

    def _rule_ttl(self, path: str) -> int | None:
        rule = self._rule(path)
        if not (rule and rule.must_expire):
            return None
        return math.ceil(median([rule.floor, rule.ttl, rule.ceiling or max(rule.ttl, rule.floor)]))


def _mismatch(key: bytes, problem: str, want: Expected | None, revision: int) -> Mismatch:
    path = want.path if want else to_text(key)
    return Mismatch(key, problem, None, path, want.modified if want else 0, revision)


def without_respelled(found: list[Mismatch], copied_to: int) -> list[Mismatch]:
    """Leaves out each name that is only in v3 and is not UTF-8, and the v2 name that has U+FFFD in its place.

    For after the cut-over, when a restart of etcd or the purging of its log may have cost v2 the bytes.
    """
    raw = {m.path for m in found if m.revision and not m.modified and not is_utf8(m.path)}
    respelled = {part for path in raw for part in expected.lineage(as_in_json(path)) if REPLACEMENT in part}
    return [m for m in found if not (m.path in raw or (m.path in respelled and m.modified <= copied_to))]


def read_leases(v3: V3, leases: list[int], clock: ServerClock) -> Iterator[LeaseReading | None]:
    """Yields when each lease ends, or None if it has ended."""
    for batch in in_batches(leases, 32):
        before = clock.now()
        replies = list(v3.leases_left(batch))
        after = clock.now() + clock.error
        for reply in replies:
            yield LeaseReading(reply.grantedTTL, before + reply.TTL, after + reply.TTL + 1) if reply else None
