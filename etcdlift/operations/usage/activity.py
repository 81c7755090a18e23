"""The record of v2's activity: the requests in a member's raft log, and when they were made.

The log has every write, failed ones too, and every read with quorum=true. Its entries carry no time, apart
from the SYNC entries that the leader adds twice a second while v2 has an expiring key. So a request's time is
known only to lie between two stamps: such entries, or moments at which we noted the raft index.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from etcdlift.base import LiftError, attempt_each, to_text
from etcdlift.cluster import Member
from etcdlift.cluster.stored_v2 import open_log
from etcdlift.etcd.v3 import Status
from etcdlift.etcd.wal import key_requests
from etcdlift.operations.keyspace.pacing import in_batches
from etcdlift.scratch_db import open_scratch_db

R = TypeVar("R")
LOOK_BACK = 10_000  # entries; over an hour of a quiet cluster's log
_SCHEMA = """
CREATE TABLE requests (entry INTEGER PRIMARY KEY, path, kind);
CREATE TABLE stamps (entry, time, PRIMARY KEY (entry, time)) WITHOUT ROWID;
"""


def ask_each(
    look: Callable[[Member], R], members: Iterable[Member]
) -> tuple[dict[Member, R], list[LiftError]]:
    """Returns the answers of the members that gave one, and the errors of the others."""
    asked = list(members)
    answers = {}
    errors = []
    for member, answer in zip(asked, attempt_each(look, asked), strict=True):
        if isinstance(answer, LiftError):
            errors.append(answer)
        else:
            answers[member] = answer
    return answers, errors


class Activity:
    """The clients' requests past a raft index, on disk. Their kind is write, refresh, delete or read."""

    def __init__(self, member: Member, after: int) -> None:
        self.member = member
        self.db = open_scratch_db(_SCHEMA)
        self._reader = open_log(member, after, across_gaps=True)

    @property
    def whole_after(self) -> int:
        """The raft index past which no entry is missing."""
        return self._reader.whole_after

    def read_through(self, status: Status) -> None:
        """Reads on in the log, up to the member's raft index in `status`."""
        entries = self._reader.entries_through(status.raft_index, status.term)
        for batch in in_batches(key_requests(entries), 2000):
            stamps = [(one.raft_index, one.time) for one in batch if one.kind == "sync"]
            requests = [one[:3] for one in batch if one.kind == "read" or one.is_clients_write]
            self.db.executemany("REPLACE INTO stamps VALUES (?,?)", stamps)
            self.db.executemany("REPLACE INTO requests (entry, kind, path) VALUES (?,?,?)", requests)

    def stamp(self, index: int, time: float) -> None:
        """Notes that the log stood at this raft index at this time, by etcd's clock."""
        self.db.execute("REPLACE INTO stamps VALUES (?,?)", (index, time))

    def time_of(self, index: int) -> tuple[float | None, float | None]:
        """Returns the earliest and the latest time at which the entry can have been made, where known."""
        earliest = "SELECT time FROM stamps WHERE entry < ?1 ORDER BY entry DESC, time DESC LIMIT 1"
        latest = "SELECT time FROM stamps WHERE entry >= ?1 ORDER BY entry, time LIMIT 1"
        low, high = self.db.execute(f"SELECT ({earliest}), ({latest})", [index]).fetchone()
        return low, high

    def first_stamp(self, since: float) -> tuple[int, float] | None:
        """Returns the raft index and time of the first stamp from `since` on that no gap follows."""
        query = "SELECT entry, time FROM stamps WHERE entry >= ? AND time >= ? ORDER BY entry, time LIMIT 1"
        found: tuple[int, float] | None = self.db.execute(query, (self.whole_after, since)).fetchone()
        return found

    def index_at(self, time: float) -> int:
        """Returns a raft index that the log had reached by that time; 0 if no stamp is as old."""
        return self.db.execute("SELECT max(entry) FROM stamps WHERE time <= ?", [time]).fetchone()[0] or 0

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
        return (to_text(path) for (path,) in self.db.execute(query, [after]))
