"""In which store a path was live at some moment, and which keys are etcdlift's own."""

from collections.abc import Callable
from typing import Any

from etcdlift.cluster import Cluster
from etcdlift.cluster.state.journal import Migration
from etcdlift.etcd import jump_seed
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.ownership import Ownership
from etcdlift.operations.keyspace.policy import Policies, policies_after
from etcdlift.operations.prefix.past import ReadV3
from etcdlift.operations.versions.hop import FIRST_KEY
from etcdlift.ranges import merged
from etcdlift.run import raise_by_writes

_MARKERS = (b"etcdlift/", b"etcdlift0")
_COMPACTION_NOTE = b"compact_rev_key"  # an API server's record of the history, which no restore takes back


class Stores:
    """Where the clients kept their keys, by the journal of one moment."""

    def __init__(self, cluster: Cluster, migration: Migration | None) -> None:
        self._migration = migration
        waves = [wave for wave in (migration.waves if migration else ()) if wave.cut_over_at]
        self._moved = [(wave, policies_after(cluster, wave)) for wave in waves]
        self.cut_overs = [wave.cut_over_at for wave in waves]

    def mover_of(self, path: str) -> Policies | None:
        """Returns the policies of the wave that took the path off v2, or None if v2 is live there."""
        return next((own for _, own in self._moved if own.policy(path).policy != "leave"), None)

    def may_use_v2(self, root: str) -> bool:
        """Returns whether v2 may be live anywhere at or under the path."""
        return all(policies.holds_left(root) for _, policies in self._moved)

    def may_be_moved_clients(self, key: bytes) -> bool:
        """Returns whether a v3 key may be a migrated client's. It errs towards yes."""
        return any(Ownership(wave).may_belong_to_moved_client(key) for wave, _ in self._moved)

    def own_keys(self, read: ReadV3) -> Callable[[Any], bool]:
        """Returns a test for key-values that are no client's: markers, and a copy before its cut-over."""
        wave = self._migration or Migration(strategy="online", tokens=[])
        ledgers = [Ledger(one) for one in wave.waves]
        markers = {
            kv.key: kv.mod_revision
            for kv in (read([_MARKERS]) if self._migration else ())
            if any(ledger.is_marker(kv.key) for ledger in ledgers)
        }
        revisions = [] if wave.cut_over_at else [*wave.revisions, *((at, at) for at in markers.values())]
        copy = Ownership(wave.model_copy(update={"revisions": merged(revisions)}))
        names = {*markers, raise_by_writes.V3_KEY, jump_seed.KEY, FIRST_KEY, _COMPACTION_NOTE}
        return lambda kv: kv.key in names or copy.is_as_copied(kv)
