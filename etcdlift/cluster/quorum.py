"""Which members have quorum, and which of them to ask."""

from collections.abc import Sequence
from contextlib import suppress

from etcdlift.base import LiftError, Refused, Transient, attempt_each, each, keep_trying
from etcdlift.cluster.member import Member
from etcdlift.etcd.v3 import Rejected, Status

ELECTION_WAIT = 20.0  # seconds: a few elections


def probe(member: Member, timeout: float = 5) -> Status:
    """Returns the member's status. Raises unless it has a leader and has applied all that is committed."""
    if not member.api.v3.status().leader_id:
        raise Transient("its member has no leader", host=member.name)
    try:
        member.api.v3.alarms(timeout)
    except LiftError as error:
        if "learner" in error.what:
            what = "it is a learner, which serves no clients until `etcdctl member promote`"
            raise Transient(what, host=member.name) from None
        raise
    return member.api.v3.status()


def has_quorum(members: Sequence[Member], timeout: float = 3) -> bool:
    """Returns whether a raft entry commits through any of these members now."""
    return any(isinstance(result, Status) for result in attempt_each(lambda m: probe(m, timeout), members))


def probe_each(members: Sequence[Member], patience: float = 0) -> dict[str, Status | LiftError]:
    """Returns each member's status or error, by name. `patience` is the seconds for which to retry."""
    results = attempt_each(lambda member: keep_trying(lambda: probe(member), patience), members)
    return {member.name: result for member, result in zip(members, results, strict=True)}


def require_ready(members: Sequence[Member]) -> list[Status]:
    """Returns each member's status. Raises the first error unless all pass `probe` within a few elections."""
    return each(lambda member: keep_trying(lambda: probe(member), ELECTION_WAIT), members)


def pick(members: Sequence[Member], *, leader: bool) -> Member:
    """Returns the leader or a follower, as asked, or the other kind if need be. Never a learner.

    A member that a majority has outvoted is passed over, so that no data is taken from it.
    """
    members = [member for member in members if not member.is_odd] or members

    def look() -> Member:
        statuses = attempt_each(lambda m: m.api.v3.status(), members)
        if (refusals := [s for s in statuses if isinstance(s, Refused)]) and refusals == statuses:
            raise refusals[0]  # such as a setting that cannot be read, which waiting would not fix
        answers = zip(members, statuses, strict=True)
        led = [(m, s) for m, s in answers if isinstance(s, Status) and s.leader_id]
        for member, status in sorted(led, key=lambda pair: pair[1].leads != leader):
            with suppress(Transient, Rejected):
                if not status.leads:
                    member.api.v3.revision()  # a learner, or a follower that is cut off, fails this read
                return member
        raise Transient("no member answers and has a leader")

    return keep_trying(look, ELECTION_WAIT)


def followers_first(members: Sequence[Member]) -> list[Member]:
    leads = attempt_each(lambda member: member.api.v3.status().leads, members)
    return [member for member, _ in sorted(zip(members, leads, strict=True), key=lambda p: p[1] is True)]


def require_others_ready(members: Sequence[Member], member: Member) -> None:
    """Raises Refused unless all members but this one are ready, so that it is safe to stop."""
    others = [other for other in members if other.name != member.name]
    errors = [r.headline for r in probe_each(others, ELECTION_WAIT).values() if isinstance(r, LiftError)]
    if errors:
        raise Refused(
            f"will not stop {member.name} while another member is unhealthy: {'; '.join(errors)}",
            advice="bring that member back or, if it is gone for good, use `etcdlift remove-member`; "
            "then run the same command again",
        )
