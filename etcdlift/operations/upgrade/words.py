"""Words an upgrade's plan and its result."""

from collections.abc import Sequence
from typing import Any

from etcdlift.base import Release, counted, some
from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.etcd import gates
from etcdlift.operations.drift.words import diff_of, drift_actions, drift_diffs, edit_json
from etcdlift.operations.keyspace.stray_writes import ADVICE
from etcdlift.operations.migration import words as migration
from etcdlift.operations.migration.cutover import CutOver
from etcdlift.operations.repair.purge import PurgeV2
from etcdlift.operations.rollback.keep_writes_words import way_back
from etcdlift.operations.upgrade.plan import Plan
from etcdlift.operations.upgrade.purge_on_the_way import PlannedPurge
from etcdlift.operations.upgrade.stops import what_stops
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd
from etcdlift.operations.versions.planner import Hop
from etcdlift.operations.versions.preview import HopPreview
from etcdlift.report.outcome import Lines, Outcome, Part, Table
from etcdlift.run.run import Change, Run

_BEHIND: dict[type[Change], str] = {
    CutOver: "cut its clients over to v3",
    UpgradeEtcd: "begun to upgrade etcd",
    PurgeV2: "begun to purge v2",
}


def plan_outcome(plan: Plan) -> Outcome:
    outcome, actions, points = findings_outcome(plan.findings), _actions(plan), _points_of_no_return(plan)
    if outcome.ok:
        if plan.migration.move:
            outcome.absorb(migration.planned(plan.migration.move))
        elif plan.migration.reason:
            outcome.parts.append(Lines("Migration", [f"nothing to do: {plan.migration.reason}"]))
        outcome.absorb(drift_diffs(plan.drift))
        outcome.absorb(_hops_outcome(plan.previews))
        outcome.summary = "Nothing to do."
        if actions:
            steps = dict(enumerate(["Back up", *actions], 1))
            ahead = [f"After step {n}, {points[step]}." for n, step in steps.items() if step in points]
            listed = Lines("Steps", [f"{n}. {step}" for n, step in steps.items()], "lead")
            stops = what_stops(plan, outcome.data.get("estimate", {}))
            outcome.parts[:0] = [*stops.parts, _no_return(plan, ahead, outcome), listed]
            outcome.data |= stops.data
            outcome.summary, outcome.stakes = f"The plan has {counted(len(steps), 'step')}.", stops.stakes
    outcome.data["actions"] = actions
    outcome.data["points_of_no_return"] = [{"action": a, "after": points[a]} for a in actions if a in points]
    return outcome


def _actions(plan: Plan) -> list[str]:
    actions = []
    if move := plan.migration.move:
        stops = "the clients and, briefly, all members" if move.strategy == "rebuild" else "the clients"
        how: str = move.strategy
        if move.wave.migration.previous:
            how, stops = f"wave {move.wave.migration.number}, {how}", "this wave's clients"
        if move.raising and move.raising.by == "jump":
            actions.append("Raise the v3 revision above the v2 index, restarting one member at a time")
        elif move.raising and move.raising.gap:
            actions.append(f"Raise the v3 revision above the v2 index, by about {move.raising.gap:,} writes")
        actions.append(f"Move {counted(move.source.keys, 'key')} to v3 ({how}), stopping {stops}")
    actions += drift_actions(plan.drift)
    actions += map(_hop_action, plan.hops_with_v2)
    actions += [_purge_action(plan.purge)] if plan.purge else []
    return [*actions, *map(_hop_action, plan.hops_without_v2)]


def _hop_action(hop: Hop) -> str:
    return f"Upgrade etcd {hop}, one member at a time"


def _purge_action(purge: PlannedPurge) -> str:
    if purge.only_fences:
        return "Back up, and take the fences out of v2, since etcd 3.6 does not start on them"
    users = ", with v2's users and roles" if purge.users else ""
    return f"Pass the gates of purge-v2, back up, and delete the migrated data from v2{users}"


def _points_of_no_return(plan: Plan) -> dict[str, str]:
    """Returns, by action, what can no longer be done after it."""
    points = {
        _hop_action(hop): f"{gates.name_of(hop.source.series)} no longer starts on this data"
        for hop in plan.hops
        if hop.raises_cluster_version
    }
    if plan.purge:
        points[_purge_action(plan.purge)] = "`etcdlift rollback` undoes nothing without --keep-writes"
    return points


def _no_return(plan: Plan, ahead: list[str], outcome: Outcome) -> Lines:
    """Words the points behind and `ahead`. Adds to `outcome` whether a way back to v2 loses no write."""
    lines = []
    if behind := [words for kind, words in _BEHIND.items() if plan.resumes and plan.resumes.all_of(kind)]:
        lines += [
            f"This run has already {' and '.join(behind)}.",
            "`etcdlift rollback` says what going back would cost, before it changes anything.",
        ]
    elif plan.resumes and plan.resumes.target.get("purge_v2") and not plan.purge:
        lines.append("v2 is purged, so `etcdlift rollback` goes back only as far as the purge.")
    if plan.migration.move:
        outcome.data["can_keep_writes"], words = way_back(plan.migration.move)
        lines += words
    lines = [*lines, *ahead] or ["There is none: `etcdlift rollback` undoes all."]
    return Lines("The point of no return", lines, "lead")


def add_conclusion(outcome: Outcome, run: Run, releases: list[str], strays: set[str]) -> None:
    """Sums up what the steps have put into `outcome`."""
    outcome.data |= {"changed": run.recorded, "release": max(releases, key=Release.parse)}
    running = " and ".join(sorted(set(releases), key=Release.parse))
    facts = [f"etcd {running} is healthy on {counted(len(releases), 'member')}"]
    if "migration" in outcome.data:
        facts.insert(0, f"{counted(outcome.data['migration']['keys'], 'key')} copied to v3 and verified")
    if "purge" in outcome.data:
        facts.insert(-1, "v2 is purged")
    if "downtime" in outcome.data:
        facts.append(f"the clients' downtime was {outcome.data['downtime']['seconds']:.1f} s")
    if run.recorded:
        outcome.summary = f"Done: {'; '.join(facts)}."
    else:
        outcome.summary = "Nothing to do." if strays else "Nothing to do: the cluster is as it should be."
    if strays:
        outcome.summary += f" But a client has written to v2 since, and v3 lacks that: {some(strays)}."
        outcome.parts.append(Lines("Next", [f"`etcdlift verify` lists the keys; {ADVICE}"], "lead"))
        outcome.ok = False
        outcome.failure_status = 1
    elif run.recorded:
        outcome.parts.append(Lines("Next", ["Try your applications, and run `etcdlift verify`."], "lead"))


def _hops_outcome(previews: Sequence[HopPreview]) -> Outcome:
    parts: list[Part] = []
    if rows := [_hop_row(preview.hop) for preview in previews]:
        parts.append(Table("Version hops", ("Hop", "Members", "v2", "Why"), rows, "detail"))
        parts.append(Lines("The way back from each hop", [_way_back(p.hop) for p in previews], "detail"))
    for preview in previews:
        parts += [Lines(f"Hop {preview.hop}", preview.hop.warnings)] if preview.hop.warnings else []
        parts += map(diff_of, preview.edits)
    return Outcome(data={"hops": [_hop_json(preview) for preview in previews]}, parts=parts)


def _hop_row(hop: Hop) -> tuple[str, ...]:
    otherwise = "gone" if hop.release >= gates.V2_GONE else "as configured"
    return str(hop), ", ".join(hop.hosts), "on" if hop.keep_v2 else otherwise, hop.reason


def _way_back(hop: Hop) -> str:
    if not hop.raises_cluster_version:
        return f"{hop.source} can be put back at any time."
    return (
        f"Once the last member runs {hop.release}, {gates.name_of(hop.source.series)} binaries no longer "
        f"start. The way back is then to {gates.way_back(hop.release.series)}."
    )


def _hop_json(preview: HopPreview) -> dict[str, Any]:
    hop = preview.hop
    return {
        "from": str(hop.source),
        "to": str(hop.release),
        "hosts": list(hop.hosts),
        "reason": hop.reason,
        "raises_cluster_version": hop.raises_cluster_version,
        "warnings": list(hop.warnings),
        "edits": [edit_json(edit) for edit in preview.edits],
    }
