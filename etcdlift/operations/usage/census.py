"""One listing of v2 and a member's raft log, summed by prefix. All but the sums stay on disk."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from etcdlift.base import Transient, to_bytes, to_text
from etcdlift.cluster import Cluster, Member
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.stored_v2 import hidden_paths
from etcdlift.etcd.snap import newest_snap
from etcdlift.etcd.v2 import Node
from etcdlift.operations.keyspace.change_record import hidden_roots
from etcdlift.operations.keyspace.pacing import in_batches
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.operations.usage.activity import LOOK_BACK, Activity
from etcdlift.operations.usage.prefixes import Prefixes, telling_names
from etcdlift.operations.usage.rules import is_under
from etcdlift.scratch_db import subtree

_Unshown = Annotated[int, Field(exclude=True)]  # not in --json
_RECENT = 600  # seconds
_TABLES = """
CREATE TABLE nodes (path, state, size, expiring, newer, kept_alive DEFAULT 0);
CREATE INDEX by_path ON nodes (path);
CREATE TABLE hidden (path PRIMARY KEY) WITHOUT ROWID;
"""
# The columns are the counts of PrefixUse. An earlier delete may be a purge's, so it shows no client.
_SUMS = """
WITH counts (prefix, fence, key, size, expiring, hidden, stays, unmoved, newer, kept_alive,
             logged, recent, watched, read, client, entry) AS (
  SELECT prefix_of(path), state = 'fence', size > 0, size, size AND expiring, size AND instr(path, x'2f5f'),
    state = 'leave', state = 'unmoved', newer, kept_alive, 0, 0, 0, 0, 0, 0
  FROM nodes WHERE state != 'directory' OR kept_alive
  UNION ALL
  SELECT prefix_of(path), 0, 0, 0, 0, 0, 0, 0, 0, 0,
    kind != 'read', kind != 'read' AND entry > :recent, kind != 'read' AND entry > :began,
    kind = 'read' AND entry > :began,
    entry > CASE kind WHEN 'delete' THEN :began ELSE max(:recent, :cut_over) END, (kind != 'read') * entry
  FROM requests
)
SELECT prefix, sum(fence), sum(key), sum(size), sum(expiring), sum(hidden), sum(stays), sum(unmoved),
  sum(newer), sum(kept_alive), sum(logged), sum(recent), sum(watched), sum(read), sum(client), max(entry)
FROM counts GROUP BY prefix HAVING sum(fence + key + kept_alive + client)
"""


@dataclass
class PrefixUse:
    prefix: str
    fences: int
    keys: int
    bytes: int  # of names and values
    expiring: int
    hidden: int
    left: int  # keys with the policy `leave`
    unmoved: int  # keys that should have a copy in v3, and have none
    newer: int  # keys written after the cut-over
    kept_alive: int  # expiring keys and directories that are being renewed
    logged_writes: int
    recent_writes: int
    watched_writes: int  # while we watched
    quorum_reads: int  # while we watched
    recent_requests: _Unshown  # clients' writes and quorum reads that are recent, and after any cut-over
    last_write: _Unshown  # its raft index; 0 if the log has none
    last_write_age: tuple[float, float | None] | None = None  # at least and at most, in seconds
    application: str | None = None
    owners: list[str] | None = field(default_factory=list)  # None where that cannot be told
    in_use: bool = False

    def __post_init__(self) -> None:
        self.in_use = bool(self.recent_requests or self.kept_alive or self.newer)


class Census:
    """Watches from the moment that it is made. Call `watch`, then `count`, then `sums`."""

    def __init__(self, cluster: Cluster, member: Member, policies: Policies) -> None:
        self.recent_seconds = 0.0  # how far back `recent_writes` goes
        self.entries = 0  # how many of the log's were read
        self._cluster = cluster
        self._member = member
        self._policies = policies
        self._migration = cluster.journal.migration if cluster.journal.cut_over else None
        self._clock = ServerClock(member.host)
        status = member.api.v3.settled_status()
        self._began = (status.raft_index, self._clock.now())
        self._cut_over = 0
        snap = newest_snap(member.host, member.snap_dir, status.raft_index)
        self._snap_index = snap.index if snap else 0
        self._log = Activity(member, min(self._snap_index, status.raft_index - LOOK_BACK))
        self._db = self._log.db
        self._db.executescript(_TABLES)
        self._log.stamp(*self._began)
        if self._migration and self._migration.cluster_id == status.cluster_id:
            self._cut_over = self._migration.raft_index
        self._note_hidden(hidden_paths(member, snap))
        self._log.read_through(status)

    def watch(self, until: float) -> None:
        """Stamps the log every second until that monotonic time, and reads it before etcd can purge it."""
        read = time.monotonic()
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(1, left))
            self._cluster.tick()
            status = self._member.api.v3.status()
            self._log.stamp(status.raft_index, self._clock.now())
            if time.monotonic() > min(until, read + 20):
                self._log.read_through(status)
                read = time.monotonic()

    def count(self) -> None:
        """Lists v2, with the hidden nodes that snapshot and log name, and reads the log to its end."""
        db = self._db
        api = self._member.api
        logged = db.execute("SELECT path FROM requests WHERE instr(path, x'2f5f')")
        self._note_hidden(to_text(path) for (path,) in logged)
        self._store(api.v2.walk(b"/"))
        hidden = db.execute("SELECT path FROM hidden")
        while paths := [to_text(path) for (path,) in hidden.fetchmany(2000)]:
            self._store(node for _, nodes in api.v2.walk_each(paths) for node in nodes)
        folders = db.execute("SELECT path FROM nodes WHERE state = 'directory' AND expiring = 1")
        under = (subtree(to_text(path))[1:] for (path,) in folders)
        db.executemany("UPDATE nodes SET expiring = 2 WHERE path >= ? AND path < ? AND NOT expiring", under)
        status = api.v3.settled_status()
        self._log.stamp(status.raft_index, self._clock.now())
        self._log.read_through(status)
        if self._log.whole_after > self._snap_index:
            raise Transient("etcd's log has a gap, so writes may have been missed", host=self._member.name)
        self.entries = status.raft_index - self._log.whole_after
        renewed = ([to_bytes(path)] for path in self._log.renewed(self._cut_over))
        db.executemany("UPDATE nodes SET kept_alive = 1 WHERE path = ? AND expiring", renewed)

    def prefixes(self, given: Iterable[str]) -> Prefixes:
        paths = (to_text(path) for (path,) in self._db.execute("SELECT path FROM nodes"))
        return Prefixes(telling_names(paths), given)

    def sums(self, prefixes: Prefixes) -> Iterator[PrefixUse]:
        """Yields each prefix that has keys, a fence, or a client."""
        now = self._clock.now()
        recent, since = self._log.first_stamp(min(now - _RECENT, self._began[1])) or self._began
        self.recent_seconds = now - since
        self._db.create_function("prefix_of", 1, lambda path: to_bytes(prefixes.of(to_text(path))))
        indexes = {"began": self._began[0], "recent": recent, "cut_over": self._cut_over}
        for prefix, *sums in self._db.execute(_SUMS, indexes):
            yield PrefixUse(to_text(prefix), *sums)

    def age_of(self, index: int) -> tuple[float, float | None]:
        """Returns how many seconds ago a log entry was made, at least and at most."""
        now = self._clock.now()
        earliest, latest = self._log.time_of(index)
        latest = latest or now  # the log can be read past the last stamp
        return round(max(0, now - latest), 1), earliest and round(max(0, now - earliest), 1)

    def _note_hidden(self, paths: Iterable[str]) -> None:
        roots = ([to_bytes(root)] for path in paths for root in hidden_roots(path))
        self._db.executemany("INSERT OR IGNORE INTO hidden VALUES (?)", roots)

    def _store(self, nodes: Iterator[Node]) -> None:
        for batch in in_batches(nodes, 500):
            self._db.executemany("INSERT INTO nodes VALUES (?,?,?,?,?,0)", map(self._columns, batch))
            self._cluster.tick()

    def _columns(self, node: Node) -> tuple[object, ...]:
        path = to_bytes(node.path)
        migration = self._migration
        if node.value is None:
            return path, "directory", 0, node.expires is not None, False
        state: str = self._policies.form(node.path, node.value).handling
        if state == "fence":
            return path, state, 0, False, False
        newer = node.modified > (migration.v2_index if migration else math.inf)
        if state in ("move", "unfit") and (not migration or newer or is_under(migration.left, node.path)):
            state = "unmoved"
        size = len(path) + len(to_bytes(node.value))
        return path, state, size, node.expires is not None, newer and state != "leave"
