"""The v2 requests in a member's raft log, and what can be known of when they were made.

The log has every write, failed ones too, and every read with quorum=true. Its entries carry no time, apart
from the SYNC entries that the leader adds twice a second while v2 has an expiring key. So a request's time is
known only to lie between two stamps: such entries, or moments at which we noted the raft index.
"""

import sqlite3
from collections.abc import Iterator
from itertools import islice

from etcdlift.base import to_text
from etcdlift.cluster import Member
from etcdlift.etcd import records
from etcdlift.etcd.v2 import ABSENT_KEY
from etcdlift.etcd.v3 import Status
from etcdlift.etcd.wal import WalReader

LOOK_BACK = 10_000  # entries; over an hour of a quiet cluster's log
RENEWAL_WAIT = 12  # seconds, in which a client that writes every 10 s shows itself
HEARTBEAT = 60  # seconds; a key with no more life than this may be one that a client keeps alive
SCHEMA = """
CREATE TABLE requests (entry INTEGER PRIMARY KEY, path, kind);
CREATE TABLE stamps (entry, time, PRIMARY KEY (entry, time)) WITHOUT ROWID;
"""
_OUR_READ = ABSENT_KEY.encode()


class RequestLog:
    """Fills the tables of `SCHEMA`. A request's kind is write, refresh, delete or read. Ours are left out."""

    def __init__(self, db: sqlite3.Connection, member: Member, after: int) -> None:
        self._db = db
        self._reader = WalReader(member.host, member.launch.wal_dir, max(0, after), across_gaps=True)

    @property
    def whole_after(self) -> int:
        """The raft index past which no entry is missing."""
        return self._reader.whole_after

    def read_through(self, status: Status) -> None:
        requests = self._requests(status)
        while batch := list(islice(requests, 2000)):
            self._db.executemany("REPLACE INTO requests VALUES (?,?,?)", batch)

    def stamp(self, index: int, time: float) -> None:
        """Notes that the log stood at this raft index at this time, by etcd's clock."""
        self._db.execute("REPLACE INTO stamps VALUES (?,?)", (index, time))

    def time_of(self, index: int) -> tuple[float | None, float | None]:
        """Returns the earliest and the latest time at which the entry can have been made, where known."""
        earliest = "SELECT time FROM stamps WHERE entry < ?1 ORDER BY entry DESC, time DESC LIMIT 1"
        latest = "SELECT time FROM stamps WHERE entry >= ?1 ORDER BY entry, time LIMIT 1"
        low, high = self._db.execute(f"SELECT ({earliest}), ({latest})", [index]).fetchone()
        return low, high

    def first_stamp(self, since: float) -> tuple[int, float] | None:
        """Returns the raft index and time of the first stamp from `since` on that no gap follows."""
        query = "SELECT entry, time FROM stamps WHERE entry >= ? AND time >= ? ORDER BY entry, time LIMIT 1"
        found: tuple[int, float] | None = self._db.execute(query, (self.whole_after, since)).fetchone()
        return found

    def index_at(self, time: float) -> int:
        """Returns a raft index that the log had reached by that time; 0 if no stamp is as old."""
        return self._db.execute("SELECT max(entry) FROM stamps WHERE time <= ?", [time]).fetchone()[0] or 0

    def written(self, after: float) -> Iterator[str]:
        """Yields the paths that were written or refreshed past that raft index."""
        return self._paths("max(entry) > ?", after)

    def renewed(self, after: float = 0) -> Iterator[str]:
        """Yields those of `written` that were refreshed, or written more than once."""
        return self._paths("max(entry) > ? AND (count(*) > 1 OR max(kind = 'refresh'))", after)

    def _paths(self, condition: str, after: float) -> Iterator[str]:
        query = (
            f"SELECT path FROM requests WHERE kind IN ('write', 'refresh') GROUP BY path HAVING {condition}"
        )
        return (to_text(path) for (path,) in self._db.execute(query, [after]))

    def _requests(self, status: Status) -> Iterator[tuple[int, bytes, str]]:
        for entry in self._reader.entries_through(status.raft_index, status.term):
            if not (request := records.v2_request(entry)):
                continue
            if path := records.written_v2_path(request):
                if request.method == b"DELETE":
                    yield entry.index, path, "delete"
                elif not records.sets_a_fence(request):
                    yield entry.index, path, "refresh" if request.refresh else "write"
            elif request.method == b"SYNC":
                self.stamp(entry.index, request.time / 1e9)
            elif (path := records.read_v2_path(request)) and path != _OUR_READ:
                yield entry.index, path, "read"
