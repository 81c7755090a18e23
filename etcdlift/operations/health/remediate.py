"""Restarting one unhealthy target, and saying whether that was enough."""

import re
import time
from typing import Literal

from etcdlift.base import LiftError, Refused, Stopped, Unreachable, attempt_each
from etcdlift.cluster import Cluster, Member
from etcdlift.operations.health.health_pass import HealthPass, Target, clients_in_trouble, observe_target
from etcdlift.operations.health.policy import Verdict
from etcdlift.run import hooks
from etcdlift.run.client_restart import start_client, stop_client
from etcdlift.run.downtime import start_services, stop_services
from etcdlift.run.members import NoData, require_startable, start_member
from etcdlift.run.run import Run
from etcdlift.spec.formats.etcd_log import LINES_TO_READ, LONGEST_LINE, fault_lines

# Only a `damaged` member is replaced. One that is `slow` to start may be replaying a long log.
Result = Literal["ready", "slow", "failed", "damaged"]
_LONGEST_WAIT = 600  # seconds, where nodeStartupTimeout is off

# In etcd's log.
_HOST_FAULTS = re.compile(
    r"address already in use|cannot assign requested|permission denied|no space left|read-only file system"
    r"|too many open files|file already locked|out of memory|input/output error",
    re.IGNORECASE,
)
_DATA_FAULTS = re.compile(
    r"\bwal(pb)?: |\bsnap: |read wal|open wal|crc mismatch|invalid database|checksum error|invalid page"
    r"|database snapshot|database file .* does not match|backend from snapshot|is out of range|log corrupted"
    r"|permanently removed|\bproto: |failed to get all reachable pages|slice bounds out of range"
    r"|cannot use none as id",  # the WAL has lost its first record
    re.IGNORECASE,
)


def lock_for_remediation(run: Run) -> str:
    """Takes the lock. Returns why nothing may be remediated now, if that is so."""
    try:
        run.begin("health")
    except Refused as error:  # another run holds it, or too few hosts answer
        return error.what
    for record in run.journal.open_runs:
        if any(change.changes_cluster for change in record.standing):  # it may have stopped this on purpose
            finish = f"finish it with `etcdlift {record.command}`"
            return f"run {record.id} is half done: {finish}, or roll it back"
    return ""


def restart(run: Run, health_pass: HealthPass, verdict: Verdict) -> tuple[Result, str]:
    """Returns the result, and a sentence on it. The attempt is saved first, so a kill still counts it."""
    key = verdict.observation.key
    target = health_pass.targets[key]
    health_pass.store.save(health_pass.histories | {key: verdict.history.attempted(time.time())})
    run.changed = True
    if target.clients:
        return _restart_clients(run, target, verdict.history.last_ready)
    if not (member := target.member):
        return _restart_services(run, health_pass, target)
    if refusal := _why_not_restart(run.cluster, member):
        return refusal
    hooks.before(run, member, must_go_on=True)
    result, said = _restart_services(run, health_pass, target)
    hooks.after_if_back(run, member, "ok" if result == "ready" else "failed")
    return result, said


def _restart_services(run: Run, health_pass: HealthPass, target: Target) -> tuple[Result, str]:
    services = target.services()
    member = target.member
    size = len(run.members)
    stop_services(services)
    try:
        if not member:
            start_services(services, watch=True)
            return "ready", "restarted"
        running = [seen for seen in health_pass.members if seen.running or seen.name == member.name]
        if len(running) * 2 <= size and not any(seen.is_ready for seen in health_pass.members):
            start_member(member, size, 0, ready=None)
            return "slow", "restarted; it waits for enough other members to make a quorum"
        start_member(member, size, run.spec.health.nodeStartupTimeout or _LONGEST_WAIT)
    except (Stopped, Unreachable):
        raise
    except LiftError as error:
        return _after_failed_start(run.cluster, target, error)
    return "ready", "restarted"


def _restart_clients(run: Run, target: Target, last_ready: float) -> tuple[Result, str]:
    """Restarts only those of the host's applications that are not Ready, and waits until they are."""
    in_trouble = clients_in_trouble(run.cluster, target.clients, last_ready)
    due = [client for client, held in in_trouble.items() if not held]
    if not due:
        return "slow", "not restarted, since its state has changed meanwhile"
    try:
        for client in due:
            stop_client(run, client)
            start_client(run, client, [service.name for service in client.services], unhealthy=True)
    except (Stopped, Unreachable):
        raise
    except LiftError as error:
        return "failed", f"its restart failed: {error.what.splitlines()[0]}"
    return "ready", "restarted"


def _why_not_restart(cluster: Cluster, member: Member) -> tuple[Result, str] | None:
    """Returns why the member must not be restarted, if it must not."""
    try:
        require_startable(member, len(cluster.members))
    except Refused as refusal:
        return "damaged" if isinstance(refusal, NoData) else "failed", f"not restarted: {refusal.what}"
    installed = member.launch.installed
    answers = attempt_each(lambda other: other.api.v3.status().release.series, cluster.members)
    if (running := {each for each in answers if isinstance(each, tuple)}) and installed.series not in running:
        return "failed", f"not restarted: it would start as etcd {installed}, a minor that no member runs"
    return None


def _after_failed_start(cluster: Cluster, target: Target, error: LiftError) -> tuple[Result, str]:
    after = observe_target(cluster, target)
    said = f"restarted, but {error.what.splitlines()[0]}"
    if after.is_ready:
        return "ready", "restarted"
    if after.ready == "Unknown" or after.running:
        return "slow", said
    if not target.member:
        return "failed", said
    damaged, cause = read_failure(target.member.service.log_tail(LINES_TO_READ))
    if damaged:
        return "damaged", f"{said}: {cause}"
    return "failed", f"{said}: {cause}; not replaced, since nothing shows damage to its data"


def read_failure(log: str) -> tuple[bool, str]:
    """Returns whether the last start in the log failed on damaged data, and the line that says why."""
    fatal = fault_lines(log)
    for pattern in (_HOST_FAULTS, _DATA_FAULTS):
        if found := [line for line in fatal if pattern.search(line)]:
            return pattern is _DATA_FAULTS, found[0][:LONGEST_LINE]
    return False, fatal[0][:LONGEST_LINE] if fatal else "its log gives no cause"
