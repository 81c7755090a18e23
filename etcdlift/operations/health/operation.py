"""The `health` command: its parameters, its result and the remediation that it proposes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from etcdlift.cluster import Cluster
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.health.diagnosis import Diagnosis, Metrics, diagnose, raft_lag
from etcdlift.operations.health.health_pass import run_pass
from etcdlift.operations.health.history import Group, Ready
from etcdlift.operations.health.manifest import policy_from
from etcdlift.operations.health.policy import Verdict, utc_time
from etcdlift.operations.operation import Approved, ChangingOperation, Option
from etcdlift.operations.result import RunResult
from etcdlift.report.outcome import Lines, Outcome, Table
from etcdlift.report.result import Fields
from etcdlift.spec.base import format_duration
from etcdlift.spec.health import HealthPolicy


class TargetHealth(Fields):
    """The verdict on a member, a master or a node."""

    group: Group
    name: str
    ready: Ready
    reason: str
    since: str
    unhealthy: bool
    unhealthy_at: str | None
    rule: str
    attempts: int
    held: str


class MemberHealth(Fields):
    """What a member says of itself."""

    name: str
    leader: bool
    raft_lag: int
    db_size: int
    quota: int | None
    certificates_expire: str | None


class HealthResult(RunResult):
    targets: list[TargetHealth] | None = None
    members: list[MemberHealth] | None = None
    problems: list[str] | None = None
    actions: list[str] | None = None
    policy: HealthPolicy | None = None


def health_result(found: Diagnosis, actions: Sequence[str] = (), held: str = "") -> HealthResult:
    """`actions` says what was remediated. `held` is a reason for which nothing at all may be."""
    targets = [_target_health(verdict, held) for verdict in found.verdicts]
    members = [_member_health(one, found.metrics) for one in found.metrics]
    result = HealthResult(
        ok=found.is_healthy,
        targets=targets,
        members=members,
        problems=found.problems,
        actions=list(actions),
        policy=found.policy,
    )
    unready = [f"{one.group} {one.name}: {one.reason}" for one in targets if one.ready != "True"]
    result.summary = f"{len(targets) - len(unready)} of {len(targets)} targets are Ready"
    result.summary += ", and there are problems." if found.problems else "."
    columns = ("Host", "Group", "Ready", "Since", "Outlook")
    result.parts.append(Table("Targets", columns, [*map(_target_row, found.verdicts)]))
    if members:
        headings = ("Host", "Role", "Raft lag", "Quota used", "Certificates until")
        result.parts.append(Table("Members", headings, [*map(_member_row, members)]))
    left = [f"{one.group} {one.name}: {one.held}" for one in targets if one.held]
    listings = {"Not Ready": unready, "Problems": found.problems, "Remediated": actions, "Left alone": left}
    result.parts += [Lines(title, lines, "lead") for title, lines in listings.items() if lines]
    return result


def remediation_proposal(verdict: Verdict) -> Outcome:
    target = verdict.observation
    steps = [f"restart {target.name}: {target.reason}; {_outlook(verdict)}"]
    if target.group == "member":
        steps.append("if it fails to run because its data is damaged, take a backup and replace the member")
    return Outcome(f"Remediate the {target.group} {target.name}.", parts=[Lines("Plan", steps, "lead")])


def _outlook(verdict: Verdict) -> str:
    if verdict.observation.is_ready:
        return "healthy"
    if verdict.unhealthy_at is None:
        return f"never counts as unhealthy: {verdict.rule}"
    words = "unhealthy since" if verdict.unhealthy else "counts as unhealthy at"
    return f"{words} {utc_time(verdict.unhealthy_at)} ({verdict.rule}: {format_duration(verdict.timeout)})"


def _target_row(verdict: Verdict) -> tuple[str, ...]:
    seen = verdict.observation
    return seen.name, seen.group, seen.ready, utc_time(verdict.history.since), _outlook(verdict)


def _target_health(verdict: Verdict, held: str) -> TargetHealth:
    seen = verdict.observation
    return TargetHealth(
        group=seen.group,
        name=seen.name,
        ready=seen.ready,
        reason=seen.reason,
        since=utc_time(verdict.history.since),
        unhealthy=verdict.unhealthy,
        unhealthy_at=utc_time(verdict.unhealthy_at) if verdict.unhealthy_at else None,
        rule=verdict.rule,
        attempts=len(verdict.history.attempts),
        held=(verdict.held or held) if verdict.unhealthy else "",
    )


def _member_health(one: Metrics, everyone: Sequence[Metrics]) -> MemberHealth:
    return MemberHealth(
        name=one.name,
        leader=one.leader,
        raft_lag=raft_lag(one, everyone),
        db_size=one.db_size,
        quota=one.quota,
        certificates_expire=min((f"{at:%Y-%m-%d}" for at in one.certificates.values()), default=None),
    )


def _member_row(member: MemberHealth) -> tuple[object, ...]:
    used = f"{member.db_size >> 20} MiB, no quota"
    if member.quota:
        used = f"{member.db_size / member.quota:.0%} of {member.quota >> 20} MiB"
    role = "leader" if member.leader else "follower"
    return member.name, role, member.raft_lag, used, member.certificates_expire


@dataclass(frozen=True)
class HealthOperation(ChangingOperation[HealthResult]):
    """One pass over members, masters and nodes. With `remediate`, it repairs at most one of them."""

    NAME = "health"
    POLICY = Policy(starts_beside_open_run=True, is_routine=True, is_frequent=True, checks_store_later=True)
    LOOK_TITLE = "Look at members, masters and nodes"

    remediate: Annotated[
        bool, Option("Restart or replace one target that has been unhealthy for too long.")
    ] = False
    policy: Annotated[
        str | None,
        Option(
            "A MachineHealthCheck manifest to judge by. By default the cluster's own policy is used.",
            "FILE",
            is_path=True,
        ),
    ] = None
    approved: Approved = False

    @property
    def only_looks(self) -> bool:
        return not self.remediate

    def check(self) -> None:
        if self.policy:
            policy_from(Path(self.policy), HealthPolicy())

    def apply_policy(self, cluster: Cluster) -> None:
        """Replaces the cluster's thresholds with those of the manifest, if one is given."""
        if self.policy:
            health = policy_from(Path(self.policy), cluster.spec.health, cluster.observer.say)
            cluster.spec = cluster.spec.model_copy(update={"health": health})

    def look(self, cluster: Cluster) -> HealthResult:
        self.apply_policy(cluster)
        return health_result(diagnose(cluster, run_pass(cluster)))
