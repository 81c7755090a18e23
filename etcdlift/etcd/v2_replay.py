"""Works out, from v2 requests in the raft log, which keys they left behind.

The log does not say whether a request failed. Where the earlier requests do not tell either, a write is
taken to have succeeded and a delete to have failed, so that no written value is missed.
"""

from collections.abc import Iterable
from typing import Any

from etcdlift.base import to_text
from etcdlift.etcd import records
from etcdlift.etcd.v2_listing import Node
from etcdlift.names import is_within

Logged = tuple[int, Any]  # a raft index, and the request there, which writes to v2's keys


def path_of(request: Any) -> str:
    return to_text(records.written_v2_path(request) or b"")


def replayed(requests: Iterable[Logged], v2_index: int) -> list[Node]:
    """Returns the keys that the requests wrote, as they last were. The store was at `v2_index` before them.

    The log lacks the number that v2 gave a key of a queue. Such a key is numbered by its raft index.
    """
    written: dict[str, Node] = {}
    for raft_index, request in requests:
        path = path_of(request)
        if request.method == b"POST":
            path += f"/{raft_index:020}"
        known = written.get(path)
        if _fails(request, known, v2_index):
            continue
        expires = request.expiration / 1e9 or None
        if request.method == b"DELETE":
            if request.prev_value and not request.prev_index:
                written.pop(path, None)
            elif not request.prev_index:
                written = {at: node for at, node in written.items() if not _removes(request, at)}
        elif request.refresh:
            if known:
                written[path] = known._replace(expires=expires)
        elif not request.dir:
            written[path] = Node(path, to_text(request.value), expires, 0, 0)
    return list(written.values())


def _fails(request: Any, known: Node | None, v2_index: int) -> bool:
    """Returns whether a condition of the request cannot have held."""
    if known is None:
        return bool(request.prev_index > v2_index)
    if request.HasField("prev_exist") and not request.prev_exist:
        return True
    is_other_value = request.prev_value and to_text(request.prev_value) != known.value
    return bool(is_other_value or 0 < request.prev_index <= v2_index)


def _removes(delete: Any, path: str) -> bool:
    return is_within(path, path_of(delete)) if delete.recursive else path == path_of(delete)
