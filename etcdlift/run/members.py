"""The one way to start a member, with its guards, and the ways to stop members."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from shlex import quote

from etcdlift.base import AtRisk, LiftError, Refused, Release, Transient, each, keep_trying
from etcdlift.cluster import Member, probe
from etcdlift.cluster.quorum import ELECTION_WAIT, followers_first
from etcdlift.etcd.launch.launch import Launch
from etcdlift.etcd.v3 import Status, rpc
from etcdlift.spec.formats.etcd_log import LINES_TO_READ, cause_or_tail

_LOOK_AGAIN = 2.0  # seconds between looks at where a member that does not answer listens
_LONG_WAIT = 20.0  # seconds between messages that say what is waited for

Ready = Callable[[Member, float], Status]  # given a timeout; raises Transient while the member is not ready


class NoData(Refused):
    """The member's data directory is empty or missing."""


def start_member(
    member: Member,
    cluster_size: int,
    timeout: float,
    *,
    expect: Release | None = None,
    joining: bool = False,
    ready: Ready | None = probe,
) -> None:
    """Starts the member unless it runs, and waits until it is ready. A timeout of 0 means no limit.

    Raises if a guard refuses the start, if etcd ends, or if it answers as a release other than `expect`.
    With `ready` None it does not wait, for a member that cannot have quorum yet.
    """
    if not member.service.is_running():
        require_startable(member, cluster_size, joining=joining)
        keep_trying(lambda: _require_silence(member), ELECTION_WAIT)
        member.service.start()
    member.api.v3.log_out()  # a token names a raft index, which restored data may never reach
    if ready:
        _wait_until_ready(member, timeout, expect, ready)
    member.refresh()


def require_startable(member: Member, cluster_size: int, *, joining: bool = False) -> None:
    """Raises if the member's next start would do harm. Call it before stopping a member, too."""
    launch = _next_launch(member)
    if cluster_size > 1:
        require_no_new_cluster(member)
    list_log = f"ls {quote(launch.wal_dir)}/*.wal"
    if not (joining or member.host.run(list_log, "look for a log", check=False).ok):
        raise NoData(
            f"{launch.wal_dir} holds no data, so etcd would start empty",
            host=member.name,
            advice="mount its disk if it has one, or use `etcdlift replace-member` or `etcdlift restore`",
        )


def new_cluster_risk(member: Member) -> AtRisk | None:
    """Returns the risk of starting this member, if its config has force-new-cluster."""
    if not member.launch.forces_new_cluster:
        return None
    what = "its config has force-new-cluster, so its next start would throw the other members out"
    return AtRisk(what, f"remove that setting from {member.launch.config or 'its unit'}", member.name)


def require_no_new_cluster(member: Member) -> None:
    if risk := new_cluster_risk(member):
        raise Refused(risk.what, host=member.name, advice=risk.advice)


def stop_member(member: Member, members: Sequence[Member]) -> None:
    """Stops one member. A leader first transfers leadership, which before 3.3 etcd does by itself."""
    hand_over(member, members)
    member.service.stop()


def hand_over(member: Member, members: Sequence[Member]) -> None:
    """Makes another member the leader, if this one leads and its release can be asked to."""
    with suppress(LiftError):
        status = member.api.v3.status()
        others = [other for other in members if other.name != member.name]
        if status.leads and status.release >= (3, 3) and others:
            # To the newest release, so that a hop needs only one hand-over.
            successor = max((probe(other) for other in others), key=lambda other: other.release)
            member.api.v3.call("MoveLeader", rpc.MoveLeaderRequest(targetID=successor.member_id))


def stop_all(members: Sequence[Member]) -> None:
    """Stops the followers and then the leader, which would otherwise wait for one of them to take over."""
    *followers, leader = followers_first(members)
    each(lambda member: member.service.stop(), followers)
    leader.service.stop()


def leader_last(members: Iterable[Member]) -> Iterator[Member]:
    """Yields each member once. It asks who leads before each, since that may change on the way."""
    left = list(members)
    while left:
        member, *left = followers_first(left)
        yield member


def _next_launch(member: Member) -> Launch:
    """Reads the member's files again. Settings that a shell computes are known only from while it ran."""
    known = member.launch
    member.refresh()
    try:
        return member.launch
    except Refused:
        member.launch = known
        return known


def _require_silence(member: Member) -> None:
    """Raises while etcd answers, so that whatever answers after the start must be the new process."""
    try:
        member.api.v3.status()
    except LiftError:
        return
    raise Transient("etcd still answers although its service is stopped", host=member.name)


def _wait_until_ready(member: Member, timeout: float, expect: Release | None, ready: Ready) -> None:
    tries = down = 0
    began = looked = said = time.monotonic()

    def attempt() -> None:
        nonlocal tries, down, looked, said
        try:
            status = ready(member, 3)
        except Transient as fault:
            now = time.monotonic()
            if now - looked > _LOOK_AGAIN:
                looked = now
                if _next_launch(member).pid:
                    member.follow_settings()
            if now - said > _LONG_WAIT:
                said = now
                where = f"etcd on {member.name} at {member.api.url}"
                member.observer.say(f"Waiting for {where}, for {now - began:.0f} s so far: {fault.what}")
            tries += 1
            if tries % 4 == 0:
                down = 0 if member.service.is_running() else down + 1
            if down >= 2:
                raise LiftError("etcd ended soon after it was started", host=member.name) from None
            raise
        if expect and status.release != expect:
            raise LiftError(f"etcd answers as {status.release}, not {expect}", host=member.name)

    try:
        keep_trying(attempt, timeout or math.inf)
    except LiftError as error:
        what = error.what
        if isinstance(error, Transient):
            what = f"etcd was not healthy within {timeout:g} s (health.nodeStartupTimeout): {what}"
        with suppress(LiftError):
            what += f"\n{cause_or_tail(member.service.log_tail(LINES_TO_READ))}"
        raise LiftError(what, host=member.name) from None
