"""Which v2 paths were written, and which hidden ones exist, from a member's snapshot and log.

A v2 watch misses hidden keys and TTL refreshes, and listings miss hidden keys. The raft log misses nothing.
Only names are taken from it: values and expiries are always read through the API.
"""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

from etcdlift.cluster.member import Member
from etcdlift.cluster.quorum import PATIENCE, pick
from etcdlift.concurrency import each, keep_trying
from etcdlift.errors import Transient
from etcdlift.etcd import records
from etcdlift.etcd.snap import newest_snap, stored_paths
from etcdlift.etcd.wal import LogGap, WalReader


def readable(path: bytes) -> str:
    """The path, or its nearest ancestor if it is not UTF-8, since listings show it by another name."""
    try:
        return path.decode()
    except UnicodeDecodeError as error:
        return path[: error.start].rpartition(b"/")[0].decode() or "/"


def hidden_roots(path: str) -> Iterable[str]:
    """Each part of the path that ends in a hidden name, and so is missing from its parent's listing."""
    at = path.find("/_")
    while at >= 0:
        end = path.find("/", at + 1)
        yield path[:end] if end > 0 else path
        at = path.find("/_", at + 1)


class ChangeRecord:
    def __init__(self, members: Sequence[Member]) -> None:
        self.hidden: set[str] = set()
        self.member = members[0]  # has applied everything up to the last mark
        self._members = members
        self._readers: dict[Member, WalReader] = {}
        self._written: dict[str, int] = {}  # path: the raft index of its last write
        self._noting = threading.Lock()
        self._complete_after = 0
        self._last_mark = 0
        self._starting = True
        self._trusted = False

    def mark(self) -> int:
        """A raft index at or past every write acknowledged so far."""
        return keep_trying(self._mark, PATIENCE)

    def since(self, mark: int) -> set[str] | None:
        """The paths written after `mark`, as far as the log has been read. None if the record has a gap."""
        if mark < self._complete_after:
            return None
        return {path for path, index in self._written.items() if index > mark}

    def read_all_logs(self) -> None:
        """Works on stopped members too. An acknowledged write is in the logs of a majority."""
        # Noted as they are read: a reader gives each entry once, even if another member's read then fails.
        each(lambda member: self._note(self._reader(member).entries()), self._members)

    def _mark(self) -> int:
        if not self._trusted:
            self.member = pick(self._members, leader=False)
        self._trusted = False
        status = self.member.api.v3.settled_status()
        if not self._last_mark:
            self._start_from_snapshot(status.raft_index)
        try:
            self._note(self._reader(self.member).entries_through(status.raft_index, status.term))
        except Transient as error:
            self._readers.pop(self.member, None)
            self._last_mark = 0 if isinstance(error, LogGap) or self._starting else self._last_mark
            raise
        self._trusted, self._starting, self._last_mark = True, False, status.raft_index
        return status.raft_index

    def _start_from_snapshot(self, index: int) -> None:
        member = self.member
        snap = newest_snap(member.host, member.snap_dir, index)
        for path in stored_paths(snap.read(member.host), b"/_") if snap else ():
            if path.startswith(b"/1/"):
                self.hidden.update(hidden_roots(readable(path[2:])))
        after = snap.index if snap else 0
        self._readers = {member: WalReader(member.host, member.launch.wal_dir, after)}
        self._starting, self._complete_after = True, index

    def _reader(self, member: Member) -> WalReader:
        if member not in self._readers:
            self._readers[member] = WalReader(member.host, member.launch.wal_dir, self._last_mark)
        return self._readers[member]

    def _note(self, entries: Iterable[Any]) -> None:
        for entry in entries:
            request = records.v2_request(entry)
            if written := request and records.written_v2_path(request):
                path = readable(written)
                if b"/_" in written:
                    self.hidden.update(hidden_roots(path))
                if entry.index > self._complete_after:
                    with self._noting:
                        self._written[path] = max(entry.index, self._written.get(path, 0))
