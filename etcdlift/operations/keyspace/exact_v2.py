"""Reads v2 with names and values as their bytes.

A listing shows U+FFFD for each byte that is not UTF-8. The log suggests what the bytes are, and asking etcd
for that very name confirms it. A member that has loaded a snapshot really holds U+FFFD in their place, so
the others are asked too. None of this costs anything until a U+FFFD is seen.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from etcdlift.base import Transient, each, to_bytes, to_text
from etcdlift.cluster import Member
from etcdlift.cluster.stored_v2 import open_log
from etcdlift.etcd import records
from etcdlift.etcd.v2 import Node
from etcdlift.names import REPLACEMENT, as_in_json, is_utf8, readable_parent
from etcdlift.scratch_db import open_scratch_db, subtree

_NUMBERED = re.compile(r"(.*)/\d{20}", re.DOTALL)  # a key that a POST to its directory may have made
_VALUES_AT_ONCE = 100
_ATTEMPTS = 3


class Mention(NamedTuple):
    """A request in the log that names a path, or something under it."""

    raft_index: int
    method: bytes


class LoggedBytes:
    """Reads all the log that the member still has, and keeps only the requests that JSON would change."""

    def __init__(self, member: Member) -> None:
        self._reader = open_log(member, 0, across_gaps=True)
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


class ExactV2:
    def __init__(self, members: Sequence[Member]) -> None:
        self._members = members
        self._logs: dict[Member, LoggedBytes] = {}
        self._lost_hidden: set[str] = set()

    def walk_each(self, member: Member, paths: Sequence[str]) -> Iterator[tuple[str, Iterable[Node]]]:
        """Like V2.walk_each, in no order within a path. What cannot be recovered is marked `lost`."""
        for path, nodes in member.api.v2.walk_each(paths):
            if REPLACEMENT in as_in_json(path):
                yield path, self._walk_inexact_path(member, path)
            else:
                yield path, self._exact(member, path, nodes)

    def hidden_names(self, member: Member, shown: Mapping[str, int], snapshot_index: int) -> set[str]:
        """Returns the names behind hidden paths that a snapshot shows, each so many times, with U+FFFD."""
        found = set(shown)
        logs = dict[Member, LoggedBytes]()
        self._lost_hidden = set()
        for path, count in shown.items():
            source = self._member_with_true_name(member, path)
            known = 1 if source.api.v2.has(path) else 0
            if known < count:
                log = logs[source] = logs.get(source) or self._log(source)
                for name, mentions in log.names(path).items():
                    found.add(name)
                    exists = source.api.v2.has(name)
                    is_counted = name == path and exists
                    if not is_counted and was_in_snapshot(mentions, snapshot_index, exists_now=exists):
                        known += 1
                if known < count and not log.whole:
                    self._lost_hidden.add(path)
        return found

    def _walk_inexact_path(self, member: Member, path: str) -> Iterator[Node]:
        source = self._member_with_true_name(member, path)
        yield from self._exact(source, path, source.api.v2.walk(to_bytes(path)))
        if path in self._lost_hidden and source.api.v2.has(readable_parent(path)):
            yield Node(path, "", None, 0, 0, lost=True)

    def _exact(self, member: Member, path: str, nodes: Iterable[Node]) -> Iterator[Node]:
        inexact_names: dict[str, set[str]] = {}  # by directory
        inexact_values: list[str] = []
        for node in nodes:
            if (at := node.path.find(REPLACEMENT, len(path))) >= 0:
                if node.path.find("/", at) < 0:  # what lies under it is read again by its true name
                    inexact_names.setdefault(node.path.rpartition("/")[0] or "/", set()).add(node.path)
            elif node.value and REPLACEMENT in node.value:
                inexact_values.append(node.path)
                if len(inexact_values) == _VALUES_AT_ONCE:
                    yield from self._with_true_values(member, inexact_values)
                    inexact_values = []
            else:
                yield node
        if inexact_values:
            yield from self._with_true_values(member, inexact_values)
        for folder, names in inexact_names.items():
            source = self._member_with_most_names(member, folder, names)
            yield from self._with_true_names(source, folder, names)

    def _with_true_names(self, member: Member, folder: str, shown: set[str]) -> Iterator[Node]:
        """Finds as many names that exist as the directory lists. It tries again, since clients may write."""
        v2 = member.api.v2
        true_names = dict[str, list[str]]()
        for attempt in range(1 + _ATTEMPTS):
            listed = [node for node in v2.walk(to_bytes(folder), recursive=False) if node.path in shown]
            log = self._log(member) if attempt else None  # a name may really hold U+FFFD
            for name in shown:
                logged = [one for one in log.names(as_in_json(name)) if one.startswith(folder)] if log else []
                true_names[name] = list(filter(v2.has, {name, *logged}))
            counts = Counter(node.path for node in listed)
            if not (shown := {name for name in shown if len(true_names[name]) < counts[name]}):
                break
        for names in true_names.values():
            for name in names:
                yield from self._exact(member, name, v2.walk(to_bytes(name)))
        yield from (node._replace(value="", lost=True) for node in listed if node.path in shown)

    def _with_true_values(self, member: Member, paths: list[str]) -> Iterator[Node]:
        others = list(self._others(member))

        def read(path: str) -> tuple[Member, Node | None]:
            node = member.api.v2.get(path)
            if node and not node.lost:
                for other in others:
                    on_other = other.api.v2.get(path)
                    if on_other and on_other.lost and on_other.value == node.value:
                        return other, on_other
            return member, node

        found = [(source, node) for source, node in each(read, paths, 8) if node]
        logs = {source: self._log(source) for source in {source for source, node in found if node.lost}}
        for source, node in found:
            value = logs[source].value(node.path, node.value or "") if node.lost else None
            yield node if value is None else node._replace(value=value, lost=False)

    def _member_with_true_name(self, member: Member, path: str) -> Member:
        """Returns a member that has a path which is not UTF-8, or lacks one with U+FFFD; else `member`."""
        candidates = chain([member], self._others(member))
        return next((one for one in candidates if one.api.v2.has(path) != is_utf8(path)), member)

    def _member_with_most_names(self, member: Member, folder: str, shown: set[str]) -> Member:
        """Returns the member on which the fewest of these names have lost their bytes to U+FFFD."""

        def rank(one: Member) -> tuple[int, int]:
            listed = sum(node.path in shown for node in one.api.v2.walk(to_bytes(folder), recursive=False))
            return sum(map(one.api.v2.has, shown)), -listed

        lost_some = any(map(member.api.v2.has, shown))
        return min([member, *self._others(member)], key=rank) if lost_some else member

    def _others(self, member: Member) -> Iterator[Member]:
        """Yields the other members that answer, each once it has caught up."""
        for other in self._members:
            if other is not member:
                with suppress(Transient):
                    other.api.v2.index()
                    yield other

    def _log(self, member: Member) -> LoggedBytes:
        """Returns the member's log, read up to every write that has been acknowledged."""
        log = self._logs.pop(member, None) or LoggedBytes(member)
        status = member.api.v3.settled_status()
        log.read_through(status.raft_index, status.term)
        self._logs[member] = log
        return log


def was_in_snapshot(mentions: Sequence[Mention], snapshot_index: int, *, exists_now: bool) -> bool:
    """Returns whether the log shows that a name is as old as the snapshot, and so is no newer look-alike.

    A read through raft counts for a name that exists: it is how an operator tells us the name.
    """
    writes = [mention for mention in mentions if mention.method != b"QGET"]
    before = [method for index, method in writes if index <= snapshot_index]
    after = [method for index, method in writes if index > snapshot_index]
    if before:
        return before[-1] != b"DELETE" or exists_now
    return after[0] == b"DELETE" if after else exists_now
