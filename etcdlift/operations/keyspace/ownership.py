"""Which v3 keys a rollback of an online migration may delete, and whether v2 still holds them."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from etcdlift.base import to_text
from etcdlift.cluster import Member
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.state.journal import MOST_PATHS, Migration
from etcdlift.etcd.v3 import Compacted
from etcdlift.names import ancestors
from etcdlift.operations.keyspace import leases
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.mirror import Mirror
from etcdlift.operations.keyspace.reconcile import read_pairs


class Ownership:
    def __init__(self, migration: Migration) -> None:
        self.cut_at = migration.seal.revision if migration.seal and migration.revisions else None
        self._offered, self._scope, self._ledger = migration.offered, migration.scope, Ledger(migration)
        self._shared, self._moved = set(migration.shared), set(map(_top, migration.roots))

    def is_as_copied(self, kv: Any) -> bool:
        return self._ledger.owns(kv.mod_revision)

    def is_copy(self, kv: Any) -> bool:
        """Returns whether the copy wrote the key, even if a client has changed it since the cut-over."""
        if self.cut_at and kv.mod_revision > self.cut_at and self._ledger.owns(kv.create_revision):
            return True
        return self.is_as_copied(kv)

    def may_be_migrated_clients(self, key: bytes) -> bool:
        """Returns whether a migrated client may own the key. It errs towards yes: never delete by it."""
        path = to_text(key)
        if not (key.startswith(b"/") and path in self._offered):
            return False
        return _top(path) not in self._shared or bool({_top(path), "/"} & self._moved)

    def divide(self, kvs: Iterable[Any], directories: Collection[str]) -> tuple[list[Any], list[bytes]]:
        """Returns the key-values to delete, and the new keys that stay because their writer is not known.

        `directories` are the application's own, which moved from v2. A key that was created in one after
        the cut-over is the application's, unless another v3 client was seen there before.
        """
        delete, unproved, shared, new = [], [], set[str](), []
        for kv in kvs:
            if self.is_copy(kv):
                delete.append(kv)
            elif self.cut_at:
                path = to_text(kv.key)
                directory = next((parent for parent in ancestors(path) if parent in directories), "")
                if kv.create_revision > self.cut_at:
                    new.append((kv, path, directory))
                else:
                    shared.add(directory)
        all_shared_are_known = len(self._shared) < MOST_PATHS
        for kv, path, directory in new:
            alone = all_shared_are_known and directory not in shared and _top(path) not in self._shared
            if directory and alone and path in self._scope:
                delete.append(kv)
            elif self.may_be_migrated_clients(kv.key):
                unproved.append(kv.key)
        return delete, unproved


def _top(path: str) -> str:
    return "/".join(path.split("/")[:2])


def lacking_in_v2(
    mirror: Mirror, leader: Member, migration: Migration, began: float, *, v2_is_live: bool, txn_ops: int
) -> list[bytes]:
    """Returns the copied keys that v2 no longer holds, apart from those that have expired there.

    `began` is no later than the copy. While `v2_is_live`, its clients delete keys as they please, so
    keys are returned only if none is left. After a look that found none, the next reads only what changed.
    """
    v3, ownership = leader.api.v3, Ownership(migration)
    mirror.catch_up()
    keys, mirror.touched = None if v2_is_live else mirror.touched, None
    held, gone = 0, []
    for row, kv in read_pairs(mirror, v3, keys, txn_ops):
        if kv is not None and ownership.is_copy(kv):
            # A later v2 write may change a value. An older one means that v2 was put back.
            compared = row and ownership.is_as_copied(kv) and row.modified <= migration.v2_index
            if row is None or (compared and row.value != kv.value):
                gone.append((kv.key, kv.lease, ownership.is_as_copied(kv)))
            else:
                held += 1
    if v2_is_live and held:
        return []
    # Where a client has written a key since, only the history has the lease that the copy gave it.
    changed, copied_leases = [key for key, _, as_copied in gone if not as_copied], {}
    with suppress(Compacted):
        copied_leases = {
            kv.key: kv.lease for kv in v3.get_each(changed, ownership.cut_at or 0, txn_ops) if kv
        }
    now = ServerClock(leader.host).now()

    def expired(key: bytes, lease: int, as_copied: bool) -> bool:
        if as_copied or key in copied_leases:
            return leases.may_have_expired_in_v2(copied_leases.get(key, lease), began, now)
        return bool(lease)

    lacking = [key for key, lease, as_copied in gone if not expired(key, lease, as_copied)]
    if not lacking:
        mirror.touched = set()
    return lacking
