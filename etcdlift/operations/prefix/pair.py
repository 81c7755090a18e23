"""One key as it was and as it is."""

from typing import Any, Literal, NamedTuple

from etcdlift.base import to_bytes
from etcdlift.etcd.lease_ids import has_deadline
from etcdlift.etcd.v2 import Node

Store = Literal["v2", "v3"]
Status = Literal["same", "deleted", "changed", "created"]  # what has become of a key since


class State(NamedTuple):
    """A key or a v2 directory at one moment."""

    value: bytes
    lease: int = 0
    expires: float | None = None  # in v2: the earliest of its own expiry and its parents'
    modified: int = 0  # the revision or index of its last write
    lost: bool = False  # its name or value has bytes that are not known
    inherits: bool = False  # its expiry is a parent's

    @property
    def is_expiring(self) -> bool:
        return bool(self.lease or self.expires)


class Pair(NamedTuple):
    store: Store
    key: bytes
    old: State | None
    live: State | None

    @property
    def is_directory(self) -> bool:
        return is_directory(self.store, self.key)

    @property
    def status(self) -> Status:
        old = self.old
        live = self.live
        if not (old and live):
            return "deleted" if old else "created"
        if (old.lost or live.lost) and self.store == "v2":  # only the index tells
            return "same" if old.modified == live.modified else "changed"
        by_rule = has_deadline(live.lease)  # etcdlift gave it the lease that it lacked
        same_life = old.is_expiring == live.is_expiring or by_rule
        return "same" if old.value == live.value and same_life else "changed"


def is_directory(store: Store, key: bytes) -> bool:
    """A v2 directory goes by its path and a slash, with which no v2 key ends."""
    return store == "v2" and key.endswith(b"/")


def state_in_v3(kv: Any) -> State:
    return State(kv.value, kv.lease, modified=kv.mod_revision)


def state_in_v2(node: Node) -> State:
    return State(to_bytes(node.value or ""), 0, node.expires, node.modified, node.lost)
