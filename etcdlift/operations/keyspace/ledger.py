"""Which v3 revisions are the copy's own, so that it never overwrites or deletes anyone else's key.

Each transaction also writes a marker, whose revision is the transaction's. That survives a kill at any
moment. A marker is known by a random token in its name, which the journal had first. After each pass the
markers become ranges in the journal and are deleted.
"""

import re
import secrets
from itertools import count
from typing import Any

from etcdlift.cluster.state.journal import Migration
from etcdlift.etcd.v3 import V3, rpc
from etcdlift.ranges import includes, merged

# Every migrated key starts with a slash, so these cannot collide with one.
_START = b"etcdlift/"
_END = b"etcdlift0"
_MARKER = re.compile(rb"etcdlift/([0-9a-f]{16})/(?:\d+|owner)")
_OLD_CLAIM = b"etcdlift/owner"  # goes with a journal that records no tokens


class Ledger:
    def __init__(self, migration: Migration) -> None:
        self._migration = migration
        self._token = secrets.token_hex(8)
        self._numbers = count()

    def owns(self, revision: int) -> bool:
        return includes(self._migration.revisions, revision)

    def is_marker(self, key: bytes) -> bool:
        match = _MARKER.fullmatch(key)
        tokens = self._migration.tokens
        if tokens is None:
            return bool(match) or key == _OLD_CLAIM
        return bool(match and match[1].decode() in tokens)

    def record_token(self, migration: Migration) -> None:
        """Adds this attempt's token to `migration`, which must be saved before `claim`."""
        migration.tokens = list(dict.fromkeys([*(migration.tokens or ()), self._token]))

    def claim(self, v3: V3) -> None:
        """Takes over the copy, so that an earlier run's transactions that are still in flight fail."""
        self._drop_old_claim(v3)
        v3.call("Put", self._claim())

    def transaction(self) -> Any:
        """Returns a transaction that writes a marker, and fails if a later attempt has taken over."""
        claim = self._claim()
        marker = rpc.PutRequest(key=b"%s%s/%d" % (_START, claim.value, next(self._numbers)))
        still_owner = rpc.Compare(key=claim.key, target=rpc.Compare.VALUE, value=claim.value)
        return rpc.TxnRequest(compare=[still_owner], success=[rpc.RequestOp(request_put=marker)])

    def read_markers(self, v3: V3) -> None:
        """Adds the markers' revisions to the wave's."""
        self.recover_tokens(v3)
        if self._migration.tokens:
            kvs = (kv for kv in v3.scan(_START, _END, 0, keys_only=True) if self.is_marker(kv.key))
            found = ((kv.mod_revision, kv.mod_revision) for kv in kvs)
            self._migration.revisions = merged([*self._migration.revisions, *found])

    def recover_tokens(self, v3: V3) -> None:
        """Where an unfinished copy's journal records no tokens, takes them from keys in a marker's form."""
        migration = self._migration
        if migration.tokens is None and migration.strategy == "online" and not migration.seal:
            tokens = set()
            for kv in v3.scan(_START, _END, 0):
                if kv.key == _OLD_CLAIM and re.fullmatch(rb"[0-9a-f]{16}", kv.value):
                    tokens.add(kv.value.decode())
                elif (match := _MARKER.fullmatch(kv.key)) and (kv.value, kv.lease, kv.version) == (b"", 0, 1):
                    tokens.add(match[1].decode())
            migration.tokens = sorted(tokens)

    def clear_markers(self, v3: V3) -> None:
        """Deletes the markers. Call it only once the journal has been saved with their revisions."""
        self._drop_old_claim(v3)
        for token in self._migration.tokens or ():
            folder = _START + token.encode()
            v3.call("DeleteRange", rpc.DeleteRangeRequest(key=folder + b"/", range_end=folder + b"0"), 60)

    def raise_revision(self, v3: V3, above: int) -> None:
        puts = (self._claim() for _ in range(above + 1 - v3.revision()))
        for _ in v3.pipeline("Put", puts, 128):
            pass

    def _claim(self) -> Any:
        """Returns the put of this attempt's token, into a key that all attempts at one migration share."""
        assert self._migration.tokens
        key = b"%s%s/owner" % (_START, self._migration.tokens[0].encode())
        return rpc.PutRequest(key=key, value=self._token.encode())

    def _drop_old_claim(self, v3: V3) -> None:
        earlier = {token.encode() for token in self._migration.tokens or () if token != self._token}
        if earlier and (kv := next(v3.get_each([_OLD_CLAIM], 0))) is not None and kv.value in earlier:
            v3.call("DeleteRange", rpc.DeleteRangeRequest(key=_OLD_CLAIM))
