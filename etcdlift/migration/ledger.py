"""Which v3 revisions are the copy's own, so that it never overwrites or deletes anyone else's key.

Each transaction also writes a marker, whose revision is the transaction's. That survives a kill at any
moment. After each pass the markers become ranges in the journal and are deleted.
"""

import secrets
from bisect import bisect_right
from itertools import count
from typing import Any

from etcdlift.etcd.v3 import V3, rpc
from etcdlift.state.journal import Migration
from etcdlift.state.ranges import merged

# Every migrated key starts with a slash, so these cannot collide with one.
START, END = b"etcdlift/", b"etcdlift0"
_OWNER = START + b"owner"


class Ledger:
    def __init__(self, migration: Migration) -> None:
        self._migration = migration
        self._token = secrets.token_hex(8).encode()
        self._numbers = count()

    def owns(self, revision: int) -> bool:
        ranges = self._migration.revisions
        at = bisect_right(ranges, revision, key=lambda pair: pair[0])
        return at > 0 and revision <= ranges[at - 1][1]

    def claim(self, v3: V3) -> None:
        """From here on, transactions of an earlier run that are still on their way fail."""
        v3.call("Put", rpc.PutRequest(key=_OWNER, value=self._token))

    def transaction(self) -> Any:
        marker = rpc.PutRequest(key=b"%s%s/%d" % (START, self._token, next(self._numbers)))
        still_owner = rpc.Compare(key=_OWNER, target=rpc.Compare.VALUE, value=self._token)
        return rpc.TxnRequest(compare=[still_owner], success=[rpc.RequestOp(request_put=marker)])

    def read_markers(self, v3: V3) -> None:
        found = ((kv.mod_revision, kv.mod_revision) for kv in v3.scan(START, END, 0, keys_only=True))
        self._migration.revisions = merged([*self._migration.revisions, *found])

    def clear_markers(self, v3: V3) -> None:
        """Only once the journal has been saved."""
        v3.call("DeleteRange", rpc.DeleteRangeRequest(key=START, range_end=END), 60)

    def raise_revision(self, v3: V3, above: int) -> None:
        puts = (rpc.PutRequest(key=_OWNER, value=self._token) for _ in range(above + 1 - v3.revision()))
        for _ in v3.pipeline("Put", puts, 128):
            pass
