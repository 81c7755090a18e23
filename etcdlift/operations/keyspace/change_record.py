"""Which v2 paths were written, and which hidden ones exist, from a member's snapshot and log.

A v2 watch misses hidden keys and TTL refreshes, and listings miss hidden keys. The raft log misses nothing.
Values and expiries are read through the API, apart from bytes that it cannot show.
"""

import re
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from etcdlift.base import Transient, attempt_each, keep_trying, to_text
from etcdlift.cluster import Member, pick
from etcdlift.cluster.quorum import ELECTION_WAIT
from etcdlift.cluster.stored_v2 import hidden_paths, open_log
from etcdlift.concurrency import together
from etcdlift.etcd.snap import newest_snap
from etcdlift.etcd.v2 import Node
from etcdlift.etcd.v3 import Status
from etcdlift.etcd.wal import LogGap, WalReader, key_requests
from etcdlift.names import REPLACEMENT
from etcdlift.operations.keyspace.exact_v2 import ExactV2


def hidden_roots(path: str) -> list[str]:
    """Returns each part of the path that ends in a hidden name, and so is not in its parent's listing."""
    return [path[: name.end()] for name in re.finditer("/_[^/]*", path)]


class ChangeRecord:
    """Follows the raft log, on another member if one fails. A mark is a raft index that it has read to."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.hidden: set[str] = set()
        self.member = members[0]  # has applied everything up to the last mark
        self._members = members
        self._exact = ExactV2(members)
        self._readers: dict[Member, WalReader] = {}
        self._written: dict[str, int] = {}  # path: the raft index of its last write
        self._read: dict[str, int] = {}  # the same for others' reads with quorum=true
        self._lock = threading.Lock()
        self._complete_after = 0  # `_written` has every write past this raft index
        self._last_mark = 0
        self._held_until = 0.0
        self._starting = True  # the log after the snapshot has not yet been read
        self._member_is_good = False  # the last mark on `member` succeeded

    def mark(self) -> int:
        """Reads the log up to now. Returns a raft index at or past every acknowledged write."""
        if time.monotonic() < self._held_until:
            return self._last_mark
        return keep_trying(self._mark, ELECTION_WAIT)

    def hold_mark(self, seconds: float) -> None:
        """Caches the last raft index for `seconds`. The caller must then check that nothing was written."""
        self._held_until = time.monotonic() + seconds

    def since(self, mark: int) -> set[str] | None:
        """Returns the paths written after `mark`, as far as the log has been read; None if it has a gap."""
        if mark < self._complete_after:
            return None
        return {path for path, index in self._written.items() if index > mark}

    def read_since(self, mark: int) -> set[str]:
        """Returns the paths that others read with quorum=true after `mark`, as far as the log shows."""
        return {path for path, index in self._read.items() if index > mark}

    def walk_each(self, paths: Sequence[str]) -> Iterator[tuple[str, Iterable[Node]]]:
        """Yields each path with its v2 nodes, whose names and values are exact unless marked `lost`."""
        return self._exact.walk_each(self.member, paths)

    def read_all_logs(self) -> None:
        """Reads each member's log to its end, even if stopped. Raises LogGap unless a majority is whole.

        An acknowledged write is in the logs of a majority, and so in one of those.
        """
        errors = list(filter(None, attempt_each(self._read_to_end, self._members)))
        for error in errors:
            if not isinstance(error, LogGap) or len(errors) * 2 >= len(self._members):
                raise error

    def _read_to_end(self, member: Member) -> None:
        # Noted as they are read: a reader gives each entry once, even if another member's read then fails.
        try:
            self._note(self._reader(member).entries())
        except LogGap:  # which does not matter if it lies before the last mark
            del self._readers[member]
            self._note(self._reader(member).entries())

    def _mark(self) -> int:
        if not self._member_is_good:
            self.member = pick(self._members, leader=False)
        self._member_is_good = False
        v3 = self.member.api.v3
        v3.alarms()  # with the next two calls, this is `settled_status` in one round trip fewer
        status = v3.status()
        if not self._last_mark:
            self._start_from_snapshot(status.raft_index)
        try:
            together(v3.alarms, lambda: self._read_through(status))
        except Transient as error:
            self._readers.pop(self.member, None)
            if isinstance(error, LogGap) or self._starting:
                self._last_mark = 0
            raise
        self._member_is_good = True
        self._starting = False
        self._last_mark = status.raft_index
        return status.raft_index

    def _read_through(self, status: Status) -> None:
        """Raises LogGap only if no member has the entries. One that was sent a snapshot lacks some."""
        try:
            self._note(self._reader(self.member).entries_through(status.raft_index, status.term))
        except LogGap:
            for member in () if self._starting else self._members:
                self._readers.pop(member, None)
                with suppress(Transient):
                    self._note(self._reader(member).entries_through(status.raft_index, status.term))
                    self._readers.pop(self.member, None)
                    return
            raise

    def _start_from_snapshot(self, index: int) -> None:
        member = self.member
        snap = newest_snap(member.host, member.snap_dir, index)
        after = snap.index if snap else 0
        inexact = Counter[str]()
        for path in hidden_paths(member, snap):
            if REPLACEMENT in path:
                inexact[path] += 1
            else:
                self.hidden.add(path)
        self.hidden |= self._exact.hidden_names(member, inexact, after)
        self._readers = {member: open_log(member, after)}
        self._starting = True
        self._complete_after = index

    def _reader(self, member: Member) -> WalReader:
        if member not in self._readers:
            self._readers[member] = open_log(member, self._last_mark)
        return self._readers[member]

    def _note(self, entries: Iterable[Any]) -> None:
        for request in key_requests(entries):
            path = to_text(request.path)
            if request.writes and "/_" in path:
                self.hidden.update(hidden_roots(path))
            if request.kind != "sync" and request.raft_index > self._complete_after:
                last = self._written if request.writes else self._read
                with self._lock:
                    last[path] = max(request.raft_index, last.get(path, 0))
