"""A rollout's plan: each cluster's own, and the stages in which they are carried out."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from etcdlift.base import LiftError, Refused, attempt_each, counted, each, keep_trying
from etcdlift.cluster import Cluster, Member
from etcdlift.cluster.quorum import ELECTION_WAIT
from etcdlift.operations.fleet.naming import Named, Unread
from etcdlift.operations.health.operation import HealthOperation
from etcdlift.operations.upgrade.plan import check_unattended, make_plan
from etcdlift.operations.upgrade.plan_result import PlanResult
from etcdlift.operations.upgrade.reviewed import Reviewed, Target
from etcdlift.report.outcome import Diff, Lines, Outcome, Part, Table
from etcdlift.report.page import write_private
from etcdlift.run.hook_commands import hook_parts
from etcdlift.run.resume import interrupted_changes
from etcdlift.spec.base import format_duration

T = TypeVar("T")
AT_ONCE = 4  # clusters; each plan reads all of v2
_COLUMNS = ("Cluster", "Stage", "etcd", "Keys to move", "Downtime", "Takes")


@dataclass(frozen=True, eq=False)
class Planned:
    named: Named
    reviewed: Reviewed
    shown: PlanResult
    is_due: bool  # it has work, or a run to finish
    marks: set[str]  # what it has in common with another file for the same cluster

    @property
    def name(self) -> str:
        return self.named.title

    def keep(self) -> Path:
        """Stores the approved plan beside the cluster's reports, and returns its file."""
        path = _file_of(self.named, self.reviewed.id)
        try:
            with suppress(FileExistsError):
                write_private(path, self.reviewed.text)
        except OSError as error:
            advice = "make that folder writable and free some space there, or set another `state_dir`"
            raise Refused(f"could not write {path}: {error.strerror}", advice=advice) from None
        return path


def plan_all(clusters: Sequence[Named | Unread], target: Target) -> list[Planned]:
    """Raises Refused, with every cause, unless each cluster passes its preflight and is named once."""
    _refuse_if([one.error.headline for one in clusters if isinstance(one, Unread)], "cannot be read")
    named = [one for one in clusters if isinstance(one, Named)]
    found = attempt_each(lambda one: _plan(one, target), named, AT_ONCE)
    planned = [one for one in found if isinstance(one, Planned)]
    _require_distinct(planned)
    failed = [(one, error) for one, error in zip(named, found, strict=True) if isinstance(error, LiftError)]
    _refuse_if([f"{one.title}: {_cause(error)}" for one, error in failed], "cannot be upgraded")
    return planned


def _cause(error: LiftError) -> str:
    return error.headline if "findings" in error.details else f"{error.headline} ({error.advice})"


def _refuse_if(causes: Sequence[str], what: str) -> None:
    if causes:
        advice = "mend each cause, or leave those clusters out, and run this again"
        headline = "\n".join([f"{counted(len(causes), 'cluster')} {what}:", *causes])
        raise Refused(headline, state="nothing was changed", advice=advice)


def _require_distinct(planned: Sequence[Planned]) -> None:
    first: dict[str, Planned] = {}
    for one in planned:
        for mark in one.marks:
            if first.setdefault(mark, one) is not one:
                what = f"{first[mark].named.source} and {one.named.source} are the same cluster"
                advice = "name each cluster once; if they are two, give each its own `state_dir` on the hosts"
                raise Refused(what, state="nothing was changed", advice=advice)


def _plan(named: Named, target: Target) -> Planned:
    with named.look_at() as cluster:
        cluster.require_hosts()
        marks = set(cluster.copies.fingerprints)
        if holder := cluster.lock_holder():
            raise Refused(f"it is in use by {holder}", advice="wait for that run")
        if earlier := _interrupted(named, cluster, target):
            return Planned(named, earlier, _as_before(earlier), is_due=True, marks=marks)
        plan = make_plan(cluster, target.to, target.strategy, target.purge_v2)
        check_unattended(cluster, plan)
        plan.findings.require_none()
        marks |= set(each(_process_mark, cluster.members))
        shown = PlanResult()
        shown.add_plan(plan)
        shown.parts += hook_parts(named.spec)
        planned = Planned(
            named, Reviewed.of(cluster, plan, target), shown, bool(plan.has_work or plan.resumes), marks
        )
    # What `health` finds now would stop the rollout half way. An open run is such a finding, and is resumed.
    if not plan.resumes and (fault := ill_health(named)):
        raise Refused(f"it is not healthy: {fault}", advice="see `etcdlift health`")
    return planned


def _process_mark(member: Member) -> str:
    """Names a member however its host is reached. A clone has the same ids, but runs on another machine."""
    machine = member.host.run("uname -n; cat /proc/sys/kernel/random/boot_id", "tell the host apart").text
    status = member.api.v3.status()
    return f"{machine} {status.cluster_id} {status.member_id}"


def _file_of(named: Named, plan: str) -> Path:
    return named.spec.local_dir / "plans" / f"{plan}.json"


def _interrupted(named: Named, cluster: Cluster, target: Target) -> Reviewed | None:
    """Returns the plan of a run that has left something stopped, since no new plan can be made before."""
    records = [run for run in cluster.journal.open_runs if run.policy.migrates and interrupted_changes(run)]
    for start in (start for record in records for start in reversed(record.starts) if start.plan):
        with suppress(Refused):
            if (earlier := Reviewed.read(str(_file_of(named, start.plan)))).target == target:
                return earlier
    return None


def _as_before(earlier: Reviewed) -> PlanResult:
    lines = [f"It was interrupted, and goes on by the plan {earlier.id} ({earlier.heading})."]
    parts: list[Part] = [
        Lines("Half done", lines, "lead"),
        Lines("That plan's steps", earlier.terms["the steps"]),
    ]
    return PlanResult(parts=parts)


def ill_health(named: Named) -> str:
    """Returns what `health` finds wrong, or ""."""

    def look() -> str:
        with named.look_at() as cluster:
            result = HealthOperation(named.source).look(cluster)
        unready = [f"{one.name}: {one.reason}" for one in result.targets or () if one.ready != "True"]
        return "" if result.ok else "; ".join([*unready, *(result.problems or ())])

    try:
        return keep_trying(look, ELECTION_WAIT)
    except LiftError as error:
        return error.headline


def in_stages(due: Sequence[T], canary: int, batch: int) -> dict[str, list[T]]:
    """Returns the clusters by the name of their stage. Each canary goes by itself."""
    stages = {f"canary {number}": [one] for number, one in enumerate(due[:canary], 1)}
    for number, first in enumerate(range(canary, len(due), batch), 1):
        stages[f"batch {number}"] = list(due[first : first + batch])
    return stages


def proposal(planned: Sequence[Planned], stages: dict[str, list[Planned]], soak: float) -> Outcome:
    """Returns what the operator is asked to approve. `soak` is 0 if no batch follows a canary."""
    staged = [(stage, one) for stage, own in stages.items() for one in own]
    rows = [_row(one, stage) for stage, one in staged]
    rows += [_row(one, "nothing to do") for one in planned if not one.is_due]
    parts: list[Part] = [Table("Clusters", _COLUMNS, rows, "lead")]
    parts += [_of_cluster(one.name, part) for _, one in staged for part in one.shown.parts]
    seconds = soak + sum(max(map(_seconds, own)) for own in stages.values())
    summary = f"Upgrade {counted(len(staged), 'cluster')} in {counted(len(stages), 'stage')}"
    summary += f", with a soak of {format_duration(soak)} after the canaries" if soak else ""
    summary += f". It takes about {-(-seconds // 60):.0f} min, on hosts like the benchmark's."
    stopping = sum(bool(one.shown.stops) for _, one in staged)
    stakes = f"Clients will stop in {counted(stopping, 'cluster')}." if stopping else ""
    return Outcome(summary, parts=parts, stakes=stakes)


def _seconds(one: Planned) -> int:
    return one.shown.estimate.total_seconds if one.shown.estimate else 0


def _row(one: Planned, stage: str) -> list[object]:
    shown = one.shown
    hops = shown.hops or []
    releases = f"{hops[0].source} to {hops[-1].to}" if hops else "stays"
    keys = shown.migration.keys if shown.migration else None
    if not shown.estimate:
        return [one.name, stage, None, None, None, None]
    return [one.name, stage, releases, keys, f"{shown.estimate.downtime_seconds} s", f"{_seconds(one)} s"]


def _of_cluster(name: str, part: Part) -> Part:
    if isinstance(part, Diff):
        return replace(part, hosts=f"{name}/{part.hosts}")
    is_detail = isinstance(part, Table) or part.weight == "detail"
    return replace(part, title=f"{name}: {part.title}", weight="detail" if is_detail else "plain")
