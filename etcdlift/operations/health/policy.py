"""Judges what was observed by the health policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from etcdlift.cluster.state.lock import IF_MAJORITY_IS_LOST
from etcdlift.operations.health.history import Group, History, Observation
from etcdlift.spec.base import format_duration
from etcdlift.spec.health import HealthPolicy

_STARTUP = "nodeStartupTimeout"


@dataclass(frozen=True)
class Verdict:
    """Whether a target counts as unhealthy, and whether it may be remediated."""

    observation: Observation
    history: History
    rule: str = ""  # the setting that applies, if one does
    timeout: float = 0
    unhealthy_at: float | None = None
    unhealthy: bool = False
    held: str = ""  # why an unhealthy target must be left alone


def utc_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def judge(
    policy: HealthPolicy,
    observations: Sequence[Observation],
    histories: Mapping[str, History],
    now: float,
    *,
    quorum: bool,
    left_alone: Mapping[str, str] | None = None,
) -> list[Verdict]:
    """Returns a verdict on each target. `left_alone` has, by key, why no policy may remediate one."""
    verdicts = []
    for observation in observations:
        history = histories[observation.key]
        rule, timeout, start = _timer(policy, observation, history)
        due = None if start is None else start + timeout
        unhealthy = due is not None and now >= due
        held = ""
        if unhealthy:
            group = [other for other in observations if other.group == observation.group]
            held = (
                (left_alone or {}).get(observation.key)
                or _too_many(policy, group, quorum)
                or _cannot_help(observation, quorum)
                or _tried_enough(policy, history, timeout, now)
            )
        verdicts.append(Verdict(observation, history, rule, timeout, due, unhealthy, held))
    return verdicts


def choose(verdicts: Sequence[Verdict]) -> Verdict | None:
    """Returns the target to remediate: members first, and among those the one with the fewest attempts."""
    due = [verdict for verdict in verdicts if verdict.unhealthy and not verdict.held]
    return min(due, key=lambda v: (v.observation.group != "member", len(v.history.attempts)), default=None)


def most_unhealthy(policy: HealthPolicy, group: Group, size: int) -> int:
    """Returns how many targets of a group may be not Ready before remediation stops."""
    limit = policy.maxUnhealthy
    if limit is None:
        return (size - 1) // 2 if group == "member" else size
    return limit if isinstance(limit, int) else size * int(limit.removesuffix("%")) // 100


def _timer(
    policy: HealthPolicy, observation: Observation, history: History
) -> tuple[str, float, float | None]:
    """Returns the rule that applies, its timeout, and when that began to run."""
    if observation.is_ready:
        return "", 0, None
    if observation.running and not history.came_up:
        if not policy.nodeStartupTimeout:
            return f"it is starting, and {_STARTUP} is 0", 0, None
        return _STARTUP, policy.nodeStartupTimeout, history.starting_since
    timeouts = [each.timeout for each in policy.unhealthyConditions if each.status == observation.ready]
    if not timeouts:
        return f"unhealthyConditions has no Ready={observation.ready}", 0, None
    return f"Ready={observation.ready}", min(timeouts), history.since


def _too_many(policy: HealthPolicy, group: Sequence[Observation], quorum: bool) -> str:
    kind = group[0].group
    count = len([each for each in group if not each.is_ready])
    limit = most_unhealthy(policy, kind, len(group))
    if count <= limit:
        return ""
    source = "what quorum tolerates" if policy.maxUnhealthy is None else f"set to {policy.maxUnhealthy}"
    text = f"{count} of {len(group)} {kind}s are not Ready, and maxUnhealthy is {limit} ({source})"
    if kind == "member" and not quorum:
        text += f". There is no quorum, so no member can be removed: start the members; {IF_MAJORITY_IS_LOST}"
    return text


def _cannot_help(observation: Observation, quorum: bool) -> str:
    if observation.ready == "Unknown":
        return "its host cannot be reached, so nothing can be restarted there"
    if not quorum and observation.group == "member" and observation.answers:
        return "it lacks quorum, which restarting it would not bring back"
    if not quorum and observation.group != "member":
        return "etcd has no quorum, so it could not come up"
    return ""


def _tried_enough(policy: HealthPolicy, history: History, timeout: float, now: float) -> str:
    count = len(history.attempts)
    if count >= policy.maxAttempts:
        return (
            f"remediation has stopped at its limit of {policy.maxAttempts} attempts. "
            f"{_STARTUP} ({format_duration(policy.nodeStartupTimeout)}) may be too short for this host: "
            "raise it, or read the service's log"
        )
    if count and now < (again := history.attempts[-1] + max(timeout, 1) * 2**count):
        return f"backing off after attempt {count} of {policy.maxAttempts}, until {utc_time(again)}"
    return ""
