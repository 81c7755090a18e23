"""What a member's snapshot and log still hold of v2. etcd 3.6 does not start on any of it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from etcdlift.base import some, to_bytes, to_text
from etcdlift.cluster.member import Member, serves_v2
from etcdlift.etcd import records
from etcdlift.etcd.snap import newest_snap, stored_paths
from etcdlift.etcd.v2 import V2
from etcdlift.etcd.wal import WalReader
from etcdlift.names import REPLACEMENT, as_in_json

_ROOT = re.compile(rb"/1/[^/]+|/2/[^/]+/[^/]+")  # a top-level key or directory; a user or a role
_HARMLESS = re.compile(rb"/0/(version|members/[0-9a-f]+/attributes)")
PURGE = "with enable-v2 true on every member, run `etcdlift purge-v2 --users`"


@dataclass
class StoredV2:
    roots: set[bytes] = field(default_factory=set)  # as of the log's end, supposing that no request failed
    in_snapshot: int = 0
    in_log: int = 0  # v2 requests since that snapshot, reads through raft included

    def __bool__(self) -> bool:
        return bool(self.in_snapshot or self.in_log)

    @property
    def names(self) -> str:
        return some([root[2:] if root.startswith(b"/1") else b"auth" + root[2:] for root in self.roots])


def stored_v2(member: Member) -> StoredV2:
    snap = newest_snap(member.host, member.snap_dir)
    log = WalReader(member.host, member.launch.wal_dir, snap.index if snap else 0)
    return v2_data_in(snap.read(member.host) if snap else (), log.entries())


def replays_v2_requests(member: Member) -> bool:
    """Returns whether the log has any v2 request after the newest snapshot, even one that stores no data."""
    snap = newest_snap(member.host, member.snap_dir)
    log = WalReader(member.host, member.launch.wal_dir, snap.index if snap else 0)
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
    found, v2 = stored_v2(member), member.api.v2
    if found.roots and serves_v2(member):
        found.roots = {r for r in found.roots if r.startswith(b"/2") or _may_exist(v2, to_text(r[2:]))}
    return found


def _may_exist(v2: V2, root: str) -> bool:
    """Returns whether v2 may have this root. A name with U+FFFD may stand for other bytes, so is listed."""
    if REPLACEMENT not in root:
        return v2.has(root)
    return root.startswith("/_") or any(node.path == root for node in v2.walk(b"/", recursive=False))
