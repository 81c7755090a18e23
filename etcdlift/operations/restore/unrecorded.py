"""Which API a client uses, and which one goes with a backup, where a lost journal cannot say.

The client's config tells if it has one. Otherwise the mark of the cut-over does, in etcd or in the backup.
"""

from etcdlift.base import LiftError
from etcdlift.cluster import Client, Cluster
from etcdlift.names import covers
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.migration import marks
from etcdlift.run.scratch import DB


def was_on_v3(cluster: Cluster, client: Client, backup: Fetched, named_v3: bool | None) -> bool:
    """Returns whether the backup is from after this client's cut-over, although it records none.

    `named_v3` is what the client's config in the backup says, or None if there is none.
    """
    if backup.manifest.migration or not marks.is_in(backup.folder / "data" / DB):
        return False
    return not _stays_on_v2(cluster, client) if named_v3 is None else named_v3


def has_left_v2(cluster: Cluster, client: Client, backup: Fetched, named_v3: bool | None) -> bool:
    """Returns whether the client has moved to v3 since the backup, although the journal knows of no move."""
    if cluster.journal.migration or backup.manifest.v2_index is None:
        return False
    if named_v3 is not None:
        return not (named_v3 or client.v3_edits())
    try:
        return not client.moved_by_hand and marks.is_unrecorded(cluster)
    except LiftError:  # a cluster that keeps us out must still be restored
        return False


def _stays_on_v2(cluster: Cluster, client: Client) -> bool:
    left = [entry.prefix for entry in cluster.spec.migration.prefixes if entry.policy == "leave"]
    return any(covers(prefix, own) for prefix in left for own in client.owned_prefixes())
