"""Opens a member's snapshot and raft log, and finds what they hold of v2."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from etcdlift.base import some, to_bytes, to_text
from etcdlift.cluster.member import Member, serves_v2
from etcdlift.etcd import records
from etcdlift.etcd.snap import SnapFile, newest_snap, stored_paths
from etcdlift.etcd.v2 import V2
from etcdlift.etcd.wal import WalReader
from etcdlift.names import REPLACEMENT, as_in_json

_ROOT = re.compile(rb"/1/[^/]+|/2/[^/]+/[^/]+")  # a top-level key or directory; a user or a role
_HARMLESS = re.compile(rb"/0/(version|members/[0-9a-f]+/attributes)")
PURGE = "with enable-v2 true on every member, run `etcdlift purge-v2 --users`"


@dataclass
class StoredV2:
    """The v2 data in a member's files. etcd 3.6 does not start on any of it."""

    roots: set[bytes] = field(default_factory=set)  # as of the log's end, supposing that no request failed
    in_snapshot: int = 0
    in_log: int = 0  # v2 requests since that snapshot, reads through raft included

    def __bool__(self) -> bool:
        return bool(self.in_snapshot or self.in_log)

    @property
    def names(self) -> str:
        return some([root[2:] if root.startswith(b"/1") else b"auth" + root[2:] for root in self.roots])


def open_log(member: Member, after: int, *, across_gaps: bool = False) -> WalReader:
    """Returns a reader of the member's log entries past that raft index."""
    return WalReader(member.host, member.launch.wal_dir, max(0, after), across_gaps=across_gaps)


def snapshot_and_log(member: Member) -> tuple[Iterable[bytes], WalReader]:
    """Returns what the member would start from: its newest snapshot, in pieces, and the log after that."""
    snap = newest_snap(member.host, member.snap_dir)
    if snap is None:
        return (), open_log(member, 0)
    return snap.read(member.host), open_log(member, snap.index)


def hidden_paths(member: Member, snap: SnapFile | None) -> Iterator[str]:
    """Yields the snapshot's hidden keys and directories, which no listing shows."""
    for path in stored_paths(snap.read(member.host), b"/_") if snap else ():
        if path.startswith(b"/1/") and path.rpartition(b"/")[2].startswith(b"_"):
            yield to_text(path[2:])


def stored_v2(member: Member) -> StoredV2:
    snapshot, log = snapshot_and_log(member)
    return v2_data_in(snapshot, log.entries())


def replays_v2_requests(member: Member) -> bool:
    """Returns whether the log has any v2 request after the newest snapshot, even one that stores no data."""
    _, log = snapshot_and_log(member)
    return any(records.v2_request(entry) is not None for entry in log.entries())


def v2_data_in(snapshot: Iterable[bytes], entries: Iterable[Any]) -> StoredV2:
    """Returns what a .snap file, given in pieces, and the log entries after it hold of v2."""
    found = StoredV2({root[0] for root in map(_ROOT.match, stored_paths(snapshot)) if root})
    found.in_snapshot = len(found.roots)
    for entry in entries:
        request = records.v2_request(entry)
        if request is None or (request.method == b"PUT" and _HARMLESS.fullmatch(request.path)):
            continue
        found.in_log += 1
        root = _ROOT.match(request.path)
        if root and request.method in (b"PUT", b"POST"):
            found.roots.add(root[0])
        elif request.method == b"DELETE":
            path = request.path.rstrip(b"/")
            found.roots -= {path, to_bytes(as_in_json(to_text(path)))}  # the snapshot shows it as JSON does
    return found


def remaining_v2(member: Member) -> StoredV2:
    """Returns `stored_v2`, less the keys that the v2 API, if it is on, shows not to exist."""
    found = stored_v2(member)
    v2 = member.api.v2
    if found.roots and serves_v2(member):
        found.roots = {r for r in found.roots if r.startswith(b"/2") or _may_exist(v2, to_text(r[2:]))}
    return found


def _may_exist(v2: V2, root: str) -> bool:
    """Returns whether v2 may have this root. A name with U+FFFD may stand for other bytes, so is listed."""
    if REPLACEMENT not in root:
        return v2.has(root)
    return root.startswith("/_") or any(node.path == root for node in v2.walk(b"/", recursive=False))
