"""A digest of the v3 store, by which it can be checked once v2 is gone."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

from etcdlift.cluster.state.journal import StoreDigest
from etcdlift.etcd.v3 import FIRST, PAST, V3, cuts_between


class RunningDigest:
    """The digest is a sum of hashes, so that single keys can be taken out and put in."""

    def __init__(self, *, with_revisions: bool = False) -> None:
        self._with_revisions = with_revisions
        self._keys = 0
        self._sum = 0

    def add(self, kv: Any | None, sign: int = 1) -> None:
        """Puts a key-value in, or with a `sign` of -1 takes it out."""
        if kv is not None:
            head = b"%d %d %s" % (len(kv.key), kv.lease, kv.key)
            if self._with_revisions:
                head += b" %d %d %d " % (kv.create_revision, kv.mod_revision, kv.version)
            self._keys += sign
            self._sum += sign * int.from_bytes(hashlib.sha1(head + kv.value, usedforsecurity=False).digest())

    def digest(self, revision: int) -> StoreDigest:
        return StoreDigest(revision=revision, keys=self._keys, digest=f"{self._sum % (1 << 160):040x}")


def digests_of(
    stores: Iterable[V3],
    revision: int,
    start: bytes = FIRST,
    end: bytes = PAST,
    *,
    with_revisions: bool = False,
) -> Iterator[StoreDigest]:
    """Yields each store's digest in turn, which bounds memory. The first's sizes page the others."""
    cuts: list[bytes] = []
    for v3 in stores:
        running = RunningDigest(with_revisions=with_revisions)
        cuts = cuts_between(_counted(v3.scan(start, end, revision, cuts=cuts), running))
        yield running.digest(revision)


def digest_of_unchanged(v3: V3, revision: int) -> StoreDigest:
    """Returns the digest of the keys that nobody has written since `revision`, which may be compacted.

    It equals the digest of that revision if, and only if, it has as many keys and the store is undamaged.
    """
    running = RunningDigest()
    for kv in v3.scan(FIRST, PAST, 0):
        if kv.mod_revision <= revision:
            running.add(kv)
    return running.digest(revision)


def _counted(kvs: Iterable[Any], running: RunningDigest) -> Iterator[tuple[bytes, int]]:
    for kv in kvs:
        running.add(kv)
        yield kv.key, kv.ByteSize()
