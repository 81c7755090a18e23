"""The mark that each cut-over leaves in etcd itself, so that it is known even if every journal is lost.

A mark is a lease with no key, whose id holds the wave's number. So no client sees it among the keys, it makes
no revision, and it is in exactly those snapshots that were taken after the cut-over.
"""

from collections.abc import Iterable
from pathlib import Path

from etcdlift.cluster import Cluster, has_quorum, pick
from etcdlift.etcd import v3_file
from etcdlift.etcd.v3 import rpc
from etcdlift.operations.keyspace import leases

_FIRST_ID = 0x6C3F << 47  # a tag beside those in `lease_ids`
KEPT_KEYS = 0  # in place of a wave's number: the mark of a rollback that has left keys in v3
_MOST_WAVES = 10_000
_LIFE = 100 * 365 * 86400  # seconds; etcd's clock overflows in the year 2262


def is_marked(cluster: Cluster, wave: int) -> bool:
    """Returns whether etcd has the mark of the wave with this number."""
    v3 = pick(cluster.members, leader=True).api.v3
    return next(v3.leases_left([_FIRST_ID + wave])) is not None


def seconds_since_election(cluster: Cluster) -> int:
    """Returns the time since the last election or else the first cut-over. Nobody keeps a mark alive."""
    v3 = pick(cluster.members, leader=True).api.v3
    mark = next(v3.leases_left([_FIRST_ID + 1]))
    return int(mark.grantedTTL - mark.TTL) if mark else _LIFE


def waves_marked_by(lease_ids: Iterable[int]) -> set[int]:
    """Returns the numbers of the waves whose marks are among these leases."""
    return {lease - _FIRST_ID for lease in lease_ids if 0 < lease - _FIRST_ID <= _MOST_WAVES}


def is_unrecorded(cluster: Cluster) -> bool:
    """Returns whether etcd has quorum and shows a cut-over, while the journal knows of none."""
    return not cluster.journal.migration and has_quorum(cluster.members) and is_marked(cluster, 1)


def is_in(snapshot: Path) -> bool:
    """Returns whether the v3 snapshot was taken after a cut-over."""
    return (_FIRST_ID + 1).to_bytes(8) in v3_file.small_bucket(snapshot, b"lease")


def put_marks(cluster: Cluster) -> None:
    """Marks each wave that the journal has as cut over."""
    for wave in cluster.journal.moved_waves:
        put_mark(cluster, wave.number)


def put_mark(cluster: Cluster, wave: int) -> None:
    if not is_marked(cluster, wave):
        v3 = pick(cluster.members, leader=True).api.v3
        v3.call("LeaseGrant", rpc.LeaseGrantRequest(ID=_FIRST_ID + wave, TTL=_LIFE))


def remove_mark(cluster: Cluster, wave: int) -> None:
    """Takes away the mark of the wave with this number, if it has one."""
    if is_marked(cluster, wave):
        leases.revoke(pick(cluster.members, leader=True).api.v3, [_FIRST_ID + wave])
