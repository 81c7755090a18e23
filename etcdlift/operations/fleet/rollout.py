"""The `rollout` command: its parameters and its result."""

from dataclasses import dataclass
from typing import Literal

from etcdlift.base import Refused, counted, some
from etcdlift.operations.operation import LONGEST_REASON, check_reason, seconds_of
from etcdlift.operations.result import DryRun
from etcdlift.operations.versions import planner
from etcdlift.report.outcome import Lines, Table
from etcdlift.report.result import Result

Ending = Literal["upgraded", "nothing to do", "failed", "unhealthy", "not begun"]
MOST_AT_ONCE = 100
_AGAIN = "Mend the cause, and run the same rollout again. It resumes, and passes over what is done."


@dataclass
class RolledOut:
    """What has become of one cluster."""

    name: str
    source: str
    stage: str | None
    state: Ending
    plan: str  # its id
    summary: str = ""
    report: str | None = None  # its run's, if that ran on this machine
    flow_run: str | None = None  # its run's id, if that ran on a worker


class RolloutResult(Result):
    clusters: list[RolledOut] | None = None
    approval: str | None = None  # who started it and why, and how it was approved
    dry_run: DryRun | None = None

    def conclude(self, clusters: list[RolledOut], *, was_stopped: bool) -> None:
        def named(*states: Ending) -> list[str]:
            return [one.name for one in clusters if one.state in states]

        self.clusters = clusters
        bad = named("failed", "unhealthy")
        self.ok = not (bad or was_stopped or named("not begun"))
        self.failure_status = 1
        counts = f"{len(named('upgraded'))} upgraded, {len(named('nothing to do'))} with nothing to do"
        if self.ok:
            self.summary = f"Done: {counted(len(clusters), 'cluster')}; {counts}."
        else:
            where = f"at {some(bad)}" if bad else "as asked"
            self.summary = f"The rollout has stopped {where}: {counts}, {len(named('not begun'))} not begun."
            causes = [f"{one.name}: {one.summary}" for one in clusters if one.name in bad]
            self.parts += [Lines("Cause", causes, "lead")] if causes else []
            self.parts.append(Lines("Next", [_AGAIN if bad else "Run it again to go on."], "lead"))
        rows = [[one.name, one.stage, one.state, "" if one.name in bad else one.summary] for one in clusters]
        self.parts.append(Table("Clusters", ("Cluster", "Stage", "State", "Result"), rows))
        runs = [[one.name, one.plan, one.report or one.flow_run] for one in clusters if one.stage]
        self.parts += [Table("Runs", ("Cluster", "Plan", "Report or run"), runs, "detail")] if runs else []


def check_parameters(to: str | None, canary: int, batch: int, soak: str, reason: str | None) -> float:
    """Raises Refused if one is wrong. Returns the soak's seconds."""
    if to is not None:
        planner.Target.parse(to)
    if canary < 0:
        raise Refused(f"--canary: {canary} is negative", advice="give 0 or more")
    if not 1 <= batch <= MOST_AT_ONCE:
        raise Refused(f"--batch: {batch} is out of range", advice=f"give 1 to {MOST_AT_ONCE}")
    check_reason(reason, LONGEST_REASON // 2)  # each cluster's reason also says who approved the rollout
    return seconds_of("--soak", soak)
