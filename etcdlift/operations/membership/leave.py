"""Takes a member off the member list, and judges whether the others can do without it and its data."""

from collections.abc import Callable, Sequence

from pydantic import Field

from etcdlift.base import Refused, keep_trying
from etcdlift.cluster import Cluster, Findings, Member, agreement, pick
from etcdlift.cluster.agreement import Agreement, compare_members
from etcdlift.cluster.healthy import is_held_for_jump
from etcdlift.cluster.quorum import ELECTION_WAIT
from etcdlift.etcd import member_list
from etcdlift.etcd.member_list import ListedMember
from etcdlift.etcd.v3 import rpc
from etcdlift.operations.membership.members import others, read_member_list
from etcdlift.run.members import hand_over, stop_member
from etcdlift.run.run import Change, Run
from etcdlift.run.swap_data import set_member_aside

ONE_ELECTION = 6.0  # seconds
FIRST_START_ONLY = dict.fromkeys(("force-new-cluster", "discovery", "discovery-srv"))  # None removes each
NO_MAJORITY = "no-majority"
CORRUPT = 2  # the alarm's type, for which the client library has no name


class Removal(Change):
    """A change that calls `take_out`, for good or to replace the member."""

    can_be_undone = False  # etcd never takes a removed id back


class RemoveForReplacement(Removal):
    KIND = "remove-member"
    WORDS = "the removal of a member to be replaced"


class DropMember(Removal):
    KIND = "drop-member"
    WORDS = "the removal of a member"


class MoveMember(Change):
    """Spans the move of the member on `host` to the host `key`. The changes within it do the work."""

    KIND = "move-member"
    WORDS = "the move to {key} of the member"

    client_urls: list[str] = Field(default_factory=list)  # of the old member, which etcd forgets


def require_no_other_replacement(run: Run, name: str, new: str | None = None) -> None:
    """Raises Refused if the open run must first finish with another host, or in another way."""
    record = run.record
    for move in record.all_of(MoveMember):
        has_joiner = any(
            change.kind == "join-member" and change.host == move.key for change in record.standing
        )
        if move.host != name or not new or (move.key != new and has_joiner):
            advice = f"finish it with `etcdlift replace-member CLUSTER {move.host} --with {move.key}`"
            raise Refused(f"the move of {move.host} to {move.key} is half done", advice=advice)
    if begun := {change.host for change in record.all_of(RemoveForReplacement)} - {name}:
        host = begun.pop()
        advice = f"finish it with `etcdlift replace-member CLUSTER {host}`"
        raise Refused(f"the replacement of {host} is half done", advice=advice)


def take_out(
    host: Member | None, is_leaver: Callable[[ListedMember], bool], staying: Sequence[Member], must_vote: bool
) -> None:
    """Takes a member off the list if it is still on it, and stops etcd on its `host`.

    It stops first, so that it hands over leadership, unless it `must_vote` on its own removal.
    """

    def remove() -> None:
        if entry := next(filter(is_leaver, read_member_list(staying)), None):
            member_list.remove(pick(staying, leader=True).api.v3, entry)

    if host and not must_vote:
        stop_member(host, staying)
    elif host:
        hand_over(host, staying)
    keep_trying(remove, 2 * ELECTION_WAIT)
    if host:
        host.service.stop()


def leave(cluster: Cluster, member: Member, urls: Sequence[str]) -> None:
    """Takes out the member with these peer URLs, disables its etcd, and sets its data aside."""
    staying = others(cluster, member)
    must_vote = is_needed_to_vote(read_member_list(staying), len(staying))
    take_out(member, lambda entry: not set(urls).isdisjoint(entry.peer_urls), staying, must_vote)
    member.service.set_enabled(False)  # after a reboot, etcd might begin a new cluster on no data
    set_member_aside(member)


def require_quorum_after(
    name: str, listed: Sequence[ListedMember], leaver: ListedMember, healthy: int
) -> None:
    """Raises Refused unless the `healthy` members that stay are a majority of all voters that stay."""
    staying = len([entry for entry in listed if not entry.learner and entry.id != leaver.id])
    if healthy * 2 <= staying:
        raise Refused(
            f"will not remove {name}, since only {healthy} of the {staying} other members would be healthy",
            advice="bring the others back, or first remove those that are gone for good",
        )


def is_needed_to_vote(listed: Sequence[ListedMember], healthy: int) -> bool:
    """Returns whether the `healthy` members that stay lack quorum until the leaver is off the list."""
    return healthy * 2 <= len([entry for entry in listed if not entry.learner])


def require_sound_sources(cluster: Cluster, leaver: Member) -> None:
    """Raises Refused unless the members that stay are equal, since any of them may give a joiner its data."""
    found = _disagreement(cluster)
    if not found or (found.majority and found.minority == [leaver]):
        return
    advice = found.advice
    if found.majority and len(found.minority) > 1:
        first, *rest = (member.name for member in found.minority)
        removals = " and ".join(f"`etcdlift remove-member CLUSTER {name}`" for name in rest)
        advice = f"run {removals}, and then `etcdlift replace-member CLUSTER {first}`"
    what = f"will not replace {leaver.name} while the other members differ: {'; '.join(found.problems)}"
    raise Refused(what, advice=advice)


def check_leaver(cluster: Cluster, name: str, findings: Findings) -> None:
    """Fails if a removal may take good data out of the cluster, and leave damaged data in it."""
    if not (found := _disagreement(cluster)):
        return
    what = f"{name} may hold data that the cluster needs: {'; '.join(found.problems)}"
    if not found.majority:
        advice = "use `etcdlift restore`, or make sure that a member with the right data stays"
        findings.fail(NO_MAJORITY, what, advice=advice, waivable=True)
    elif name in [member.name for member in found.majority]:
        findings.fail(agreement.CHECK, what, advice=f"first {found.advice}")


def _disagreement(cluster: Cluster) -> Agreement | None:
    """Returns None if the members are equal, or in a revision jump, where they differ by design."""
    found = cluster.agreement
    if not found.problems or is_held_for_jump([*found.majority, *found.minority][0].api.v3):
        return None
    return found


def clear_corrupt_alarm(members: Sequence[Member]) -> bool:
    """Disarms CORRUPT if these are all of the cluster's members and are equal. Returns whether it did."""
    v3 = members[0].api.v3
    raised = [alarm for alarm in v3.raised_alarms() if alarm.alarm == CORRUPT]
    if not raised:
        return False
    started = [entry for entry in member_list.read(v3) if entry.name]
    if len(started) > len(members) or compare_members(members).problems:
        return False
    for alarm in raised:
        request = rpc.AlarmRequest(action=rpc.AlarmRequest.DEACTIVATE, memberID=alarm.memberID, alarm=CORRUPT)
        v3.call("Alarm", request)
    return True
