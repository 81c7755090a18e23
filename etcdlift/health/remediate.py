"""Restarting one unhealthy target, and saying whether that was enough."""

import time
from typing import Literal

from etcdlift.cluster.node_restart import start_and_watch
from etcdlift.cluster.quorum import wait_until_well
from etcdlift.cluster.session import Session
from etcdlift.errors import LiftError, Refused, Stopped, Unreachable
from etcdlift.health.checkup import Checkup
from etcdlift.health.decisions import Verdict
from etcdlift.health.observe import look_at
from etcdlift.report.outcome import Lines, Outcome

# `slow` is no failure: a member that is still starting may be replaying a long log, and is never replaced.
Result = Literal["ready", "slow", "failed"]
_LONGEST_WAIT = 600  # seconds, where nodeStartupTimeout is off


def take_charge(session: Session) -> str:
    """Takes the lock. Returns why nothing may be remediated now, if that is so."""
    try:
        session.begin("health")
    except Refused as error:  # another run holds it, or too few hosts answer
        return error.what
    for run in session.journal.open_runs:
        if any(change.kind != "backup" for change in run.standing):  # it may have stopped this on purpose
            return f"run {run.id} is half done: finish it with `etcdlift {run.flow}`, or roll it back"
    return ""


def proposal(verdict: Verdict) -> Outcome:
    target = verdict.sighting
    steps = [f"restart {target.name}: {target.reason}; {verdict.outlook}"]
    steps += ["if it fails to run, take a backup and replace the member"] * (target.group == "member")
    return Outcome(f"Remediate the {target.group} {target.name}.", parts=[Lines("Plan", steps)])


def restart(session: Session, checkup: Checkup, verdict: Verdict) -> tuple[Result, str]:
    """The result, and a sentence on it. The attempt is recorded first, so that a kill still counts it."""
    key, target = verdict.sighting.key, checkup.targets[verdict.sighting.key]
    checkup.store.save(checkup.histories | {key: verdict.history.attempted(time.time())})
    session.changed = True
    services, member = target.services(), target.member
    for service in reversed(services):
        service.stop()
    try:
        if not member:
            for service in services:
                start_and_watch(service)
            return "ready", "restarted"
        member.refresh()
        member.service.start()
        running = sum(v.sighting.group == "member" and v.sighting.running for v in checkup.verdicts)
        if not checkup.quorum and (running + (not verdict.sighting.running)) * 2 <= len(session.members):
            return "slow", "restarted; it waits for enough other members to make a quorum"
        wait_until_well(member, session.spec.health.nodeStartupTimeout or _LONGEST_WAIT)
    except (Stopped, Unreachable):
        raise
    except LiftError as error:
        after = look_at(target)
        if after.ready == "True":
            return "ready", "restarted"
        slow = after.ready == "Unknown" or after.running
        return "slow" if slow else "failed", f"restarted, but {error.what.partition(chr(10))[0]}"
    return "ready", "restarted"
