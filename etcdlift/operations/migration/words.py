"""The migration in a plan and in a report."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from itertools import islice

from etcdlift.base import some
from etcdlift.names import spelled_out
from etcdlift.operations.drift.words import diff_of, edit_json
from etcdlift.operations.keyspace.policy import clamp
from etcdlift.operations.migration.cutover import MigrationDowntime
from etcdlift.operations.migration.estimate import estimate
from etcdlift.operations.migration.move import Move
from etcdlift.operations.migration.source import Source
from etcdlift.operations.migration.survey import PlannedMove
from etcdlift.operations.migration.wave import Wave
from etcdlift.operations.verification.verifier import RuleCount
from etcdlift.report.outcome import Lines, Outcome, Part, Table
from etcdlift.spec.migration import Strategy

_LISTED = 50


def planned(move: PlannedMove) -> Outcome:
    source, edits = move.source, move.client_edits
    counts: dict[str, RuleCount] = {}
    for path, expiring in source.mirror.moving_paths():
        rule = source.policies.rule(path)
        count = counts.setdefault(rule.spec.prefix if rule else "", RuleCount())
        count.matched += 1
        count.expiring += expiring
    downtime, total = estimate(move.strategy, source.keys, move.size, source.cluster.spec.migration)
    outcome = _keys(source, move.strategy, source.keys, "to copy")
    if move.raising:
        total += move.raising.seconds
        outcome.data["raise_revision"] = asdict(move.raising)
    outcome.absorb(_leases(source, counts, granted={}, done=False))
    outcome.absorb(_wave(move.wave))
    outcome.data["estimate"] = {"downtime_seconds": downtime, "total_seconds": total}
    outcome.data["client_changes"] = [edit_json(edit) for edit in edits]
    outcome.parts += map(diff_of, edits)
    if advice := {application.profile.advice for application in move.wave.applications} - {""}:
        outcome.parts.append(Lines("For you to do", sorted(advice), "lead"))
    return outcome


def _wave(wave: Wave) -> Outcome:
    """Says whose clients stop, where that is not all of them."""
    stopping = sorted({client.name for client in wave.clients})
    waiting = sorted({client.name for application in wave.waiting for client in application.clients})
    data = {"wave": {"number": wave.migration.number, "clients": stopping, "clients_left_on_v2": waiting}}
    if not (wave.migration.previous or waiting):
        return Outcome(data=data)
    lines = [
        f"{a.spec.name} moves, on {some([c.name for c in a.clients])}" for a in wave.applications if a.clients
    ]
    lines += [f"{a.spec.name} stays on v2, on {some([c.name for c in a.clients])}" for a in wave.waiting]
    if wave.migration.previous:
        lines.append("the clients and v3 keys of earlier waves are not touched")
    return Outcome(data=data, parts=[Lines(f"Wave {wave.migration.number}", lines)])


def finished(move: Move) -> Outcome:
    counts = move.verifier.counts()
    outcome = _keys(move.source, move.strategy, sum(count.matched for count in counts.values()), "copied")
    outcome.absorb(_leases(move.source, counts, move.granted, done=True))
    if readers := move.quiet.readers.tolerated:
        outcome.data["v2_readers"] = asdict(readers)
        outcome.parts.append(Lines("Still on v2", [readers.message, readers.advice]))
    return outcome


def downtime_outcome(change: MigrationDowntime) -> Outcome:
    """Returns how long the clients were down. It has no data unless all of them were started on v3."""
    if not change.restarted_at:
        return Outcome("some are left to you")
    began, ended = change.stopped_at or change.started, change.restarted_at
    period = {"from": began, "to": ended, "seconds": round(ended - began, 2)}
    summary = f"they were down for {period['seconds']:.1f} s"
    if change.unasked:
        summary += f", not counting the time to become ready on {some(change.unasked)}"
    return Outcome(summary, data={"downtime": period | {"without_readiness": change.unasked}})


def _keys(source: Source, strategy: Strategy, keys: int, verb: str) -> Outcome:
    mirror = source.mirror
    tally = Counter({fate: count for fate, (count, _) in mirror.tally().items()})
    hidden = sum("/_" in path for path in mirror.paths("move")) if source.record.hidden else 0
    empty = list(map(spelled_out, mirror.empty_directories()))
    wave, left = source.migration, tally["leave"]
    if wave.previous:  # the mirror leaves out earlier waves' keys in the same way
        offered = wave.offered
        left = sum(path in offered for path in mirror.paths("leave"))
    others = {
        "of those, hidden in v2": hidden,
        "skipped, with directories": tally["skip"],
        "left on v2, with directories": left,
        "empty directories, which have no v3 form": len(empty),
    }
    counts = [f"{verb}: {keys}", *(f"{what}: {count}" for what, count in others.items() if count)]
    parts: list[Part] = [Lines(f"Keys ({strategy})", ["; ".join(counts)])]
    if empty:
        parts.append(_first_of("Empty directories", empty, len(empty)))
    if tally["skip"]:
        parts.append(_first_of("Skipped keys", map(spelled_out, mirror.paths("skip")), tally["skip"]))
    fields: dict[str, object] = {
        "strategy": strategy,
        "keys": keys,
        "hidden_keys": hidden,
        "wave": wave.number,
    }
    fields |= {"skipped": tally["skip"], "left_on_v2": left, "empty_directories": empty}
    return Outcome(data={"migration": fields}, parts=parts)


def _first_of(title: str, paths: Iterable[str], count: int) -> Lines:
    more = [f"and {count - _LISTED} more"] if count > _LISTED else []
    return Lines(title, [*islice(paths, _LISTED), *more], "detail", verbatim=True)


def _leases(
    source: Source, counts: Mapping[str, RuleCount], granted: Mapping[int, int], *, done: bool
) -> Outcome:
    def numbers(prefix: str) -> dict[str, int | None]:
        count = counts.get(prefix, RuleCount())
        return {
            "matched": count.matched,
            "must_expire": count.expiring,
            "leased": count.leased if done else None,
        }

    def keys(prefix: str) -> list[int]:
        count = counts.get(prefix, RuleCount())
        return [count.matched, count.leased if done else count.expiring]

    rules, rows, origins = [], list[list[object]](), []
    for rule in source.policies.rules:
        prefix, clamped = rule.spec.prefix, clamp(rule.spec)
        ttl = granted.get(clamped, max(clamped, source.limits.shortest_lease))
        origin = {"prefix": prefix, "configured": rule.configured, "source": rule.source}
        rules.append({**origin, "clamped": clamped, "granted": ttl, **numbers(prefix)})
        configured = "absent" if rule.configured is None else f"{rule.configured:.10g} s"
        rows.append([prefix, configured, f"{ttl} s", *keys(prefix)])
        limited = f"; clamped to {clamped} s" if rule.configured not in (None, clamped) else ""
        raised = f"; raised to etcd's minimum, {ttl} s" if ttl > clamped else ""
        origins.append(f"{prefix}: {rule.source}{limited}{raised}")
    rows.append(["(no rule)", None, None, *keys("")])
    columns = ("Prefix", "Configured", "Granted", "Keys", "Leased" if done else "Expiring")
    parts: list[Part] = [Table("Leases (a key with a v2 TTL keeps its remaining life)", columns, rows)]
    parts += [Lines("Where each TTL comes from", origins, "detail")] if origins else []
    return Outcome(data={"leases": rules}, parts=parts)
