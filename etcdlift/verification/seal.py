"""A digest of the v3 store, by which it can be checked once v2 is gone."""

import hashlib
from typing import Any

from etcdlift.etcd.v3 import V3
from etcdlift.state.journal import Seal

FIRST, PAST = b"/", b"0"


class Tally:
    """A sum, so that single keys can be taken out and put in."""

    def __init__(self) -> None:
        self._keys = 0
        self._sum = 0

    def add(self, kv: Any | None, sign: int = 1) -> None:
        if kv is not None:
            head = b"%d %d %s" % (len(kv.key), kv.lease, kv.key)
            self._keys += sign
            self._sum += sign * int.from_bytes(hashlib.sha1(head + kv.value, usedforsecurity=False).digest())

    def seal(self, revision: int) -> Seal:
        return Seal(revision=revision, keys=self._keys, digest=f"{self._sum % (1 << 160):040x}")


def seal_of(v3: V3, revision: int, start: bytes = FIRST, end: bytes = PAST) -> Seal:
    tally = Tally()
    for kv in v3.scan(start, end, revision):
        tally.add(kv)
    return tally.seal(revision)
