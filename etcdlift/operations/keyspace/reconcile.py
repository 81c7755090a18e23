"""The copy's decisions: pairs each v2 key with its v3 key, chooses the write, and batches the writes."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from etcdlift.etcd.lease_ids import first_sibling
from etcdlift.etcd.limits import MAX_TXN_OPS
from etcdlift.etcd.v3 import FIRST, PAST, V3, cuts_between
from etcdlift.operations.keyspace import leases
from etcdlift.operations.keyspace.mirror import Mirror, Row

Pair = tuple[Row | None, Any | None]  # what v2 has, and v3's key-value


def paired(rows: Iterator[Row], kvs: Iterator[Any]) -> Iterator[Pair]:
    """Joins rows and key-values by key. Both must be in key order."""
    row = next(rows, None)
    kv = next(kvs, None)
    while row or kv is not None:
        if kv is None or (row and row.key < kv.key):
            yield row, None
            row = next(rows, None)
        elif not row or kv.key < row.key:
            yield None, kv
            kv = next(kvs, None)
        else:
            yield row, kv
            row = next(rows, None)
            kv = next(kvs, None)


def read_pairs(
    mirror: Mirror, v3: V3, keys: Collection[bytes] | None = None, txn_ops: int = MAX_TXN_OPS
) -> Iterator[Pair]:
    """Pairs `keys`, or by default all keys. It reads the latest revision, so no compaction can fail it."""
    if keys is None:
        return paired(mirror.rows(), v3.scan(FIRST, PAST, 0, cuts=cuts_between(mirror.sizes())))
    chosen = sorted(keys)
    return zip(map(mirror.row, chosen), v3.get_each(chosen, 0, txn_ops), strict=True)


class Write(NamedTuple):
    key: bytes
    value: bytes | None  # None deletes
    lease: int
    seen: int  # the key's revision when it was read; 0 if it was absent

    @property
    def size(self) -> int:
        return 2 * len(self.key) + len(self.value or b"") + 48


def decide(
    pair: Pair, now: float, generation: int, owns: Callable[[int], bool], by_rule: Callable[[int], int]
) -> Write | Literal["conflict"] | None:
    """Chooses the write for one key. `owns` tells the copy's revisions; `by_rule` gives a TTL's lease."""
    row, kv = pair
    if row is None or (row.expires is not None and row.expires <= now):
        return Write(kv.key, None, 0, kv.mod_revision) if kv is not None and owns(kv.mod_revision) else None
    if row.expires is None:
        lease = by_rule(row.rule_ttl) if row.rule_ttl else 0
        if kv is not None and first_sibling(kv.lease) == lease:
            lease = kv.lease
    elif kv is not None and leases.fits(kv.lease, row.expires, now, generation):
        lease = kv.lease
    else:
        lease = leases.lease_for(row.expires, now, generation)
    if kv is None:
        return Write(row.key, row.value, lease, 0)
    if (kv.value, kv.lease) == (row.value, lease):
        return None
    return Write(row.key, row.value, lease, kv.mod_revision) if owns(kv.mod_revision) else "conflict"


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


_W = TypeVar("_W", bound=_Sized)


def batched(writes: Iterable[_W], most: int, most_bytes: int) -> Iterator[list[_W]]:
    """Yields batches within both limits. A write that is larger than `most_bytes` goes alone."""
    batch: list[_W] = []
    size = 0
    for write in writes:
        if batch and (len(batch) >= most or size + write.size > most_bytes):
            yield batch
            batch = []
            size = 0
        batch.append(write)
        size += write.size
    if batch:
        yield batch
