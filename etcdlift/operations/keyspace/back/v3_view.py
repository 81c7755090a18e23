"""The live v3 store in the form that it should have in v2, kept in step by v3's history.

Where that history has been compacted, it reads every key again.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote_plus

from etcdlift.base import to_bytes, to_text
from etcdlift.cluster import transform
from etcdlift.etcd.v3 import FIRST, PAST, V3, Compacted
from etcdlift.names import ancestors, is_utf8
from etcdlift.operations.keyspace.ownership import COPIED_BACK, Claim, Claims
from etcdlift.operations.keyspace.pacing import in_batches
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.scratch_db import open_scratch_db, subtree
from etcdlift.spec.migration import FENCES

PROTOBUF = "is a Kubernetes object in protobuf, and the v2 backend reads only JSON"

_FENCES = [fence.encode() for fence in FENCES]
_DEEPEST = 4900  # segments; at 5,000 etcd cannot read its own snapshot
_LONGEST_NAME = 300_000  # escaped, it must fit into the megabyte that Go allows a request's head
_LARGEST_FORM = (10 << 20) - 1000  # Go reads no larger form
_HELD = "SELECT key, path, value, lease, revision FROM keys"
_PAGE_KEYS = 2000


class Held(NamedTuple):
    """A v3 key, with the path and value that it should have in v2."""

    key: bytes
    path: bytes | None  # None for a key that does not go back
    value: bytes
    lease: int
    revision: int


class V3View:
    def __init__(self, claims: Claims, tick: Callable[[], None]) -> None:
        self.claims = claims
        self.revision = 0  # it holds every write up to here
        self.touched: set[bytes] | None = None  # the keys to look at again; None for all
        self._tick = tick
        self._directories: set[str] = set()  # all that there have been
        self._maybe_both: set[str] = set()  # paths that have been both a key and a directory
        self._db = open_scratch_db(
            "CREATE TABLE keys (key UNIQUE, path, claim, problem, lease, revision, value);"
            "CREATE INDEX by_path ON keys (path) WHERE path IS NOT NULL;"
            "CREATE INDEX by_lease ON keys (lease, key) WHERE lease AND path IS NOT NULL;"
            "CREATE INDEX by_revision ON keys (revision, key) WHERE path IS NOT NULL;"
            "CREATE INDEX unfit ON keys (key, problem) WHERE problem IS NOT NULL;"
        )

    def catch_up(self, v3: V3) -> None:
        if self.revision:
            with suppress(Compacted):
                self._follow(v3)
                return
        began = v3.revision()
        self.revision = 0
        self.touched = None
        self._db.execute("DELETE FROM keys")
        self._store(v3.scan(FIRST, PAST, 0, page_keys=_PAGE_KEYS))
        self.revision = began
        with suppress(Compacted):  # the pages were read at different revisions
            self._follow(v3)

    def in_order(self) -> Iterator[Held]:
        return map(Held._make, self._db.execute(f"{_HELD} ORDER BY key"))

    def held(self, key: bytes) -> Held | None:
        found = self._db.execute(f"{_HELD} WHERE key = ?", [key]).fetchone()
        return Held._make(found) if found else None

    def leases(self) -> list[int]:
        return self._column("SELECT DISTINCT lease FROM keys WHERE lease AND path IS NOT NULL")

    def on_lease(self, lease: int) -> list[bytes]:
        return self._column("SELECT key FROM keys WHERE lease AND path IS NOT NULL AND lease = ?", lease)

    def written_after(self, revision: int) -> list[bytes]:
        return self._column("SELECT key FROM keys WHERE path IS NOT NULL AND revision > ?", revision)

    def claimed_as(self, claim: Claim, newer_than: int = 0) -> list[bytes]:
        return self._column("SELECT key FROM keys WHERE claim = ? AND revision > ?", claim, newer_than)

    def unfit(self) -> dict[bytes, str]:
        """Returns the keys that should go back and have no v2 form, each with the reason."""
        found = dict(self._db.execute("SELECT key, problem FROM keys WHERE problem IS NOT NULL"))
        for path in self._maybe_both:
            if under := self.first_under(path):
                for key in self._column("SELECT key FROM keys WHERE path = ?", to_bytes(path)):
                    found.setdefault(key, f"is a key, and also the directory of {to_text(under)}")
        return found

    def first_under(self, path: str) -> bytes | None:
        """Returns a key that goes into this v2 directory, if there is one."""
        query = "SELECT key FROM keys WHERE path >= ? AND path < ? LIMIT 1"
        return next(self._db.column(query, *subtree(path)[1:]), None)

    def has_path_beginning(self, start: str) -> bool:
        """Returns whether the v2 path of a key that goes back begins with this text."""
        query = "SELECT path FROM keys WHERE path >= ? ORDER BY path LIMIT 1"
        return any(path.startswith(to_bytes(start)) for path in self._column(query, to_bytes(start)))

    def _follow(self, v3: V3) -> None:
        now = v3.revision()
        events = (event for event in v3.history(self.revision, now) if FIRST <= event.kv.key < PAST)
        for batch in in_batches(events, _PAGE_KEYS):
            last = {event.kv.key: event for event in batch}
            if self.touched is not None:
                self.touched.update(last)
            self._db.executemany("DELETE FROM keys WHERE key = ?", ([key] for key in last))
            self._store(event.kv for event in last.values() if event.type == event.PUT)
        self.revision = now

    def _store(self, kvs: Iterable[Any]) -> None:
        for batch in in_batches(kvs, 500):
            new: set[str] = set()  # directories
            rows = [self._columns(kv, new) for kv in batch]
            self._db.executemany("REPLACE INTO keys VALUES (?,?,?,?,?,?,?)", rows)
            is_key = "SELECT 1 FROM keys WHERE path = ?"
            self._maybe_both.update(path for path in new if self._column(is_key, to_bytes(path)))
            self._tick()

    def _columns(self, kv: Any, new_directories: set[str]) -> tuple[object, ...]:
        claim = self.claims.of(kv)
        if claim not in COPIED_BACK:
            return kv.key, None, claim, None, kv.lease, kv.mod_revision, b""
        try:
            path, value = v2_form(kv, self.claims.policies)
        except transform.Unfit as unfit:
            reason = f"does not fit its transform, which {unfit}"
            return kv.key, None, claim, reason, kv.lease, kv.mod_revision, b""
        if path in self._directories:
            self._maybe_both.add(path)
        if path.rpartition("/")[0] not in self._directories:
            new_directories.update(ancestors(path))
            self._directories.update(ancestors(path))
        problem = None if self.claims.is_in_v2_already(kv) else why_unfit(path, value)
        return kv.key, to_bytes(path), claim, problem, kv.lease, kv.mod_revision, value

    def _column(self, query: str, *values: object) -> list[Any]:
        return list(self._db.column(query, *values))


def v2_form(kv: Any, policies: Policies) -> tuple[str, bytes]:
    """Returns the v2 path and value, with the prefix's transform reversed. Raises Unfit if that fails."""
    key = to_text(kv.key)
    if not (name := policies.policy(key).transform):
        return key, kv.value
    path, value = transform.v2_form(policies.transform(name), key, kv.value)
    if policies.policy(path).transform != name:
        raise transform.Unfit("gives it a v2 path that has another policy")
    return path, value


def why_unfit(path: str, value: bytes) -> str | None:
    """Returns why v2 cannot hold this key, if it cannot. The reason completes a sentence about the key."""
    parts = path.split("/")[1:]
    if value.startswith(b"k8s\0"):
        return PROTOBUF
    if value.startswith(b"k8s:enc:"):
        return "is encrypted by Kubernetes, which its v2 backend cannot read"
    if not {"", ".", ".."}.isdisjoint(parts):
        return "has an empty segment, `.` or `..` in its name, which v2 would drop"
    if not is_utf8(path):
        return "has a name that is not UTF-8"
    if not (value.isascii() or is_utf8(to_text(value))):
        return "has a value that is not UTF-8"
    if len(parts) > _DEEPEST or len(path.encode()) > _LONGEST_NAME:
        return "has a name that is too long for v2"
    if len(value) * 3 > _LARGEST_FORM and len(quote_plus(value)) > _LARGEST_FORM:
        return "has a value that is too large for a v2 request"
    return "has the value that marks a fence in v2" if value in _FENCES else None
