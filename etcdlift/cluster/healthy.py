"""The one definition of a healthy cluster.

Every member answers and has applied what is committed, all are in one cluster, a write commits, and each peer
link works both ways. Preflight and `health` report these parts one by one. A changing step requires them all.
"""

from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress

from etcdlift.base import LiftError, Refused, each, keep_trying
from etcdlift.cluster import peer_links
from etcdlift.cluster.member import Member
from etcdlift.cluster.quorum import ELECTION_WAIT, require_ready
from etcdlift.etcd.limits import MORE_SPACE, Limits
from etcdlift.etcd.v3 import V3, Rejected, Status, rpc
from etcdlift.hosts.host import WouldChange

LINK_WAIT = 5.0  # seconds; etcd dials a lost peer ten times a second
NEARLY_FULL = 0.95  # of the quota; etcd raises its alarm before the write that would pass it
JUMP_ALARM = 0xE7CD11F7  # the member id on the NOSPACE alarm that holds writes back during a revision jump
FINISH_JUMP = "the alarm belongs to a revision jump: if that was interrupted, run `etcdlift upgrade`"
END_CORRUPTION = (
    "`etcdlift health` names the member that differs, and `etcdlift replace-member` on it ends the alarm; "
    "if all members answer and none differs, run `etcdctl alarm disarm`"
)


class OutOfSpace(Refused):
    """etcd takes no v3 writes because of its quota."""


def require_healthy(
    members: Sequence[Member], waived: Collection[str] = (), *, may_be_full: bool = False
) -> None:
    """Raises the first fault that lasts longer than a few elections."""
    require_one_cluster(dict(zip((member.name for member in members), require_ready(members), strict=True)))
    with suppress(OutOfSpace) if may_be_full else nullcontext():
        keep_trying(lambda: require_writes(members), ELECTION_WAIT)
    require_links(members, waived)


def require_one_cluster(statuses: dict[str, Status]) -> None:
    if len({status.cluster_id for status in statuses.values()}) > 1:
        listing = ", ".join(f"{host} is in {status.cluster_id}" for host, status in statuses.items())
        raise Refused(
            f"the hosts are not one cluster: {listing}",
            advice="list only one cluster's hosts under `etcd.hosts`; "
            "to wipe a stray member and join it again, run `etcdlift replace-member`",
        )


def require_links(members: Sequence[Member], waived: Collection[str]) -> None:
    if peer_links.CHECK not in waived and (broken := peer_links.broken_links(members, LINK_WAIT)):
        raise broken[0]


def is_out_of_space(members: Sequence[Member]) -> bool:
    """Returns whether the quota keeps a write from committing. Raises if something else does."""
    try:
        keep_trying(lambda: require_writes(members), ELECTION_WAIT)
    except OutOfSpace:
        return True
    return False


def require_writes(members: Sequence[Member]) -> None:
    """Raises unless a v3 write commits. The write is a lease, since that changes no key and no revision."""
    v3 = members[0].api.v3
    if alarms := v3.alarms():
        what = f"etcd has raised {' and '.join(alarms)}, and takes no v3 writes"
        if alarms == ["NOSPACE"]:
            raise OutOfSpace(what, advice=FINISH_JUMP if is_held_for_jump(v3) else MORE_SPACE)
        raise Refused(what, advice=END_CORRUPTION)
    if full := over_quota(members):  # looked at first, since our write would raise the alarm
        raise OutOfSpace("its database has reached the backend quota", host=full[0].name, advice=MORE_SPACE)
    try:
        lease = v3.call("LeaseGrant", rpc.LeaseGrantRequest(TTL=10)).ID
    except Rejected as error:
        raise OutOfSpace(error.what, advice=MORE_SPACE) if "quota" in error.what else error from None
    with suppress(LiftError, WouldChange):  # it runs out by itself
        v3.call("LeaseRevoke", rpc.LeaseRevokeRequest(ID=lease))


def is_held_for_jump(v3: V3) -> bool:
    return any(alarm.memberID == JUMP_ALARM for alarm in v3.raised_alarms())


def quota_of(member: Member) -> int:
    return Limits.of([member.launch.settings]).quota


def over_quota(members: Sequence[Member], share: float = 1) -> list[Member]:
    """Returns the members whose databases fill that share of their quota, or more."""
    full = each(lambda member: member.api.v3.status().db_size >= share * quota_of(member), members)
    return [member for member, over in zip(members, full, strict=True) if over]
