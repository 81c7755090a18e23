"""The one place where applications' keys are deleted, from v2 or from v3.

A key is deleted only if it is still as it was read. A large v2 directory is deleted at once, if the log shows
that it is as it was read, since one request for each key takes minutes. A write that slips in between is
then put back.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby, tee
from operator import methodcaller
from typing import Any

from etcdlift.base import AtRisk, require_proof
from etcdlift.cluster import Cluster, Member, pick
from etcdlift.etcd.lease_ids import deadline_of
from etcdlift.etcd.limits import Limits
from etcdlift.etcd.v2 import V2
from etcdlift.etcd.v3 import V3, Rejected, rpc
from etcdlift.names import REPLACEMENT, ancestors, as_in_json, is_within
from etcdlift.operations.keyspace import leases
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.mirror import Mirror, Row, Stored
from etcdlift.operations.keyspace.ownership import Ownership
from etcdlift.operations.keyspace.pacing import each_paced
from etcdlift.operations.keyspace.reconcile import Write, batched
from etcdlift.operations.keyspace.slipped import Deleting, NotPutBack, put_back_slipped

Look = Callable[[], Iterable[AtRisk]]  # finds what a deletion would put at risk
Note = Callable[[Deleting | None], None]
AT_ONCE_FROM = 500  # keys in a directory
_ROUNDS = 8  # a batch is skipped if one of its keys expires meanwhile


def remove_wave(
    cluster: Cluster, ownership: Ownership, find: Callable[[V3], Iterable[Any] | None], look: Look
) -> bool:
    """Deletes from v3 the keys that `find` returns, until it returns None.

    Then revokes the copy's empty leases. Returns False if the keys keep changing.
    """
    copy_leases: set[int] = set()  # a client's own lease runs out by itself

    def noting_leases(kvs: Iterable[Any]) -> Iterator[Any]:
        for kv in kvs:
            if kv.lease and ownership.is_untouched(kv.mod_revision):
                copy_leases.add(kv.lease)
            yield kv

    for _ in range(_ROUNDS):
        v3 = pick(cluster.members, leader=True).api.v3
        kvs = find(v3)
        if kvs is None:
            leases.revoke_unused(v3, copy_leases)
            return True
        delete_from_v3(v3, noting_leases(kvs), cluster.limits, look)
    return False


def delete_from_v3(v3: V3, kvs: Iterable[Any], limits: Limits, look: Look) -> None:
    """Deletes the keys, skipping a batch in which one has changed. `look` must find nothing at risk."""
    require_proof("delete the copy in v3", look)

    def transaction(batch: list[Write]) -> Any:
        request = rpc.TxnRequest()
        for write in batch:
            add_deletion(request, write)
        return request

    writes = (Write(kv.key, None, 0, kv.mod_revision) for kv in kvs)
    batches, sent = tee(batched(writes, limits.txn_ops, limits.batch_bytes))
    for batch, reply in zip(batches, v3.bulk("Txn", map(transaction, sent)), strict=True):
        if isinstance(reply, Rejected):
            if "quota is reached" not in reply.what:
                raise reply
            _delete_without_transaction(v3, batch)


def add_deletion(transaction: Any, write: Write) -> None:
    """Has the transaction delete the key, and fail if the key has changed since it was read."""
    transaction.compare.add(key=write.key, target=rpc.Compare.MOD, mod_revision=write.seen)
    transaction.success.add().request_delete_range.key = write.key


def _delete_without_transaction(v3: V3, batch: Sequence[Write]) -> None:
    """Over its quota, old etcd takes no transaction. It takes no put either, so one more look is enough."""
    reads = (rpc.RangeRequest(key=write.key, keys_only=True) for write in batch)
    revisions = {kv.key: kv.mod_revision for reply in v3.pipeline("Range", reads, 64) for kv in reply.kvs}
    unchanged = (write.key for write in batch if revisions.get(write.key) == write.seen)
    list(v3.pipeline("DeleteRange", (rpc.DeleteRangeRequest(key=key) for key in unchanged), 64))


def expire_if_overdue(v3: V3, lease: int, now: float) -> bool:
    """Deletes one of etcdlift's leases with its keys, if its deadline has passed. Returns whether it has."""
    is_overdue = deadline_of(lease) <= now
    if is_overdue:
        leases.revoke(v3, [lease])
    return is_overdue


def delete_from_v2(
    v2: V2, keys: Iterable[Row | Stored], tick: Callable[[], None], rate: int | None = None
) -> None:
    """Deletes each of the keys that has not been written since the mirror read it."""
    each_paced(lambda key: v2.delete(key.path, prevIndex=key.modified), keys, tick, rate)


def delete_key_from_v2(v2: V2, path: str, modified: int | None) -> bool:
    """Deletes a key that is still of that index, or with None an empty directory. Returns whether it did."""
    return v2.delete_if(path, dir="true") if modified is None else v2.delete_if(path, prevIndex=modified)


def delete_empty_directories(v2: V2, paths: Iterable[str], tick: Callable[[], None]) -> None:
    """Deletes those of the v2 directories that are empty, the deepest first."""
    depth = methodcaller("count", "/")
    for _, level in groupby(sorted(paths, key=depth, reverse=True), depth):
        each_paced(lambda path: v2.delete(path, dir="true"), level, tick)


def finish_deleting(member: Member, deleting: Deleting, note: Note) -> None:
    """Puts back what slipped in, and clears the note unless another try may do better."""
    try:
        put_back_slipped(member, deleting)
    except NotPutBack:
        note(None)
        raise
    note(None)


class V2Deletion:
    """A purge's deletes. In two steps, so that the journal can be saved after the proof."""

    def __init__(self, record: ChangeRecord, mirror: Mirror, look: Look) -> None:
        """Raises NotProved if `look`, which must refresh the mirror, finds anything at risk."""
        require_proof("purge v2", look)
        self._record = record
        self._mirror = mirror

    def run(self, member: Member, roots: Collection[str], tick: Callable[[], None], note: Note) -> None:
        """Deletes, at and under `roots`, each key that is as the mirror has it, and each empty directory.

        `note` must store what it is given, so that a run that resumes can call `put_back_slipped`.
        """
        rest = set(roots)
        for root in filter(self._is_worth_one_request, roots):
            tick()
            if self._delete_at_once(member, root, note):
                rest.remove(root)
        if rest:
            self._delete_each(member.api.v2, rest, tick)

    def _is_worth_one_request(self, root: str) -> bool:
        """A directory that expires goes key by key, since the log would not show its end."""
        top = self._mirror.at(root)
        if top is None or top.expires or REPLACEMENT in as_in_json(root):
            return False
        keys = 0
        for node in self._mirror.under(root):
            if node.handling == "leave":
                return False
            keys += not node.is_directory
        return keys >= AT_ONCE_FROM

    def _delete_at_once(self, member: Member, root: str, note: Note) -> bool:
        """Returns False, with nothing deleted, if the directory has been written since it was read."""
        v2 = member.api.v2
        deleting = Deleting(path=root, v2_index=v2.index(), raft_index=self._mirror.mark)
        note(deleting)
        self._record.mark()
        written = self._record.since(self._mirror.mark)
        if written is None or any(is_within(path, root) or is_within(root, path) for path in written):
            note(None)
            return False
        v2.delete(root)
        finish_deleting(member, deleting, note)
        return True

    def _delete_each(self, v2: V2, tops: set[str], tick: Callable[[], None]) -> None:
        mirror = self._mirror

        def is_due(path: str) -> bool:
            return path in tops or not tops.isdisjoint(ancestors(path))

        tick()
        delete_from_v2(v2, (row for row in mirror.rows() if is_due(row.path)), tick)
        others = chain(mirror.stored("fence"), mirror.stored("skip"), mirror.stored("unfit"))
        delete_from_v2(v2, (node for node in others if not node.is_directory and is_due(node.path)), tick)
        skipped = (node.path for node in mirror.stored("skip") if node.is_directory)
        delete_empty_directories(v2, filter(is_due, chain(skipped, mirror.paths("directory"))), tick)
