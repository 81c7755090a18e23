"""Puts back the keys that a client wrote to a v2 directory in the instant before it was deleted at once.

v2 has no conditional delete of a directory. The raft log shows whether a client asked for a write, and v2's
history of events shows what came of it.
"""

import math
from functools import partial

from pydantic import BaseModel

from etcdlift.base import LiftError, Transient, keep_trying, some, to_bytes, to_text
from etcdlift.cluster import Member
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.quorum import ELECTION_WAIT
from etcdlift.cluster.stored_v2 import open_log
from etcdlift.etcd.v2 import V2, Node
from etcdlift.etcd.wal import KeyRequest, LogGap, key_requests
from etcdlift.names import REPLACEMENT, is_within

_REMOVALS = ("delete", "compareAndDelete", "expire")


class Deleting(BaseModel):
    """A directory that is about to be deleted. It was as the purge had read it at these indexes."""

    path: str
    v2_index: int
    raft_index: int


class NotPutBack(LiftError):
    """A key may have been deleted with its directory. Trying again would not bring it back."""


def put_back_slipped(member: Member, deleting: Deleting) -> None:
    """Does nothing if the directory was not deleted. A key that has been written again is left as it is."""
    v2 = member.api.v2
    if v2.index() <= deleting.v2_index + 1 or _still_stands(v2, deleting):
        return
    requests = _requests_to_last_delete(member, deleting)
    writes = [request for request in requests if request.kind in ("write", "refresh")]
    if not writes:
        return
    try:
        written = keep_trying(partial(_written_by_history, v2, deleting), ELECTION_WAIT)
    except Transient:
        written = None
    inexact = {node.path for node in written or () if REPLACEMENT in f"{node.path}{node.value}"}
    for node in written or ():
        if node.path not in inexact:
            _put_back(member, node)
    # The history shows no refresh, and was read only to the directory's first removal.
    deletes = [request for request in requests if _deletes(request, deleting.path)]
    is_whole = written is not None and len(deletes) == 1
    lost = inexact | {to_text(write.path) for write in writes if write.kind == "refresh" or not is_whole}
    if lost:
        raise NotPutBack(
            f"a client wrote these v2 keys just as their directory was deleted: {some(lost)}",
            advice="move that client to v3, and have it write them again; then run this again",
        )


def _still_stands(v2: V2, deleting: Deleting) -> bool:
    nodes = v2.walk(to_bytes(deleting.path), recursive=False)
    return any(node.path == deleting.path and node.created <= deleting.v2_index for node in nodes)


def _deletes(request: KeyRequest, directory: str) -> bool:
    return request.kind == "delete" and is_within(directory, to_text(request.path))


def _requests_to_last_delete(member: Member, deleting: Deleting) -> list[KeyRequest]:
    """Returns what was asked of the directory up to its last delete. Any of it may have failed."""
    status = member.api.v3.settled_status()
    entries = open_log(member, deleting.raft_index).entries_through(status.raft_index, status.term)
    requests = []
    count = 0
    try:
        for request in key_requests(entries):
            if _deletes(request, deleting.path):
                requests.append(request)
                count = len(requests)
            elif request.writes and is_within(to_text(request.path), deleting.path):
                requests.append(request)
    except LogGap:
        raise NotPutBack(
            f"etcd no longer tells whether a client wrote to {deleting.path} just as it was deleted",
            advice="see with `etcdlift v2-usage` that no client is on v2, and run this again",
        ) from None
    return requests[:count]


def _written_by_history(v2: V2, deleting: Deleting) -> list[Node] | None:
    """Returns the keys as they were last written, or None if v2's history does not reach back so far."""
    written: dict[str, Node] = {}
    index = deleting.v2_index
    while event := v2.event_after(deleting.path, index):
        action, node = event
        index = node.modified
        if action not in _REMOVALS:
            written[node.path] = node
        elif is_within(deleting.path, node.path):
            return [key for key in written.values() if key.value is not None]
        else:
            written = {path: key for path, key in written.items() if not is_within(path, node.path)}
    return None


def _put_back(member: Member, node: Node) -> None:
    fields: dict[str, object] = {"value": node.value, "prevExist": "false"}
    if node.expires:
        life = math.ceil(node.expires - ServerClock(member.host).now())
        if life <= 0:
            return
        fields["ttl"] = life
    member.api.v2.put_if(node.path, **fields)
