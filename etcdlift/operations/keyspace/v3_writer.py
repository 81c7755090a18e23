"""The one loop that puts keys on leases: for the copy, for `reattach-ttls`, and after elections."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from etcdlift.cluster.clock import ServerClock
from etcdlift.etcd.limits import Limits
from etcdlift.etcd.v3 import V3, Rejected, rpc
from etcdlift.operations.keyspace.deletion import add_deletion
from etcdlift.operations.keyspace.leases import LeaseBook
from etcdlift.operations.keyspace.pacing import paced
from etcdlift.operations.keyspace.reconcile import Write, batched

Committed = tuple[list[Write], int]  # a transaction's writes and its revision, which is 0 if it failed


@dataclass
class V3Writer:
    """Takes the writes in chunks. It grants a chunk's leases, and then sends its transactions."""

    v3: V3
    clock: ServerClock
    book: LeaseBook
    limits: Limits
    chunk_writes: int = 2000  # few, so that a rule's lease is still young at its last key
    chunk_bytes: int = 8 << 20
    rate: int | None = None  # keys a second
    new_transaction: Callable[[], Any] = rpc.TxnRequest
    group_of: Callable[[Write], Hashable] = lambda write: None  # no transaction mixes groups
    may_write: Callable[[list[Write]], bool] = lambda chunk: True
    after_chunk: Callable[[], object] = lambda: None

    def write(self, writes: Iterable[Write], per_transaction: int) -> Iterator[Committed]:
        """Yields each transaction. One fails if a key of it has changed, so read its keys again."""
        chunk_writes = min(self.chunk_writes, self.rate or self.chunk_writes)
        for chunk in batched(writes, chunk_writes, self.chunk_bytes):
            if not self.may_write(chunk):
                continue
            # Granted while etcd is idle: a lease that queued behind writes would start late.
            self.book.grant(self.v3, self.clock, {write.lease for write in chunk})
            groups = defaultdict[Hashable, list[Write]](list)
            for write in chunk:
                groups[self.group_of(write)].append(write)
            batches: list[list[Write]] = []
            for group in groups.values():
                batches += batched(group, per_transaction, self.limits.batch_bytes)
            yield from self.commit(batches)
            self.after_chunk()

    def commit(self, batches: list[list[Write]]) -> Iterator[Committed]:
        requests = map(self._transaction, paced(batches, self.rate))
        for batch, reply in zip(batches, self.v3.bulk("Txn", requests), strict=True):
            if not isinstance(reply, Rejected):
                yield batch, reply.header.revision if reply.succeeded else 0
            elif "lease not found" in reply.what:
                self.book.forget({write.lease for write in batch})
                yield batch, 0
            else:
                raise reply

    def _transaction(self, batch: list[Write]) -> Any:
        request = self.new_transaction()
        for write in batch:
            if write.value is None:
                add_deletion(request, write)
                continue
            request.compare.add(key=write.key, target=rpc.Compare.MOD, mod_revision=write.seen)
            put = request.success.add().request_put
            put.key = write.key
            put.value = write.value
            put.lease = write.lease
        return request
