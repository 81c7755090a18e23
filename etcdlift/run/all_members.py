"""Stops and starts all members at once, for a rebuild or a restore, and disarms the alarms that are left."""

from collections.abc import Sequence
from contextlib import suppress

from etcdlift.base import LiftError, Transient, attempt_each
from etcdlift.cluster import Member
from etcdlift.cluster.compare import revisions_differ
from etcdlift.cluster.healthy import over_quota
from etcdlift.etcd.v3 import Rejected, rpc
from etcdlift.run.members import NoData, start_member, stop_all
from etcdlift.run.run import Change, Run


class StopEtcd(Change):
    KIND = "stop-etcd"
    WORDS = "the stop of all members"
    undo_starts_members = True

    after: int = 0  # in a rollback: the raft index past which the logs are searched for writes
    counted: bool = False  # those writes have been counted

    def undo(self, run: Run) -> None:
        """A host that a restore found empty has nothing to start on, and must not keep the clients down."""
        errors = _start_each(run)
        has_quorum = sum(error is None for error in errors) * 2 > len(errors)
        if has_quorum and run.record.policy.undoes_runs:  # a rollback's verification names that host
            errors = [None if isinstance(error, NoData) else error for error in errors]
        require_all(errors)


class StartEtcd(Change):
    KIND = "start-etcd"
    WORDS = "the start of all members"

    revision: int | None = None  # the v3 revision at the first start


def stop(run: Run, key: str, after: int = 0) -> StopEtcd:
    """Stops all members, as a journalled change."""
    with run.change(StopEtcd(key=key, after=after)) as change:
        stop_all(run.members)
    return change


def start(run: Run, key: str) -> None:
    """Starts all members, as a journalled change."""
    with run.change(StartEtcd(key=key)) as change:
        start_all(run)
        change.revision = change.revision or run.members[0].api.v3.revision()


def start_all(run: Run) -> None:
    """Raises MinorityMissing if a majority of the members became healthy, but not all."""
    require_all(_start_each(run))


def _start_each(run: Run) -> list[LiftError | None]:
    timeout = run.spec.health.nodeStartupTimeout
    return attempt_each(lambda member: start_member(member, len(run.members), timeout), run.members)


class MinorityMissing(Transient):
    """The work succeeded on a majority of the members, but not on all."""


def require_all(results: list[LiftError | None]) -> None:
    """Raises the first error among the members' results, as MinorityMissing if only a minority failed."""
    if errors := [error for error in results if error]:
        if len(errors) * 2 < len(results):
            raise MinorityMissing(errors[0].what, host=errors[0].host)
        raise errors[0]


def clear_stale_alarms(members: Sequence[Member], share: float = 1) -> bool:
    """Disarms NOSPACE if every member is under that share of its quota, and says whether it did.

    It stays while the members' revisions differ, as in the middle of a revision jump.
    """
    v3 = members[0].api.v3
    stale = [alarm for alarm in v3.raised_alarms() if alarm.alarm == rpc.NOSPACE]
    if not stale or over_quota(members, share) or revisions_differ(members):
        return False
    for alarm in stale:
        with suppress(Rejected):  # then `require_writes` reports it
            action = rpc.AlarmRequest.DEACTIVATE
            v3.call("Alarm", rpc.AlarmRequest(action=action, memberID=alarm.memberID, alarm=alarm.alarm))
    return True
