"""The keys in a v2 store that etcd does not serve, as a member's snapshot and log show them."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from etcdlift.base import to_text
from etcdlift.cluster import Member
from etcdlift.cluster.stored_v2 import open_log, snapshot_and_log
from etcdlift.etcd import records
from etcdlift.etcd.snap import stored_nodes
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.spec.migration import FENCES

_SAMPLE = 1000
_FENCE_VALUES = [b'"Value":%s,' % json.dumps(fence).encode() for fence in FENCES]
_PERMANENT_KEY = re.compile(
    rb'/1(/[^"\\]*(?:\\.[^"\\]*)*)","CreatedIndex":\d+,"ModifiedIndex":\d+,"ExpireTime":"0001-'
)


def stored_keys(member: Member, policies: Policies, after: int | None = None) -> dict[bytes, bytes]:
    """Returns a sample of the permanent keys that should move: the v3 key by v2 path.

    With `after`, only those that were written past that raft index.
    """
    if member.launch.installed >= (3, 6):
        return {}  # it does not start on any
    store = _Sample(policies)
    if after is None:
        snapshot, log = snapshot_and_log(member)
        for path, is_fence in _permanent_keys(snapshot):
            store.put(path, is_fence=is_fence)
    else:
        log = open_log(member, after)
    for entry in log.entries():
        if request := records.v2_request(entry):
            store.apply(request)
    return store.keys


def missing_from_v3(member: Member, policies: Policies) -> list[bytes]:
    """Returns the stored paths that v3 lacks, if that is most of them. Clients may have deleted a few."""
    keys = stored_keys(member, policies)
    kvs = member.api.v3.get_each(list(keys.values()), 0, 16)
    missing = [path for path, kv in zip(keys, kvs, strict=True) if kv is None]
    return missing if len(missing) * 2 > len(keys) else []


class _Sample:
    """Replays v2 requests on a sample of keys. Assumes that all succeeded, but for those under a fence."""

    def __init__(self, policies: Policies) -> None:
        self.keys: dict[bytes, bytes] = {}
        self._policies = policies
        self._fences: set[bytes] = set()
        self._directories: set[bytes] = set()

    def apply(self, request: Any) -> None:
        path = records.written_v2_path(request)
        if not path or request.method == b"POST":  # which names its key only when it is applied
            return
        if request.method == b"DELETE" or request.expiration:
            self._forget(path)
        elif not request.dir:
            self.put(path, is_fence=records.sets_a_fence(request))

    def put(self, path: bytes, *, is_fence: bool) -> None:
        if is_fence:
            self._forget(path)
            self._fences.add(path)
        elif len(self.keys) < _SAMPLE:
            parents = [path[:at] for at, byte in enumerate(path) if at and byte == ord("/")]
            key = self._policies.v3_key(to_text(path))
            if key and self._fences.isdisjoint(parents):
                self.keys[path] = key
                self._directories.update(parents)

    def _forget(self, path: bytes) -> None:
        self.keys.pop(path, None)
        self._fences.discard(path)
        if path in self._directories:
            self._directories.remove(path)
            self.keys = {own: key for own, key in self.keys.items() if not own.startswith(path + b"/")}


def _permanent_keys(snap: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yields each one's path, and whether it is a fence."""
    for node in stored_nodes(snap):
        if (match := _PERMANENT_KEY.match(node)) and b'"Children":null' in node:
            yield json.loads(b'"%s"' % match[1]).encode(), any(value in node for value in _FENCE_VALUES)
