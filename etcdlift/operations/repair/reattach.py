"""The `reattach-ttls` command: leases the keys that should expire and do not, as after `etcdctl migrate`."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, field, fields
from datetime import datetime
from typing import Any, NamedTuple

from etcdlift.base import Refused, Transient, counted, some, to_text
from etcdlift.cluster import Cluster, pick, serves_v2
from etcdlift.cluster.client import Rule
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.state.policy import Policy
from etcdlift.etcd.v3 import V3
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.leases import LeaseBook, generation_of, lease_for
from etcdlift.operations.keyspace.mirror import Mirror, Row
from etcdlift.operations.keyspace.own_leases import Reading, record_writes
from etcdlift.operations.keyspace.policy import clamp, read_policies
from etcdlift.operations.keyspace.reconcile import Pair, Write, read_pairs
from etcdlift.operations.keyspace.v3_writer import V3Writer
from etcdlift.operations.operation import Approved, ChangingOperation
from etcdlift.operations.result import RunResult
from etcdlift.report.outcome import Lines, Outcome, Part, Table
from etcdlift.run.run import Change

_ROUNDS = 8
_TOKEN_KINDS = ("OAuthAccessToken", "OAuthAuthorizeToken")


class ReattachTtls(Change):
    KIND = "reattach-ttls"
    WORDS = "the new leases for keys without one"
    can_be_undone = False


class Life(NamedTuple):
    """How long a key should live: until its v2 expiry or a token's own, or else for a rule's TTL."""

    expires: float | None = None
    rule_ttl: int | None = None
    by_token: bool = False


UNKNOWN = Life()  # it may be permanent, so it gets no lease


def life_of(
    row: Row | None, kv: Any, rule: Rule | None, *, maybe_lost: bool, v2_is_known: bool = True
) -> Life | None:
    """Returns None if the key needs no new lease. `maybe_lost`: another tool may have dropped its TTL."""
    if kv.lease:
        return None
    if row and row.expires is not None and row.value == kv.value:
        return Life(expires=row.expires)
    if rule and rule.spec.must_expire:
        return Life(rule_ttl=clamp(rule.spec))
    if not (rule and row is None and maybe_lost):
        return None
    if (expires := token_expiry(kv.value)) is not None:
        return None if expires == math.inf else Life(expires=expires, by_token=True)
    # A key that v2 has lost since has expired there. Protobuf was never in v2.
    if v2_is_known and not kv.value.startswith(b"k8s\0"):
        return Life(rule_ttl=clamp(rule.spec))
    return UNKNOWN


def token_expiry(value: bytes) -> float | None:
    """Returns an OpenShift OAuth token's expiry, infinite for a permanent one. None if it is no such JSON.

    A token whose dates cannot be read counts as permanent.
    """
    try:
        token = json.loads(value)
    except (ValueError, RecursionError):
        return None
    if not isinstance(token, dict) or token.get("kind") not in _TOKEN_KINDS:
        return None
    try:
        life = float(token["expiresIn"])
        created = datetime.fromisoformat(token["metadata"]["creationTimestamp"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return math.inf
    return created.timestamp() + life if life > 0 and created.tzinfo else math.inf


@dataclass
class RuleLeases:
    """The keys that one TTL rule covers, or with no prefix those that none covers. TTLs are in seconds."""

    prefix: str | None = None
    configured: float | None = None
    source: str | None = None
    clamped: int | None = None
    granted: int | None = None
    matched: int = 0
    had_lease: int = 0
    by_v2: int = 0  # keys that get the life that they have left in v2
    by_rule: int = 0


@dataclass
class LeaseCounts:
    rules: dict[str, RuleLeases] = field(default_factory=dict)  # by prefix, with "" for no rule
    gone_from_v2: list[bytes] = field(default_factory=list)  # migrated, and under no rule
    dropped: list[bytes] = field(default_factory=list)  # hidden in v2, and absent from v3
    unknown_life: list[bytes] = field(default_factory=list)  # under a rule, but perhaps permanent

    @property
    def due(self) -> int:
        return sum(rule.by_v2 + rule.by_rule for rule in self.rules.values())


class Repair:
    """Counts the keys that lack a lease as it is made. Only `attach` changes anything."""

    def __init__(self, cluster: Cluster) -> None:
        migration = cluster.journal.migration
        if migration and not migration.cut_over_at:
            advice = "finish it with `etcdlift upgrade`, or undo it with `etcdlift rollback`"
            raise Refused("a migration has begun, and is not cut over", advice=advice)
        self.leased = 0
        self._cluster = cluster
        self._policies = read_policies(cluster)
        self._by_other_tool = migration is None or migration.waves[0].strategy == "other tool"
        self._limits = cluster.limits
        self._mirror = Mirror(ChangeRecord(cluster.members), self._policies, cluster.tick)
        self.v2_served = all(map(serves_v2, cluster.members))
        self._last_v2_index: int | None = None  # a key created past this revision was never in v2
        if self.v2_served:
            self._mirror.refresh()
            if "move" in self._mirror.tally():
                self._last_v2_index = cluster.members[0].api.v2.index()
        self.counts = self._count()

    def attach(self) -> None:
        """Puts each key again with its lease. One that a client writes meanwhile is looked at anew."""
        leader = pick(self._cluster.members, leader=True)
        v3 = leader.api.v3
        clock = ServerClock(leader.host)
        book = LeaseBook()
        writer = V3Writer(v3, clock, book, self._limits, after_chunk=book.retire_aged)
        Reading(self._cluster).begin_writing()
        journal = self._cluster.journal
        pairs = read_pairs(self._mirror, v3)
        for attempt in range(_ROUNDS):
            again: set[bytes] = set()
            writes = self._writes(pairs, v3, clock, generation_of(v3.status()), book)
            for batch, revision in writer.write(writes, 1 if attempt else self._limits.txn_ops):
                if revision:
                    self.leased += len(batch)
                    record_writes(journal, [(0, revision)])
                else:
                    again.update(write.key for write in batch)
                self._cluster.observer.progress(min(self.leased, self.counts.due), self.counts.due)
                self._cluster.tick()
            if not again:
                journal.leases.writing_after = None
                return
            pairs = read_pairs(self._mirror, v3, again, self._limits.txn_ops)
        raise Transient(f"these keys keep being written without a lease: {some(sorted(again))}")

    def _rule_and_life(self, row: Row | None, kv: Any) -> tuple[Rule | None, Life | None]:
        rule = self._policies.rule(row.path if row else to_text(kv.key))
        never_in_v2 = self._last_v2_index is not None and kv.create_revision > self._last_v2_index
        maybe_lost = self._by_other_tool and not never_in_v2
        v2_is_known = self._last_v2_index is not None
        return rule, life_of(row, kv, rule, maybe_lost=maybe_lost, v2_is_known=v2_is_known)

    def _writes(
        self, pairs: Iterable[Pair], v3: V3, clock: ServerClock, generation: int, book: LeaseBook
    ) -> Iterator[Write]:
        for row, kv in pairs:
            if kv is None or not (life := self._rule_and_life(row, kv)[1]) or life == UNKNOWN:
                continue
            now = clock.now()
            if life.expires:
                lease = lease_for(max(life.expires, now), now, generation)
            else:
                lease = book.by_rule(v3, life.rule_ttl or 1, now, generation)
            yield Write(kv.key, kv.value, book.place(lease), kv.mod_revision)

    def _count(self) -> LeaseCounts:
        counts = LeaseCounts()
        for known in self._policies.rules:
            ttl = clamp(known.spec)
            granted = max(ttl, self._limits.shortest_lease)
            prefix = known.spec.prefix
            counts.rules[prefix] = RuleLeases(prefix, known.configured, known.source, ttl, granted)
        counts.rules[""] = RuleLeases()
        only_in_v3 = []
        migrated_to = 0
        for row, kv in read_pairs(self._mirror, pick(self._cluster.members, leader=False).api.v3):
            self._cluster.tick()
            if kv is None:
                if row and self._by_other_tool and "/_" in row.path:
                    counts.dropped.append(row.key)
                continue
            rule, life = self._rule_and_life(row, kv)
            own = counts.rules[rule.spec.prefix if rule else ""]
            own.matched += 1
            if kv.lease:
                own.had_lease += 1
            elif life == UNKNOWN:
                counts.unknown_life.append(kv.key)
            elif life and life.expires and not life.by_token:
                own.by_v2 += 1
            elif life:
                own.by_rule += 1
            elif not row and kv.mod_revision <= (self._last_v2_index or 0):
                only_in_v3.append((kv.mod_revision, kv.key))
            if row and kv.create_revision == row.created:
                migrated_to = max(migrated_to, row.modified)
        # `etcdctl migrate` keeps v2's indexes, so no v3 client can have written at or below one of them.
        if self._by_other_tool:
            counts.gone_from_v2 = [key for revision, key in only_in_v3 if revision <= migrated_to]
        return counts


class ReattachResult(RunResult):
    leases: list[RuleLeases] | None = None
    leased: int | None = None
    gone_from_v2: list[str] | None = None
    dropped: list[str] | None = None
    unknown_life: list[str] | None = None

    def add_repair(self, repair: Repair) -> None:
        counts = repair.counts
        self.leases = list(counts.rules.values())
        self.leased = repair.leased
        self.gone_from_v2 = _first_keys(counts.gone_from_v2)
        self.dropped = _first_keys(counts.dropped)
        self.unknown_life = _first_keys(counts.unknown_life)
        self.parts += _parts(repair)


@dataclass(frozen=True)
class ReattachTtlsOperation(ChangingOperation[ReattachResult]):
    """Leases the keys that should expire on a cluster that another tool migrated. Clients keep running."""

    NAME = "reattach-ttls"
    POLICY = Policy(relies_on_backup=True)

    approved: Approved = False


def plan_words(repair: Repair) -> Outcome:
    summary = "Nothing to do: no key lacks a lease."
    if repair.counts.due:
        summary = f"Lease {counted(repair.counts.due, 'key')}, which will then expire."
    return Outcome(summary, parts=_parts(repair))


def _parts(repair: Repair) -> list[Part]:
    counts = repair.counts
    columns = [field.name.replace("_", " ").capitalize() for field in fields(RuleLeases)]
    rows = [[rule.prefix or "(no rule)", *astuple(rule)[1:]] for rule in counts.rules.values()]
    parts: list[Part] = [Table("Leases (TTLs in seconds)", columns, rows)]
    listed = {
        "gone from v2, and permanent in v3 unless you add a rule": counts.gone_from_v2,
        "hidden keys that v2 has and v3 lacks": counts.dropped,
        "left without a lease, since they may be meant to last": counts.unknown_life,
    }
    notes = [f"{what}: {some(keys)}" for what, keys in listed.items() if keys]
    if not repair.v2_served:
        notes.insert(0, "the v2 API is off, so no remaining life is known and only rules apply")
    if notes:
        parts.append(Lines("Notes", notes))
    return parts


def _first_keys(keys: list[bytes]) -> list[str]:
    return [key.decode(errors="backslashreplace") for key in keys[:100]]
