"""Restarts every member, one at a time and the leader last."""

from dataclasses import dataclass

from etcdlift.cluster import Findings, Member
from etcdlift.cluster.quorum import followers_first
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.operation import Approved, ChangingOperation
from etcdlift.operations.result import RunResult
from etcdlift.operations.upkeep.checks import (
    check_for_upkeep,
    require_restartable,
    require_valid_certificates,
)
from etcdlift.report.outcome import Lines, Outcome, Part
from etcdlift.run.member_restart import Restart, restart_member, restart_outage
from etcdlift.run.run import Change, Run


class RestartEtcd(Restart):
    KIND = "restart-etcd"
    WORDS = "the restart of etcd"
    undo_starts_members = False
    is_for_edits = True

    def undo(self, run: Run) -> None:
        """Does nothing, since the member has the settings and the keys that it had."""


@dataclass(frozen=True)
class RestartPlan:
    members: list[Member]  # those that this run has not restarted yet
    cluster_size: int
    findings: Findings

    @property
    def words(self) -> Outcome:
        steps = ["take a backup"]
        steps += [f"restart {member.name}, and wait until the cluster is healthy" for member in self.members]
        steps += restart_costs(self.cluster_size)
        parts = [Lines("Plan", steps, "lead"), *warnings_of(self.findings)]
        return Outcome("Restart the members one at a time, the leader last.", parts=parts)


class RestartResult(RunResult):
    restarted: list[str] | None = None


@dataclass(frozen=True)
class RestartOperation(ChangingOperation[RestartResult]):
    """Restarts the members one at a time, the leader last. Run it again to resume."""

    NAME = "restart"
    POLICY = Policy(is_routine=True, only_restarts=True, destroys_no_write=True)

    approved: Approved = False

    def plan(self, run: Run) -> RestartPlan:
        findings = check_for_upkeep(run)
        size = len(run.members)
        due = followers_first(not_done(run, RestartEtcd))
        findings.attempt_each(
            "restart", lambda m: require_restartable(m, size, findings, for_edits=True), due
        )
        findings.attempt_each("certificates", require_valid_certificates, run.members)
        findings.require_none()
        return RestartPlan(due, size, findings)


def restart_costs(cluster_size: int) -> list[str]:
    """Returns what a rolling restart means for the clients."""
    leases = "every v3 lease starts again at its full length when the leader changes"
    return [leases, *restart_outage(cluster_size)]


def warnings_of(findings: Findings) -> list[Part]:
    return [Lines("Warnings", list(map(str, findings.all)))] if findings.all else []


def restart(run: Run, member: Member) -> None:
    restart_member(run, RestartEtcd(host=member.name), [], member.launch.installed)


def not_done(run: Run, kind: type[Change]) -> list[Member]:
    """Returns the members on which this run has not finished a change of that kind."""
    done = {change.host for change in run.record.all_of(kind) if change.state == "done"}
    return [member for member in run.members if member.name not in done]
