"""What v3 should hold, from the verifier's own reading of v2, and whether a key and its lease match that."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from etcdlift.base import to_bytes, to_text
from etcdlift.cluster.transform import Transform
from etcdlift.cluster.transforms import load_transform
from etcdlift.etcd.v2 import Node
from etcdlift.names import covers
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.pacing import in_batches
from etcdlift.scratch_db import open_scratch_db, subtree
from etcdlift.spec.migration import FENCES, PrefixPolicy

T = TypeVar("T")
_WHERE = "WHERE path = ? OR path >= ? AND path < ?"


class Expected(NamedTuple):
    key: bytes
    path: str
    digest: bytes
    expires: float | None
    modified: int
    lost: bool = False  # it shows U+FFFD in the place of bytes that are not known


def digest_of(value: bytes) -> bytes:
    return hashlib.sha1(value, usedforsecurity=False).digest()


class Expectations:
    """The v2 keys that move, each under its v3 name and with the digest of its v3 value."""

    def __init__(
        self,
        record: ChangeRecord,
        prefixes: Sequence[PrefixPolicy],
        tick: Callable[[], None],
        transforms: Callable[[str], Transform] = load_transform,
    ) -> None:
        self._transforms = transforms
        self._record = record
        self._prefixes = prefixes
        self._tick = tick
        self._mark = 0
        self._expiring_folders: dict[str, float] = {}
        self._changed: set[bytes] | None = None
        self._db = open_scratch_db(
            "CREATE TABLE keys (key UNIQUE, path UNIQUE, digest, expires, modified, lost, size)"
        )

    def read_v2(self) -> set[bytes] | None:
        """Catches up with v2. Returns the keys that may differ from the last call's, or None for all."""
        mark = self._record.mark()
        written = self._record.since(self._mark) if self._mark else None
        tops = {"/"}
        if written is not None and len(written) <= 20_000:
            tops = set(map(self._outermost_expiring, written))
        if "/" in tops:
            self._changed = None
        hidden = {path for path in self._record.hidden if "/" in tops or tops.intersection(lineage(path))}
        for path in tops:
            self._note_changed(path)
            self._db.execute(f"DELETE FROM keys {_WHERE}", subtree(path))
        folders = {
            folder: expires
            for folder, expires in self._expiring_folders.items()
            if "/" not in tops and tops.isdisjoint(lineage(folder))
        }
        for path, nodes in self._record.walk_each(sorted(tops | hidden)):
            folders |= self._insert(nodes)
            self._note_changed(path)
        self._expiring_folders = folders
        changed = self._changed
        self._changed = set()
        self._mark = mark
        return changed

    def in_order(self) -> Iterator[Expected]:
        return map(self._with_parents, self._db.execute("SELECT * FROM keys ORDER BY key"))

    def beside(self, in_v3: Iterable[tuple[bytes, T]]) -> Iterator[tuple[bytes, Expected | None, T | None]]:
        """Yields each key of either store, with what v2 and v3 have for it. `in_v3` must be in key order."""
        wanted = self.in_order()
        want = next(wanted, None)
        for key, found in in_v3:
            while want and want.key < key:
                yield want.key, want, None
                want = next(wanted, None)
            if want and want.key == key:
                yield key, want, found
                want = next(wanted, None)
            else:
                yield key, None, found
        while want:
            yield want.key, want, None
            want = next(wanted, None)

    def of(self, key: bytes) -> Expected | None:
        found = self._db.execute("SELECT * FROM keys WHERE key = ?", [key]).fetchone()
        return self._with_parents(found) if found else None

    def is_in_expiring_folder(self, key: bytes) -> bool:
        """A v2 client can renew such a directory, and leave no trace on its keys."""
        want = self.of(key)
        return bool(want and any(part in self._expiring_folders for part in lineage(want.path)))

    def sizes(self) -> Iterator[tuple[bytes, int]]:
        return self._db.execute("SELECT key, size FROM keys ORDER BY key")

    def _with_parents(self, row: tuple[bytes, bytes, bytes, float | None, int, int, int]) -> Expected:
        key, stored_path, digest, expires, modified, lost, _ = row
        path = to_text(stored_path)
        if self._expiring_folders:
            expiries = [expires, *map(self._expiring_folders.get, lineage(path))]
            expires = min(filter(None, expiries), default=None)
        return Expected(key, path, digest, expires, modified, bool(lost))

    def _outermost_expiring(self, path: str) -> str:
        return next((part for part in lineage(path) if part in self._expiring_folders), path)

    def _note_changed(self, path: str) -> None:
        if self._changed is not None:
            self._changed.update(self._db.column(f"SELECT key FROM keys {_WHERE}", *subtree(path)))

    def _insert(self, nodes: Iterable[Node]) -> dict[str, float]:
        """Returns the directories among them that expire."""
        folders: dict[str, float] = {}
        for batch in in_batches(nodes, 500):
            folders |= {node.path: node.expires for node in batch if node.value is None and node.expires}
            rows = filter(None, map(self._row, batch))
            self._db.executemany("REPLACE INTO keys VALUES (?,?,?,?,?,?,?)", rows)
            self._tick()
        return folders

    def _row(self, node: Node) -> tuple[object, ...] | None:
        entry = next((entry for entry in self._prefixes if covers(entry.prefix, node.path)), None)
        if node.value is None or node.value in FENCES or (entry and entry.policy in ("skip", "leave")):
            return None
        key = node.path
        value = to_bytes(node.value)
        if entry and entry.transform == "vault":
            dot = key.rindex("/") + 1
            if key[dot] != ".":
                return None
            key = key[:dot] + key[dot + 1 :]
            try:
                value = base64.standard_b64decode(value)
            except ValueError:
                value += b" is not base64"
        elif entry and entry.transform:
            if not (form := _transformed(self._transforms(entry.transform), key, value)):
                return None
            key, value = form
        facts = (node.expires, node.modified, node.lost, len(value))
        return (to_bytes(key), to_bytes(node.path), digest_of(value), *facts)


def _transformed(transform: Transform, path: str, value: bytes) -> tuple[str, bytes] | None:
    """Returns the v3 form by another package's transform, of which we have no second implementation.

    The form counts only if it leads back to what v2 holds. Otherwise this returns one that v3 cannot match.
    """
    with suppress(Exception, SystemExit):
        key = transform.key_to_v3(path)
        if key is None:
            return None
        new = transform.value_to_v3(path, value)
        leads_back = transform.key_to_v2(key) == path and transform.value_to_v2(path, new) == value
        if leads_back and isinstance(new, bytes) and to_bytes(key):
            return key, new
    return path, value + b" does not fit its transform"


def lineage(path: str) -> list[str]:
    """Returns the path's parents and itself: /a/b gives /a and /a/b."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(2, len(parts) + 1)]


class LeaseReading(NamedTuple):
    granted: int
    earliest_end: float
    latest_end: float


@dataclass(frozen=True)
class Moment:
    now: float  # by etcd's clock, and no earlier than the revision that is judged
    copied_at: float
    shortest_lease: int
    leases_restarted: bool  # by an election or a restart, which etcd is free to add to their life


def judge_key(want: Expected, kv: Any | None, rule_ttl: int | None, moment: Moment) -> str | None:
    """Returns what is wrong with the key, if anything. `rule_ttl` is set if a rule says it must expire."""
    if want.lost:
        return "is not UTF-8 in v2, and its bytes cannot be recovered"
    if kv is None:
        end = want.expires or (moment.copied_at + rule_ttl if rule_ttl else None)
        return None if end and end <= moment.now else "is missing from v3"
    if digest_of(kv.value) != want.digest and not (want.expires and want.expires <= moment.now and kv.lease):
        return "has another value in v3"
    if bool(kv.lease) != bool(want.expires or rule_ttl):
        return "has a lease, but is permanent in v2" if kv.lease else "should expire, but has no lease"
    return None


def judge_lease(
    expires: float | None, rule_ttl: int | None, lease: LeaseReading | None, moment: Moment
) -> str | None:
    """Returns what is wrong with `lease` (None once ended). With no expiry or rule, v2 lacks the key."""
    if rule_ttl and not expires:
        if lease is None:
            return None if moment.copied_at + rule_ttl <= moment.now else "lost its lease too early"
        wanted = max(rule_ttl, moment.shortest_lease)
        right = rule_ttl <= lease.granted <= wanted
        return None if right else f"has a lease of {lease.granted} s, not {wanted} s"
    end = lease.latest_end if lease else moment.now
    if expires and end < expires:
        return f"expires {expires - end:.0f} s early"
    if lease is None or moment.leases_restarted or lease.granted <= moment.shortest_lease:
        return None
    late = lease.earliest_end - (expires or moment.now)
    if late > max(2, lease.granted / 100):
        return f"expires {late:.0f} s late" if expires else "is in v3, but no longer in v2"
    return None
