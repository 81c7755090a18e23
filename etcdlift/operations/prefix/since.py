"""What clients have created and deleted since the plan.

A write to a key that exists is guarded by that key's revision. An absent key has none, so only v3's history
and v2's log tell that a client has created it and deleted it again.
"""

from collections.abc import Iterator
from typing import Self

from pydantic import BaseModel

from etcdlift.base import to_bytes, to_text
from etcdlift.cluster import Cluster, Member, pick, serves_v2
from etcdlift.cluster.stored_v2 import open_log
from etcdlift.etcd import records
from etcdlift.etcd.v3 import Compacted
from etcdlift.etcd.wal import LogGap, WalReader
from etcdlift.names import ancestors
from etcdlift.operations.prefix.pair import Store
from etcdlift.operations.prefix.selection import Selection
from etcdlift.scratch_db import open_scratch_db

_REVISIONS_AT_ONCE = 20_000


class Point(BaseModel):
    """Where the cluster stood as the plan began."""

    cluster_id: str
    raft_index: int
    revision: int
    v2_index: int
    cut_overs: list[float | None]

    @classmethod
    def now(cls, cluster: Cluster) -> Self:
        leader = pick(cluster.members, leader=True)
        status = leader.api.v3.settled_status()
        return cls(
            cluster_id=status.cluster_id,
            raft_index=status.raft_index,
            revision=leader.api.v3.revision(),
            v2_index=leader.api.v2.index() if serves_v2(leader) else 0,
            cut_overs=[wave.cut_over_at for wave in cluster.journal.moved_waves],
        )

    def of(self, store: Store) -> int:
        return self.revision if store == "v3" else self.v2_index


class Since:
    def __init__(self, cluster: Cluster, leader: Member, point: Point, selection: Selection) -> None:
        self.gaps: set[Store] = set()  # the stores whose past etcd no longer has in full
        self._cluster = cluster
        self._leader = leader
        self._selection = selection
        self._revision = point.revision
        self._raft_index = point.raft_index
        self._log: WalReader | None = None
        self._db = open_scratch_db("CREATE TABLE events (store, key, deletes, UNIQUE (store, key, deletes))")
        status = leader.api.v3.settled_status()
        if status.cluster_id != point.cluster_id:  # another log has begun
            self.gaps.add("v2")
            self._raft_index = status.raft_index

    def catch_up(self, store: Store) -> None:
        events = self._in_v3() if store == "v3" else self._in_v2()
        self._db.executemany("REPLACE INTO events VALUES (?,?,?)", ((store, *event) for event in events))

    def was_created(self, store: Store, key: bytes) -> bool:
        return self._has(store, key, deletes=False)

    def was_deleted(self, store: Store, key: bytes) -> bool:
        """In v2 a request counts even if it failed, and so does one for a directory above the key."""
        parents = map(to_bytes, ancestors(to_text(key))) if store == "v2" else ()
        return any(self._has(store, name, deletes=True) for name in (key, *parents))

    def _has(self, store: Store, key: bytes, *, deletes: bool) -> bool:
        query = "SELECT 1 FROM events WHERE store = ? AND key = ? AND deletes = ?"
        return any(self._db.column(query, store, key, deletes))

    def _in_v3(self) -> Iterator[tuple[bytes, bool]]:
        v3 = self._leader.api.v3
        now = v3.revision()
        try:
            while self._revision < now:
                through = min(now, self._revision + _REVISIONS_AT_ONCE)
                for event in v3.history(self._revision, through):
                    if event.kv.key in self._selection:
                        yield event.kv.key, event.type == event.DELETE
                self._revision = through
                self._cluster.tick()
        except Compacted:
            self.gaps.add("v3")
            self._revision = now

    def _in_v2(self) -> Iterator[tuple[bytes, bool]]:
        status = self._leader.api.v3.settled_status()
        self._log = self._log or open_log(self._leader, self._raft_index)
        try:
            for entry in self._log.entries_through(status.raft_index, status.term):
                request = records.v2_request(entry)
                if not (request and (path := records.written_v2_path(request))):
                    continue
                needs_key = request.prev_exist or request.prev_index or request.prev_value or request.refresh
                if request.method == b"DELETE":
                    yield path, True
                elif request.method == b"PUT" and not needs_key and not request.dir:
                    yield path, False
        except LogGap:
            self.gaps.add("v2")
            self._log = None
        self._raft_index = status.raft_index
