"""Which member may leave while the members' data differs, and the end of etcd's CORRUPT alarm after that."""

from collections.abc import Sequence

from etcdlift.base import Refused
from etcdlift.cluster import Cluster, Findings, Member, agreement
from etcdlift.cluster.agreement import Agreement, compare_members
from etcdlift.cluster.healthy import is_held_for_jump
from etcdlift.etcd import member_list
from etcdlift.etcd.v3 import rpc

NO_MAJORITY = "no-majority"
CORRUPT = 2  # the alarm's type, for which the client library has no name


def require_sound_sources(cluster: Cluster, leaver: Member) -> None:
    """Raises Refused unless the members that stay are equal, since any of them may give a joiner its data."""
    found = _disagreement(cluster)
    if not found or (found.majority and found.minority == [leaver]):
        return
    advice = found.advice
    if found.majority and len(found.minority) > 1:
        first, *others = (member.name for member in found.minority)
        removals = " and ".join(f"`etcdlift remove-member CLUSTER {name}`" for name in others)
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


def has_corrupt_alarm(member: Member) -> bool:
    """Returns whether etcd refuses v3 writes because it has found that its members differ."""
    return "CORRUPT" in member.api.v3.alarms()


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
