"""Puts back the keys that a client wrote to a v2 directory in the instant before it was deleted at once.

v2 has no conditional delete of a directory. The raft log holds each write that a client asked for, with its
bytes. v2's history of events shows which of them succeeded, while it reaches back so far.
"""

import math
import posixpath
from collections.abc import Iterator
from functools import partial
from typing import Any

from pydantic import BaseModel

from etcdlift.base import LiftError, Transient, keep_trying, some, to_bytes, to_text
from etcdlift.cluster import Member
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.quorum import ELECTION_WAIT
from etcdlift.cluster.stored_v2 import open_log
from etcdlift.etcd import records
from etcdlift.etcd.v2 import V2, Node
from etcdlift.etcd.v2_replay import Logged, path_of, replayed
from etcdlift.etcd.wal import LogGap
from etcdlift.names import REPLACEMENT, as_in_json, is_within

_REMOVALS = ("delete", "compareAndDelete", "expire")


class Deleting(BaseModel):
    """A directory that is about to be deleted. It was as the purge had read it at these indexes."""

    path: str
    v2_index: int
    raft_index: int


class NotPutBack(LiftError):
    """A client used a directory as it was deleted, and there is nothing more to put back."""


def put_back_slipped(member: Member, deleting: Deleting) -> None:
    """Does nothing if the directory was not deleted. A key that has been written again is left as it is."""
    v2 = member.api.v2
    if v2.index() <= deleting.v2_index + 1 or _still_stands(v2, deleting):
        return
    requests = _requests_to_last_delete(member, deleting)
    # The log does not say which delete of the directory was the purge's, so none of them is replayed.
    inside = [(index, request) for index, request in requests if not _deletes(request, deleting.path)]
    if all(request.method == b"DELETE" for _, request in inside):
        return
    logged = replayed(inside, deleting.v2_index)
    history = _history(v2, deleting, inside) if len(requests) - len(inside) == 1 else None
    written = logged if history is None else history
    last_expiry = {node.path: node.expires for node in logged}
    refreshed = {path_of(request) for _, request in inside if request.refresh}
    for node in written:
        # The history shows no refresh.
        expires = last_expiry.get(node.path, node.expires) if node.path in refreshed else node.expires
        _put_back(member, node._replace(expires=expires))
    if only_refreshed := refreshed - {node.path for node in written}:
        raise NotPutBack(
            f"a client refreshed these v2 keys just as the purge deleted them: {some(only_refreshed)}",
            advice="move that client to v3, and run this again; the purge's backup holds their values",
        )
    if doubtful := [node.path for node in written if node.lost]:
        raise NotPutBack(
            f"a client wrote these v2 keys just as the purge deleted them: {some(doubtful)}; they are back "
            "as it last asked, but etcd no longer tells whether the condition of that request held",
            advice="see that their values are right, move that client to v3, and run this again",
        )


def _still_stands(v2: V2, deleting: Deleting) -> bool:
    nodes = v2.walk(to_bytes(deleting.path), recursive=False)
    return any(node.path == deleting.path and node.created <= deleting.v2_index for node in nodes)


def _deletes(request: Any, directory: str) -> bool:
    return request.method == b"DELETE" and is_within(directory, path_of(request))


def _requests_to_last_delete(member: Member, deleting: Deleting) -> list[Logged]:
    """Returns what was asked of the directory up to its last delete. Any of it may have failed."""
    status = member.api.v3.settled_status()
    requests: list[Logged] = []
    try:
        for entry in open_log(member, deleting.raft_index).entries_through(status.raft_index, status.term):
            while requests and requests[-1][0] >= entry.index:  # a new leader has replaced it
                requests.pop()
            request = records.v2_request(entry)
            path = path_of(request) if request else ""
            if path and (is_within(path, deleting.path) or _deletes(request, deleting.path)):
                requests.append((entry.index, request))
    except LogGap:
        raise NotPutBack(
            f"etcd no longer tells whether a client wrote to {deleting.path} just as it was deleted",
            advice="see with `etcdlift v2-usage` that no client is on v2, and run this again",
        ) from None
    while requests and not _deletes(requests[-1][1], deleting.path):
        requests.pop()
    return requests


def _history(v2: V2, deleting: Deleting, requests: list[Logged]) -> list[Node] | None:
    try:
        return keep_trying(partial(_written_by_history, v2, deleting, requests), ELECTION_WAIT)
    except Transient:
        return None


def _written_by_history(v2: V2, deleting: Deleting, requests: list[Logged]) -> list[Node] | None:
    """Returns the keys as they were last written, or None if v2's history does not tell."""
    written: dict[str, Node] = {}
    later = (request for _, request in requests)
    index = deleting.v2_index
    while event := v2.event_after(deleting.path, index):
        action, node = event
        index = node.modified
        if action != "expire" and REPLACEMENT in f"{node.path}{node.value}":
            if not (exact := _with_true_bytes(node, action, later)):
                return None
            node = exact
        if action not in _REMOVALS:
            written[node.path] = node
        elif is_within(deleting.path, node.path):
            return [key for key in written.values() if key.value is not None]
        else:
            written = {path: key for path, key in written.items() if not is_within(path, node.path)}
    return None


def _with_true_bytes(node: Node, action: str, requests: Iterator[Any]) -> Node | None:
    """The history shows U+FFFD for bytes that are not UTF-8. The next request that looks alike has them."""
    for request in requests:
        path = path_of(request)
        if request.method == b"POST":
            path += f"/{posixpath.basename(node.path)}"
        value = to_text(request.value)
        is_same_kind = (request.method == b"DELETE") == (action in _REMOVALS)
        if is_same_kind and (as_in_json(path), as_in_json(value)) == (node.path, node.value or ""):
            return node._replace(path=path, value=node.value and value)
    return None


def _put_back(member: Member, node: Node) -> None:
    fields: dict[str, object] = {"value": to_bytes(node.value or ""), "prevExist": "false"}
    if node.expires:
        life = math.ceil(node.expires - ServerClock(member.host).now())
        if life <= 0:
            return
        fields["ttl"] = life
    member.api.v2.put_if(node.path, **fields)
