"""Whose a v3 key is, and so whether a rollback may delete it; and whether v2 still holds the copied keys."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal

from etcdlift.base import to_text
from etcdlift.cluster import Member
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.state.journal import MOST_PATHS, Migration
from etcdlift.cluster.transform import is_lock
from etcdlift.etcd.v3 import Compacted
from etcdlift.names import ancestors, covers
from etcdlift.operations.keyspace import leases
from etcdlift.operations.keyspace.mirror import Mirror
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.operations.keyspace.reconcile import read_pairs
from etcdlift.path_set import PathSet
from etcdlift.ranges import includes

# own: the wave's, so a rollback deletes it. unsure: it may be another v3 client's, so it stays in v3.
# lock: the application makes it again under its own lease. other: it is not touched.
Claim = Literal["own", "unsure", "lock", "other"]
COPIED_BACK = ("own", "unsure")  # what a rollback that keeps writes copies back to v2


class Ownership:
    """Tells a wave's keys from other v3 clients'. It needs each key's metadata, and not its value."""

    def __init__(self, wave: Migration) -> None:
        self.cut_at = wave.seal.revision if wave.seal and wave.revisions else 0  # 0 before the cut-over
        self.roots = set(wave.roots)  # the outermost directories that moved
        self._wave = wave
        self._offered = wave.offered
        self._shared = set(wave.shared)
        self._moved_tops = set(map(_top, wave.roots))

    def claim(self, kv: Any, is_in_own_directory: Callable[[str], bool]) -> Claim:
        """The one rule. A key is the wave's if the copy made it, or if it is new in the wave's own directory.

        A new key is in doubt wherever another v3 client was seen before the cut-over.
        """
        if self.is_copy(kv):
            return "own"
        if not self.cut_at or kv.create_revision <= self.cut_at:
            return "other"
        path = to_text(kv.key)
        may_be_shared = _top(path) in self._shared or len(self._shared) >= MOST_PATHS
        return "own" if not may_be_shared and is_in_own_directory(path) else "unsure"

    def is_as_copied(self, kv: Any) -> bool:
        return self._copy_wrote(kv.mod_revision)

    def is_copy(self, kv: Any) -> bool:
        """Returns whether the copy wrote the key, even if a client has changed it since the cut-over."""
        if self.cut_at and kv.mod_revision > self.cut_at and self._copy_wrote(kv.create_revision):
            return True
        return self.is_as_copied(kv)

    def is_untouched(self, revision: int) -> bool:
        """Returns whether a key of this revision is as at the cut-over, but for a renewed lease."""
        return revision <= self.cut_at or self._copy_wrote(revision)

    def may_belong_to_moved_client(self, key: bytes) -> bool:
        """Returns whether a migrated client may own the key. It errs towards yes: never delete by it."""
        path = to_text(key)
        if not (key.startswith(b"/") and path in self._offered):
            return False
        return _top(path) not in self._shared or bool({_top(path), "/"} & self._moved_tops)

    def divide(self, kvs: Iterable[Any], directories: Collection[str]) -> tuple[list[Any], list[bytes]]:
        """Returns the key-values to delete, and the new keys that stay because their writer is not known.

        `directories` are the application's own. One does not count if it also holds an older client's key.
        """
        scope = self._wave.scope
        with_older_keys = {""}

        def directory_of(path: str) -> str:
            return next((parent for parent in ancestors(path) if parent in directories), "")

        def is_in_own_directory(path: str) -> bool:
            return directory_of(path) not in with_older_keys and path in scope

        candidates = []
        for kv in kvs:
            if self.claim(kv, is_in_own_directory) != "other":
                candidates.append(kv)
            elif directories:
                with_older_keys.add(directory_of(to_text(kv.key)))
        # Judged again, now that all the older keys have been seen.
        delete = []
        unproved = []
        for kv in candidates:
            if self.claim(kv, is_in_own_directory) == "own":
                delete.append(kv)
            elif self.may_belong_to_moved_client(kv.key):
                unproved.append(kv.key)
        return delete, unproved

    def _copy_wrote(self, revision: int) -> bool:
        return includes(self._wave.revisions, revision)


class Claims(Ownership):
    """Ownership for a rollback that keeps writes. It claims more, since v2 gets each claimed key."""

    def __init__(
        self,
        wave: Migration,
        policies: Policies,
        prefixes: Sequence[str],
        kept_out: Sequence[str] = (),
        *,
        owners_are_known: bool = False,
    ) -> None:
        """`policies` are the cluster's, and `prefixes` those that the wave's applications call their own.

        Keys under the prefixes `kept_out` stay in v3. With `owners_are_known`, no client of the wave has
        keys outside `prefixes`.
        """
        super().__init__(wave)
        assert wave.seal
        self.cut_at = wave.seal.revision
        self._as_moved = policies.as_moved_by(wave).within(~PathSet((prefix, True) for prefix in kept_out))
        # What the wave skipped has no copy, so its absence from v3 is no delete.
        self.policies = self._as_moved.within(~PathSet(wave.skipped))
        self._prefixes = prefixes
        self._owners_are_known = owners_are_known

    def of(self, kv: Any) -> Claim:
        """Returns `claim`, corrected for locks, for paths that did not move, and for keys in both stores."""
        key = to_text(kv.key)
        entry = self.policies.policy(key)
        if entry.policy in ("skip", "leave"):
            skipped = self._as_moved.policy(key).policy == "skip"
            is_new = kv.create_revision > self.cut_at
            return "lock" if skipped and kv.lease and is_new and self._is_declared(key) else "other"
        if entry.transform and is_lock(self.policies.transform(entry.transform), key, kv.lease):
            return "lock"
        claim = self.claim(kv, self._is_in_moved_directory)
        if claim == "other" and not self.is_in_v2_already(kv) and self._is_in_moved_directory(key):
            return "unsure"  # it was in v3 before the copy, and may have been in v2 as well
        if claim == "unsure" and self._is_a_neighbours(kv):
            return "other"
        return claim

    def is_copy(self, kv: Any) -> bool:
        """Returns whether the copy or the rebuild created the key, whoever has changed it since."""
        if kv.create_revision > self.cut_at:
            return False
        return self._wave.strategy == "rebuild" or self._copy_wrote(kv.create_revision)

    def is_in_v2_already(self, kv: Any) -> bool:
        """Returns whether the key is still the copy of one that v2 has kept."""
        return self.is_untouched(kv.mod_revision) and not self._wave.v2_removed

    def _is_a_neighbours(self, kv: Any) -> bool:
        """Returns whether the key lies where another v3 client had keys, and the wave's clients have none."""
        key = to_text(kv.key)
        if not self._owners_are_known or self._is_in_moved_directory(key):
            return False
        return _top(key) in self._shared and not self.may_belong_to_moved_client(kv.key)

    def _is_declared(self, key: str) -> bool:
        return any(covers(prefix, key) for prefix in self._prefixes if prefix != "/")

    def _is_in_moved_directory(self, key: str) -> bool:
        return not self.roots.isdisjoint(ancestors(key)) or self._is_declared(key)


def _top(path: str) -> str:
    return "/".join(path.split("/")[:2])


def lacking_in_v2(
    mirror: Mirror, leader: Member, migration: Migration, began: float, *, v2_is_live: bool, txn_ops: int
) -> list[bytes]:
    """Returns the copied keys that v2 no longer holds, apart from those that have expired there.

    `began` is no later than the copy. While `v2_is_live`, its clients delete keys as they please, so
    keys are returned only if none is left. After a look that found none, the next reads only what changed.
    """
    v3 = leader.api.v3
    ownership = Ownership(migration)
    mirror.catch_up()
    keys = None if v2_is_live else mirror.touched
    mirror.touched = None
    holds_any = False
    gone = []  # each key with its lease, and whether it is as copied
    for row, kv in read_pairs(mirror, v3, keys, txn_ops):
        if kv is None or not ownership.is_copy(kv):
            continue
        as_copied = ownership.is_as_copied(kv)
        # A later v2 write may change a value. An older one means that v2 was put back.
        if row is None or (as_copied and row.modified <= migration.v2_index and row.value != kv.value):
            gone.append((kv.key, kv.lease, as_copied))
        else:
            holds_any = True
    if v2_is_live and holds_any:
        return []
    # Where a client has written a key since, only the history has the lease that the copy gave it.
    changed = [key for key, _, as_copied in gone if not as_copied]
    copied_leases = {}
    with suppress(Compacted):
        copied_leases = {kv.key: kv.lease for kv in v3.get_each(changed, ownership.cut_at, txn_ops) if kv}
    now = ServerClock(leader.host).now()

    def expired(key: bytes, lease: int, as_copied: bool) -> bool:
        if as_copied or key in copied_leases:
            return leases.may_have_expired_in_v2(copied_leases.get(key, lease), began, now)
        return bool(lease)

    lacking = [key for key, lease, as_copied in gone if not expired(key, lease, as_copied)]
    if not lacking:
        mirror.touched = set()
    return lacking
