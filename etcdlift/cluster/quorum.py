"""Whether members are well, and waiting until they are."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from etcdlift.cluster.member import Member
from etcdlift.concurrency import attempt_each, each, keep_trying
from etcdlift.errors import LiftError, Refused, Transient
from etcdlift.etcd.release import Release
from etcdlift.etcd.v3 import Status

PATIENCE = 20.0  # seconds: a few elections


def probe(member: Member, timeout: float = 5) -> Status:
    """Raises unless the member has a leader and has applied everything committed before this call."""
    if not member.api.v3.status().leader_id:
        raise Transient("its member has no leader", host=member.name)
    member.api.v3.alarms(timeout)
    return member.api.v3.status()


def survey(members: Sequence[Member], patience: float = 0) -> dict[str, Status | LiftError]:
    results = attempt_each(lambda member: keep_trying(lambda: probe(member), patience), members)
    return {member.name: result for member, result in zip(members, results, strict=True)}


def require_well(members: Sequence[Member]) -> list[Status]:
    """Raises the first member's error unless all are well within a few elections."""
    return each(lambda member: keep_trying(lambda: probe(member), PATIENCE), members)


def pick(members: Sequence[Member], *, leader: bool) -> Member:
    """A member that works: the leader or a follower if one answers, else any."""

    def look() -> Member:
        answers = zip(members, attempt_each(lambda m: m.api.v3.status(), members), strict=True)
        led = [(m, s) for m, s in answers if isinstance(s, Status) and s.leader_id]
        if not led:
            raise Transient("no member answers and has a leader")
        return min(led, key=lambda pair: pair[1].leads != leader)[0]

    return keep_trying(look, PATIENCE)


def followers_first(members: Sequence[Member]) -> list[Member]:
    leads = attempt_each(lambda member: member.api.v3.status().leads, members)
    return [member for member, _ in sorted(zip(members, leads, strict=True), key=lambda p: p[1] is True)]


def require_others_well(members: Sequence[Member], member: Member) -> None:
    others = [other for other in members if other.name != member.name]
    errors = [r.headline for r in survey(others, PATIENCE).values() if isinstance(r, LiftError)]
    if errors:
        raise Refused(
            f"will not stop {member.name} while another member is unwell: {'; '.join(errors)}",
            advice="bring that member back, then run the same command again",
        )


def wait_until_well(
    member: Member,
    timeout: float,
    expect: Release | None = None,
    look: Callable[[Member, float], Status] = probe,
) -> Status:
    """After a start. A timeout of 0 means no limit. It gives up early once the process has ended."""
    tries = down = 0

    def attempt() -> Status:
        nonlocal tries, down
        try:
            status = look(member, 3)
        except Transient:
            tries += 1
            if tries % 4 == 0:
                down = 0 if member.service.is_running() else down + 1
            if down >= 2:
                raise LiftError("etcd ended soon after it was started", host=member.name) from None
            raise
        if expect and status.release != expect:
            raise LiftError(f"etcd answers as {status.release}, not {expect}", host=member.name)
        return status

    try:
        return keep_trying(attempt, timeout or math.inf)
    except LiftError as error:
        what = error.what
        if isinstance(error, Transient):
            what = f"etcd was not healthy within {timeout:g} s (health.nodeStartupTimeout): {what}"
        with suppress(LiftError):
            what += f"\nIts log ends:\n{member.service.log_tail()}"
        raise LiftError(what, host=member.name) from None


def stop_all(members: Sequence[Member]) -> None:
    """A leader that is stopped together with its followers waits for one of them to take over."""
    *followers, leader = followers_first(members)
    each(lambda member: member.service.stop(), followers)
    leader.service.stop()


def start_all(members: Sequence[Member], timeout: float) -> None:
    each(lambda member: member.service.start(), members)
    each(lambda member: wait_until_well(member, timeout), members)
