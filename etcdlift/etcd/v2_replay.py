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

    A key is `lost` if its value rests on such a guess. The log lacks the number that v2 gave a key of a
    queue, so that is numbered by its raft index.
    """
    written: dict[str, Node] = {}
    for raft_index, request in requests:
        path = path_of(request)
        if request.method == b"POST":
            path += f"/{raft_index:020}"
        known = written.get(path)
        holds = _condition_holds(request, known, v2_index)
        if holds is False:
            continue
        expires = request.expiration / 1e9 or None
        if request.method == b"DELETE":
            if holds:
                written = {at: node for at, node in written.items() if not _removes(request, at)}
            elif known:
                written[path] = known._replace(lost=True)
        elif request.refresh:
            if known:
                written[path] = known._replace(expires=expires)
        elif not request.dir:
            written[path] = Node(path, to_text(request.value), expires, 0, 0, lost=not holds)
    return list(written.values())


def _condition_holds(request: Any, known: Node | None, v2_index: int) -> bool | None:
    """Returns None if the earlier requests do not tell. `known` is the key as they left it."""
    asks_existence = request.HasField("prev_exist")
    if not (asks_existence or request.prev_value or request.prev_index):
        return True
    if known is None:
        return False if request.prev_index > v2_index else None
    if known.lost:
        return None
    if asks_existence and not request.prev_exist:
        return False
    if request.prev_value and to_text(request.prev_value) != known.value:
        return False
    if request.prev_index:
        return False if request.prev_index <= v2_index else None
    return True


def _removes(delete: Any, path: str) -> bool:
    return is_within(path, path_of(delete)) if delete.recursive else path == path_of(delete)
