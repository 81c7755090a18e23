"""The v2 names and values that etcd's JSON cannot show, from a member's log, which has their bytes."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from etcdlift.base import to_bytes, to_text
from etcdlift.etcd import records
from etcdlift.etcd.wal import WalReader
from etcdlift.hosts import Host
from etcdlift.names import REPLACEMENT, as_in_json, is_utf8
from etcdlift.scratch_db import open_scratch_db, subtree

_NUMBERED = re.compile(r"(.*)/\d{20}", re.DOTALL)  # a key that a POST to its directory may have made


class Mention(NamedTuple):
    """A request in the log that names a path, or something under it."""

    raft_index: int
    method: bytes


class LoggedBytes:
    """Reads all the log that the member still has, and keeps only the requests that JSON would change."""

    def __init__(self, host: Host, folder: str) -> None:
        self._reader = WalReader(host, folder, 0, across_gaps=True)
        self._committed = self._last_read = 0
        self._db = open_scratch_db(
            "CREATE TABLE requests (raft_index INTEGER PRIMARY KEY, shown, path, method, certain, value);"
            "CREATE INDEX by_shown ON requests (shown);"
        )

    @property
    def whole(self) -> bool:
        """Returns whether the log goes back to the cluster's first entry."""
        return self._reader.whole_after == 0

    def read_through(self, index: int, term: int) -> None:
        for entry in self._reader.entries_through(index, term):
            if entry.index <= self._last_read:  # a new leader has replaced these
                self._db.execute("DELETE FROM requests WHERE raft_index >= ?", [entry.index])
            self._last_read = entry.index
            if row := _row(entry):
                self._db.executemany("INSERT INTO requests VALUES (?,?,?,?,?,?)", [row])
        self._committed = index

    def names(self, shown: str) -> dict[str, list[Mention]]:
        """Returns each name that JSON shows as `shown`, with its mentions in order. Not all need exist."""
        found: dict[str, list[Mention]] = {}
        query = "SELECT path, raft_index, method FROM requests WHERE shown = ? OR shown >= ? AND shown < ?"
        for path, index, method in self._db.execute(f"{query} ORDER BY raft_index", subtree(shown)):
            found.setdefault(to_text(path)[: len(shown)], []).append(Mention(index, method))
        return found

    def value(self, path: str, shown: str) -> str | None:
        """Returns the value of the key that JSON now shows as `shown`, or None if the log is ambiguous.

        The log does not say whether a conditional write took effect. So all that might have must agree.
        """
        possible: set[str] = set()
        for certain, value in self._writes(path):
            if as_in_json(value) == shown:
                possible.add(value)
                if certain or len(possible) > 1:
                    break
        else:
            if not self.whole:
                return None
        return possible.pop() if len(possible) == 1 else None

    def _writes(self, path: str) -> Iterator[tuple[bool, str]]:
        """Yields whether each write surely took effect, and its value: newest first, back to any gap."""
        query = (
            "SELECT certain, value FROM requests WHERE shown = ? AND path = ? AND method = ?"
            " AND value NOT NULL AND raft_index > ? AND raft_index <= ? ORDER BY raft_index DESC"
        )
        targets = [(path, b"PUT")]
        if numbered := _NUMBERED.fullmatch(path):
            targets.append((numbered[1], b"POST"))
        for target, method in targets:
            span = (self._reader.whole_after, self._committed)
            rows = self._db.execute(query, (to_bytes(as_in_json(target)), to_bytes(target), method, *span))
            yield from ((bool(certain), to_text(value)) for certain, value in rows)


def _row(entry: Any) -> tuple[object, ...] | None:
    request = records.v2_request(entry)
    if request is None or not (request.path + b"/").startswith(b"/1/"):
        return None
    path = request.path[2:]
    raw_value = not is_utf8(to_text(request.value))
    shown = as_in_json(to_text(path))
    if not (raw_value or REPLACEMENT in shown):
        return None
    only_if_absent = request.HasField("prev_exist") and not request.prev_exist
    conditional = only_if_absent or request.prev_value or request.prev_index or request.dir
    certain = request.method == b"PUT" and not conditional
    return entry.index, to_bytes(shown), path, request.method, certain, request.value if raw_value else None
