"""The migration in a plan and in a result: its `--json` fields, and the words that show them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from etcdlift.base import some
from etcdlift.names import spelled_out
from etcdlift.operations.keyspace.policy import clamp
from etcdlift.operations.migration.cutover import MigrationOutage
from etcdlift.operations.migration.estimate import estimate
from etcdlift.operations.migration.revisions import Raising
from etcdlift.operations.migration.source import Source
from etcdlift.operations.migration.survey import PlannedMove
from etcdlift.operations.migration.wave import Wave
from etcdlift.operations.result import CheckedResult, ClientDowntime, ConfigChange, RunResult
from etcdlift.operations.verification.verifier import RuleCount
from etcdlift.report.outcome import Lines, Table
from etcdlift.spec.migration import Strategy

_LISTED = 50


@dataclass(frozen=True)
class KeyCounts:
    strategy: Strategy
    keys: int
    hidden_keys: int
    wave: int
    skipped: int
    left_on_v2: int
    empty_directories: list[str]


@dataclass(frozen=True)
class RuleLeases:
    """One TTL rule, and the keys that it covers. TTLs are in seconds."""

    prefix: str
    configured: float | None
    source: str
    clamped: int
    granted: int
    matched: int
    must_expire: int
    leased: int | None  # None in a plan


@dataclass(frozen=True)
class WaveClients:
    number: int
    clients: list[str]
    clients_left_on_v2: list[str]


@dataclass(frozen=True)
class Estimate:
    downtime_seconds: int
    total_seconds: int


class MigrationFields(CheckedResult):
    """What both a plan and a result say about the keys that move."""

    migration: KeyCounts | None = None
    leases: list[RuleLeases] | None = None

    def add_keys(self, source: Source, strategy: Strategy, keys: int, verb: str) -> None:
        """Reports how many keys move, and which do not."""
        mirror = source.mirror
        wave = source.migration
        tally = Counter({handling: count for handling, (count, _) in mirror.tally().items()})
        hidden = len([path for path in mirror.paths("move") if "/_" in path]) if source.record.hidden else 0
        empty = list(map(spelled_out, mirror.empty_directories()))
        left = tally["leave"]
        if wave.previous:  # the mirror also counts earlier waves' keys as left
            offered = wave.offered
            left = sum(1 for path in mirror.paths("leave") if path in offered)
        self.migration = KeyCounts(strategy, keys, hidden, wave.number, tally["skip"], left, empty)
        others = {
            "of those, hidden in v2": hidden,
            "skipped, with directories": tally["skip"],
            "left on v2, with directories": left,
            "empty directories, which have no v3 form": len(empty),
        }
        counts = [f"{verb}: {keys}", *(f"{what}: {count}" for what, count in others.items() if count)]
        self.parts.append(Lines(f"Keys ({strategy})", ["; ".join(counts)]))
        self._list_first("Empty directories", empty, len(empty))
        self._list_first("Skipped keys", map(spelled_out, mirror.paths("skip")), tally["skip"])

    def _list_first(self, title: str, paths: Iterable[str], count: int) -> None:
        more = [f"and {count - _LISTED} more"] if count > _LISTED else []
        if count:
            self.parts.append(Lines(title, [*islice(paths, _LISTED), *more], "detail", verbatim=True))

    def add_leases(
        self, source: Source, counts: Mapping[str, RuleCount], granted: Mapping[int, int], *, done: bool
    ) -> None:
        """Reports each TTL rule. `counts` is by rule prefix, with "" for the keys that no rule covers."""

        def keys(count: RuleCount) -> list[int]:
            return [count.matched, count.leased if done else count.expiring]

        self.leases = []
        rows: list[list[object]] = []
        for rule in source.policies.rules:
            prefix = rule.spec.prefix
            count = counts[prefix]
            clamped = clamp(rule.spec)
            ttl = granted.get(clamped, max(clamped, source.limits.shortest_lease))
            numbers = (count.matched, count.expiring, count.leased if done else None)
            self.leases.append(RuleLeases(prefix, rule.configured, rule.source, clamped, ttl, *numbers))
            configured = "absent" if rule.configured is None else f"{rule.configured:.10g} s"
            rows.append([prefix, configured, f"{ttl} s", *keys(count)])
        rows.append(["(no rule)", None, None, *keys(counts[""])])
        columns = ("Prefix", "Configured", "Granted", "Keys", "Leased" if done else "Expiring")
        self.parts.append(Table("Leases (a key with a v2 TTL keeps its remaining life)", columns, rows))
        if self.leases:
            self.parts.append(Lines("Where each TTL comes from", list(map(_origin, self.leases)), "detail"))


def _origin(rule: RuleLeases) -> str:
    line = f"{rule.prefix}: {rule.source}"
    if rule.configured not in (None, rule.clamped):
        line += f"; clamped to {rule.clamped} s"
    if rule.granted > rule.clamped:
        line += f"; raised to etcd's minimum, {rule.granted} s"
    return line


class MigrationPlan(MigrationFields):
    """What a plan says about the migration."""

    raise_revision: Raising | None = None
    wave: WaveClients | None = None
    estimate: Estimate | None = None
    client_changes: list[ConfigChange] | None = None

    def add_move(self, move: PlannedMove) -> None:
        source = move.source
        counts = defaultdict[str, RuleCount](RuleCount)
        for path, expiring in source.mirror.moving_paths():
            rule = source.policies.rule(path)
            counts[rule.spec.prefix if rule else ""].add(expiring=expiring)
        self.add_keys(source, move.strategy, source.keys, "to copy")
        self.add_leases(source, counts, granted={}, done=False)
        self._add_wave(move.wave)
        downtime, total = estimate(move.strategy, source.keys, move.size, source.cluster.spec.migration)
        if move.raising:
            self.raise_revision = move.raising
            total += move.raising.seconds
        self.estimate = Estimate(downtime, total)
        self.client_changes = [ConfigChange.of(edit) for edit in move.client_edits]
        self.parts += [change.words for change in self.client_changes]
        if advice := {application.profile.advice for application in move.wave.applications} - {""}:
            self.parts.append(Lines("For you to do", sorted(advice), "lead"))

    def _add_wave(self, wave: Wave) -> None:
        """Says whose clients stop, where that is not all of them."""
        stopping = sorted({client.name for client in wave.clients})
        waiting = sorted({client.name for application in wave.waiting for client in application.clients})
        self.wave = WaveClients(wave.migration.number, stopping, waiting)
        moving = [application for application in wave.applications if application.clients]
        lines = [f"{a.spec.name} moves, on {some([c.name for c in a.clients])}" for a in moving]
        lines += [f"{a.spec.name} stays on v2, on {some([c.name for c in a.clients])}" for a in wave.waiting]
        if wave.migration.previous:
            lines.append("the clients and v3 keys of earlier waves are not touched")
        if wave.migration.previous or waiting:
            self.parts.append(Lines(f"Wave {wave.migration.number}", lines))


def add_downtime(result: RunResult, change: MigrationOutage) -> str:
    """Reports how long the clients were down, if all were started on v3. Returns a note for the step."""
    if not change.restarted_at:
        return "some are left to you"
    began = change.stopped_at or change.started
    seconds = round(change.restarted_at - began, 2)
    result.downtime = ClientDowntime(
        began=began, ended=change.restarted_at, seconds=seconds, without_readiness=change.unasked
    )
    note = f"they were down for {seconds:.1f} s"
    if change.unasked:
        note += f", not counting the time to become ready on {some(change.unasked)}"
    return note
