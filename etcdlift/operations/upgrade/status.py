"""Where a cluster stands: its members, the lock, and the journal."""

from dataclasses import dataclass

from etcdlift.base import LiftError, attempt_each
from etcdlift.cluster import Cluster, Member, probe
from etcdlift.cluster.listed import listing_problems
from etcdlift.cluster.state.journal import Journal
from etcdlift.cluster.state.lock import Holder, live_holder
from etcdlift.operations.upgrade.prefixes import PrefixStatus, prefix_statuses


@dataclass(frozen=True)
class MemberStatus:
    """The names are those of `status --json`."""

    host: str
    healthy: bool
    release: str | None = None
    leader: bool | None = None
    raft_index: int | None = None
    revision: int | None = None
    db_bytes: int | None = None
    v2: bool | None = None
    problem: str | None = None


@dataclass(frozen=True)
class ClusterStatus:
    members: list[MemberStatus]
    lock_holder: Holder | None
    journal: Journal
    prefixes: list[PrefixStatus]
    mismatches: list[str]  # between the cluster file's hosts and the members


def status(cluster: Cluster) -> ClusterStatus:
    journal = cluster.journal
    members = [
        found if isinstance(found, MemberStatus) else MemberStatus(member.name, False, problem=found.what)
        for member, found in zip(cluster.members, attempt_each(_member_status, cluster.members), strict=True)
    ]
    holders = attempt_each(lambda member: live_holder(member.host), cluster.members)
    holder = next((found for found in holders if isinstance(found, Holder)), None)
    serving = next((cluster.member(member.host) for member in members if member.v2), None)
    return ClusterStatus(
        members, holder, journal, prefix_statuses(cluster, serving), listing_problems(cluster)
    )


def _member_status(member: Member) -> MemberStatus:
    try:
        found = probe(member)
    except LiftError as error:
        if not member.service.is_running():
            error.what = f"its service {member.service.name} is not running"
        raise
    alarms = member.api.v3.alarms()
    numbers = (found.raft_index, found.revision, found.db_size)
    v2, problem = member.api.v2.enabled(), " ".join(alarms) or None
    return MemberStatus(member.name, not alarms, str(found.release), found.leads, *numbers, v2, problem)
