"""Makes members take a raft snapshot, which etcd has no call for."""

from collections.abc import Sequence

from etcdlift.base import LiftError, Refused, each
from etcdlift.cluster import Member, pick, probe
from etcdlift.cluster.stored_v2 import PURGE, replays_v2_requests, stored_v2
from etcdlift.etcd.snap import newest_snap

_SNAPSHOT_COUNT = "100000"  # 3.5's default, and the highest
_BATCH = 2000
_TURN_V2_OFF = "set enable-v2 to false on every member, and run `etcdlift restart`"


def snapshot_count(members: Sequence[Member]) -> int:
    """Returns the highest snapshot-count among the members."""
    counts = (member.launch.settings.get("snapshot-count", _SNAPSHOT_COUNT) for member in members)
    return max(int(count, 10 if count.isdigit() else 0) for count in counts)


def without_snapshot(members: Sequence[Member], since: int = 0) -> list[Member]:
    """Returns the members that have no snapshot at or after the raft index `since`."""
    newest = each(lambda member: newest_snap(member.host, member.snap_dir), members)
    return [member for member, snap in zip(members, newest, strict=True) if not snap or snap.index < since]


def force_snapshots(members: Sequence[Member], since: int = 0) -> list[Member]:
    """Adds log entries until each member has a snapshot at or after `since`. Returns those that took none.

    etcd takes one every snapshot-count entries.
    """
    v3 = pick(members, leader=True).api.v3
    count = snapshot_count(members)
    for _ in range(count // _BATCH + 10):
        if not without_snapshot(members, since):
            return []
        v3.add_log_entries(min(count + 1, _BATCH))
    return without_snapshot(members, since)


def leave_v2_behind(members: Sequence[Member]) -> None:
    """Forces a snapshot, which drops purged v2 data from the members' files. Raises if some is left."""
    if not any(each(stored_v2, members)):
        return
    if force_snapshots(members, probe(pick(members, leader=True)).raft_index):
        count = snapshot_count(members)
        raise LiftError(f"not every member took a snapshot within {count} log entries, its snapshot-count")
    for member, found in zip(members, each(stored_v2, members), strict=True):
        if found.roots:
            what = f"etcd 3.6 does not start on stored v2 data, and there is some: {found.names}"
            raise Refused(what, host=member.name, advice=PURGE)
        if found:
            what = "v2 requests still reach the log, and etcd 3.6 does not start on them"
            raise Refused(what, host=member.name, advice=_TURN_V2_OFF)


def leave_v2_entries_behind(members: Sequence[Member]) -> bool:
    """Forces a snapshot if a member would replay a v2 request at its start. Returns whether it had to.

    3.5 logs its members' attributes and the cluster version in that form. 3.6 reads those, and 3.7 panics.
    """
    if not any(each(replays_v2_requests, members)):
        return False
    force_snapshots(members, probe(pick(members, leader=True)).raft_index)
    for member, replays in zip(members, each(replays_v2_requests, members), strict=True):
        if replays:
            what = "its log has entries from etcd 3.5 after its newest snapshot, and etcd 3.7 panics on those"
            advice = "lower its snapshot-count, run `etcdlift restart`, and run this again"
            raise Refused(what, host=member.name, advice=advice)
    return True
