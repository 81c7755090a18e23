"""The result of a health pass, and the remediation that it proposes."""

from collections.abc import Sequence
from typing import Any

from etcdlift.operations.health.diagnosis import Diagnosis, Metrics, raft_lag
from etcdlift.operations.health.policy import Verdict, utc_time
from etcdlift.report.outcome import Lines, Outcome, Part, Table
from etcdlift.spec.base import format_duration


def health_outcome(found: Diagnosis, actions: Sequence[str] = (), held: str = "") -> Outcome:
    """`actions` says what was remediated. `held` is a reason for which nothing at all may be."""
    targets = [_target_json(verdict, held) for verdict in found.verdicts]
    members = [_member_json(one, found.metrics) for one in found.metrics]
    columns = ("Host", "Group", "Ready", "Since", "Outlook")
    parts: list[Part] = [Table("Targets", columns, [*map(_target_row, found.verdicts)])]
    if members:
        headings = ("Host", "Role", "Raft lag", "Quota used", "Certificates until")
        parts.append(Table("Members", headings, [*map(_member_row, members)]))
    left = [f"{each['group']} {each['name']}: {each['held']}" for each in targets if each["held"]]
    seen = [verdict.observation for verdict in found.verdicts]
    unready = [f"{one.group} {one.name}: {one.reason}" for one in seen if not one.is_ready]
    listings = {"Not Ready": unready, "Problems": found.problems, "Remediated": actions, "Left alone": left}
    parts += [Lines(title, lines, "lead") for title, lines in listings.items() if lines]
    ready = len(seen) - len(unready)
    summary = f"{ready} of {len(targets)} targets are Ready"
    summary += ", and there are problems." if found.problems else "."
    data = {
        "targets": targets,
        "members": members,
        "problems": found.problems,
        "actions": list(actions),
        "policy": found.policy.model_dump(),
    }
    return Outcome(summary, ok=ready == len(targets) and not found.problems, data=data, parts=parts)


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


def _target_json(verdict: Verdict, held: str) -> dict[str, Any]:
    seen = verdict.observation
    return {
        "group": seen.group,
        "name": seen.name,
        "ready": seen.ready,
        "reason": seen.reason,
        "since": utc_time(verdict.history.since),
        "unhealthy": verdict.unhealthy,
        "unhealthy_at": verdict.unhealthy_at and utc_time(verdict.unhealthy_at),
        "rule": verdict.rule,
        "attempts": len(verdict.history.attempts),
        "held": verdict.held or (held if verdict.unhealthy else ""),
    }


def _member_json(one: Metrics, everyone: Sequence[Metrics]) -> dict[str, Any]:
    return {
        "name": one.name,
        "leader": one.leader,
        "raft_lag": raft_lag(one, everyone),
        "db_size": one.db_size,
        "quota": one.quota,
        "certificates_expire": min((f"{at:%Y-%m-%d}" for at in one.certificates.values()), default=None),
    }


def _member_row(member: dict[str, Any]) -> tuple[object, ...]:
    size, quota = member["db_size"], member["quota"]
    used = f"{size / quota:.0%} of {quota >> 20} MiB" if quota else f"{size >> 20} MiB, no quota"
    role = "leader" if member["leader"] else "follower"
    return member["name"], role, member["raft_lag"], used, member["certificates_expire"]
