"""Deletes applications' keys from v2 or v3. Each deletion begins by passing `require_proof`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, tee
from operator import methodcaller
from typing import Any

from etcdlift.base import AtRisk, each, require_proof
from etcdlift.etcd.limits import Limits
from etcdlift.etcd.v2 import V2
from etcdlift.etcd.v3 import V3, Rejected, rpc
from etcdlift.names import ancestors
from etcdlift.operations.keyspace.copier import guarded
from etcdlift.operations.keyspace.mirror import Mirror
from etcdlift.operations.keyspace.reconcile import Write, batched


def delete_from_v3(v3: V3, kvs: Iterable[Any], limits: Limits, look: Callable[[], Iterable[AtRisk]]) -> None:
    """Deletes the keys, skipping a batch in which one has changed. `look` finds what is at risk."""
    require_proof("delete the copy in v3", look)
    writes = (Write(kv.key, None, 0, kv.mod_revision) for kv in kvs)
    batches, sent = tee(batched(writes, limits.txn_ops, limits.batch_bytes))
    requests = (guarded(rpc.TxnRequest(), batch) for batch in sent)
    for batch, reply in zip(batches, v3.bulk("Txn", requests), strict=True):
        if isinstance(reply, Rejected):
            if "quota is reached" not in reply.what:
                raise reply
            _delete_without_transaction(v3, batch)


def _delete_without_transaction(v3: V3, batch: Sequence[Write]) -> None:
    """Over its quota, old etcd takes no transaction. It takes no put either, so one more look is enough."""
    reads = (rpc.RangeRequest(key=write.key, keys_only=True) for write in batch)
    revisions = {kv.key: kv.mod_revision for reply in v3.pipeline("Range", reads, 64) for kv in reply.kvs}
    unchanged = (write.key for write in batch if revisions.get(write.key) == write.seen)
    list(v3.pipeline("DeleteRange", (rpc.DeleteRangeRequest(key=key) for key in unchanged), 64))


class V2Deletion:
    """Comes in two steps, so that the journal can be saved between the proof and the first delete."""

    def __init__(self, mirror: Mirror, look: Callable[[], Iterable[AtRisk]]) -> None:
        """Raises NotProved if `look`, which must refresh the mirror, finds anything at risk."""
        require_proof("purge v2", look)
        self._mirror = mirror

    def run(self, v2: V2, roots: Collection[str], tick: Callable[[], None]) -> None:
        """Deletes, at and under `roots`, each key that is as the mirror has it, and each empty directory.

        A recursive delete would take along whatever a client has written since the proof.
        """
        mirror, tops = self._mirror, set(roots)

        def delete(node: tuple[str, dict[str, object]]) -> None:
            tick()
            path, conditions = node
            if path in tops or not tops.isdisjoint(ancestors(path)):
                v2.delete(path, **conditions)

        def delete_all(nodes: Iterator[tuple[str, dict[str, object]]]) -> None:
            while batch := list(islice(nodes, 2000)):
                each(delete, batch, 32)

        delete_all((row.path, {"prevIndex": row.modified}) for row in mirror.rows())
        others = chain(mirror.stored("fence"), mirror.stored("skip"), mirror.stored("unfit"))
        keys = (node for node in others if not node.is_directory)
        delete_all((node.path, {"prevIndex": node.modified}) for node in keys)
        rest = [
            *(node.path for node in mirror.stored("skip") if node.is_directory),
            *mirror.paths("directory"),
        ]
        depth = methodcaller("count", "/")
        for _, level in groupby(sorted(rest, key=depth, reverse=True), depth):
            delete_all((path, {"dir": "true"}) for path in level)
