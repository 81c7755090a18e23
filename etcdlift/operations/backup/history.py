"""Notices data that has gone back since a backup, as when the only member starts on an empty directory."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from etcdlift.base import counted
from etcdlift.cluster import Cluster, Member, serves_v2
from etcdlift.cluster.survivors import Log
from etcdlift.etcd.v3 import Compacted
from etcdlift.operations.backup.increments.chain import read_chain
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.store import BackupStore
from etcdlift.run.swap_data import SwapData

# The reason of a backup that may be ahead of its cluster, since a scratch etcd has committed the log's end.
OF_SURVIVOR = "before recover"


class Position(NamedTuple):
    """How far the stores have come."""

    cluster_id: str
    v3_revision: int
    v2_index: int | None  # None where v2 is not served


def position_of(member: Member) -> Position:
    """Returns the position after every write that has been acknowledged."""
    v3 = member.api.v3
    v2_index = member.api.v2.index() if serves_v2(member) else None
    return Position(v3.settled_status().cluster_id, v3.revision(), v2_index)


def went_back(cluster: Cluster, source: Member) -> str:
    """Returns how the data falls short of the last good backup and its increments. Empty if it does not."""
    if not cluster.journal.identity:
        return ""
    now = position_of(source)
    earlier = _last_good(cluster, now.cluster_id)
    if not earlier:
        return ""
    tip = read_chain(BackupStore.of(cluster), earlier).tip
    reached = earlier.model_copy(update={"v3_revision": tip.v3_revision, "v3_keys": tip.v3_keys})
    sign = shortfall(reached, now) or _other_past(reached, source)
    return gone_back_since(earlier, sign) if sign else ""


def ends_before_backup(cluster: Cluster, log: Log) -> str:
    """Returns how the log falls short of the last good backup. No revision shows a change of a password."""
    earlier = _last_good(cluster, log.cluster_id) if cluster.journal.identity else None
    stamp = earlier.stamp if earlier else None
    if not (earlier and stamp) or stamp.cluster_id != log.cluster_id or stamp.raft_index <= log.index:
        return ""
    return (
        f"its log ends at entry {log.index}, and the backup {earlier.id} has {stamp.raft_index}, "
        "so a password or a role that was changed in between would be changed back"
    )


def _last_good(cluster: Cluster, live_id: str) -> Manifest | None:
    journal = cluster.journal
    stored = BackupStore.of(cluster).newest_first()
    good = (manifest for manifest in stored if manifest.identity == journal.identity and not manifest.marks)
    good = (manifest for manifest in good if manifest.reason != OF_SURVIVOR)
    swaps = [change for run in journal.runs for change in run.changes if isinstance(change, SwapData)]
    return backup_to_compare(good, swaps, live_id)


def gone_back_since(earlier: Manifest, sign: str) -> str:
    """Returns the sentence that reports it. `sign` is what shows it."""
    return f"the data has gone back since the backup {earlier.id}, with no restore of ours: {sign}"


def backup_to_compare(
    backups: Iterable[Manifest], swaps: Sequence[SwapData], live_id: str
) -> Manifest | None:
    """Returns the newest backup that the live data must have grown from. `backups` come newest first."""
    remaining = iter(backups)
    newest = next(remaining, None)
    if not newest:
        return None
    since = [swap for swap in swaps if (swap.ended or swap.started) > newest.created]
    # Data that a run put in place has a new cluster id.
    if since and live_id not in newest.known_ids:
        return None
    undone = [swap.started for swap in since if swap.state == "undone"]
    if not undone or newest.created < min(undone):
        return newest
    # A rollback has brought back the data from before that swap.
    return next((m for m in remaining if m.created < min(undone) and m.cluster_id == live_id), None)


def shortfall(earlier: Manifest, now: Position) -> str:
    """Returns in which store the cluster is behind the backup, or ""."""
    if now.v3_revision < earlier.v3_revision:
        return f"the v3 revision was {earlier.v3_revision}, and is {now.v3_revision}"
    if now.v2_index is not None and now.v2_index < (earlier.v2_index or 0):
        return f"the v2 index was {earlier.v2_index}, and is {now.v2_index}"
    return ""


def _other_past(earlier: Manifest, source: Member) -> str:
    """Looks at the backup's own revision, since writes to an emptied store may have passed it."""
    with suppress(Compacted):
        keys = source.api.v3.count(revision=earlier.v3_revision)
        if keys != earlier.v3_keys:
            return f"v3 revision {earlier.v3_revision} had {counted(earlier.v3_keys, 'key')}, and has {keys}"
    return ""
