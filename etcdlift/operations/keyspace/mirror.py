"""The v2 store in the form that it should have in v3, kept in step by reading again what was written."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from etcdlift.base import Refused, some, to_bytes, to_text
from etcdlift.etcd.v2 import Node
from etcdlift.names import REPLACEMENT, ancestors, is_utf8, outermost, spelled_out
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.pacing import in_batches
from etcdlift.operations.keyspace.policy import Handling, Policies, clamp
from etcdlift.scratch_db import open_scratch_db, subtree

_WORTH_A_FULL_READ = 20_000  # written paths
_ROW = "SELECT key, value, expires, rule_ttl, path, created, modified FROM nodes"
_EXPIRES = "SELECT expires FROM nodes WHERE path = ?"
_UNDER = "(path = ? OR path >= ? AND path < ?)"
_LOST_ADVICE = (
    "read each such name once by its bytes, as in GET /v2/keys/m%FCller?quorum=true, and set each such "
    "value again, which puts them in the log; or give them or their directory the policy `skip` or `leave`"
)
Encoding = Literal["raw name", "raw value", "U+FFFD"]  # raw: not UTF-8


class Row(NamedTuple):
    """A key that moves, with its v3 name and value."""

    key: bytes
    value: bytes
    expires: float | None  # the earliest of its own expiry and its parents'
    rule_ttl: int | None  # where a rule says that it must expire
    path: str
    created: int
    modified: int


class Stored(NamedTuple):
    """A v2 key or directory, whether or not it moves."""

    path: str
    handling: Handling
    is_directory: bool
    expires: float | None
    modified: int


class Mirror:
    def __init__(self, record: ChangeRecord, policies: Policies, tick: Callable[[], None]) -> None:
        self.mark = 0  # it holds every write up to this raft index
        self.touched: set[bytes] | None = None  # the v3 keys to look at again; None for all
        self.roots: set[str] = set()  # the outermost directories in which everything moves
        self._record = record
        self._policies = policies
        self._tick = tick
        self._db = open_scratch_db(
            "CREATE TABLE nodes (path UNIQUE, handling, key, size, "
            "expires, rule_ttl, created, modified, encoding, lost, dir, value);"
            "CREATE INDEX by_encoding ON nodes (encoding) WHERE encoding IS NOT NULL;"
            "CREATE INDEX by_key ON nodes (key, size) WHERE key IS NOT NULL;"
            "CREATE INDEX expiring ON nodes (expires, key) WHERE expires IS NOT NULL;"
            "CREATE INDEX by_rule ON nodes (rule_ttl, key) WHERE expires IS NULL AND rule_ttl IS NOT NULL;"
        )

    def refresh(self) -> None:
        """Catches up with v2. Raises Refused if a key that should move has bytes that cannot be recovered."""
        self.catch_up()
        query = (
            "SELECT path FROM nodes WHERE encoding IS NOT NULL AND lost AND handling NOT IN ('skip', 'leave')"
        )
        if lost := sorted(map(spelled_out, self._paths(query))):
            error = Refused(
                "these v2 keys have a name or value that is not UTF-8, which etcd shows only with U+FFFD, "
                f"and its log no longer tells the bytes: {some(lost)}",
                advice=_LOST_ADVICE,
            )
            error.details["keys"] = lost[:100]
            raise error

    def catch_up(self) -> None:
        """Like `refresh`, but holds such keys with U+FFFD. That is enough to name them, not to copy them."""
        mark = self._record.mark()
        written = self._record.since(self.mark) if self.mark else None
        stale = {"/"}
        if written is not None and len(written) <= _WORTH_A_FULL_READ:
            stale = outermost(set(map(self._path_to_reread, written)))
        if "/" in stale:
            self.touched = None
        hidden = {path for path in self._record.hidden if not stale.isdisjoint(ancestors(path))}
        for path in stale:
            self._touch(path)
            self._db.execute(f"DELETE FROM nodes WHERE {_UNDER}", subtree(path))
        # Parents come first, and a hidden node inherits the expiry of its parent.
        for path, nodes in self._record.walk_each(sorted(stale | hidden)):
            self._store(path, nodes)
        self.mark = mark

    def rows(self) -> Iterator[Row]:
        """Yields the keys that move, in the order of their v3 keys."""
        return map(_row, self._db.execute(f"{_ROW} WHERE key IS NOT NULL ORDER BY key"))

    def row(self, key: bytes) -> Row | None:
        found = self._db.execute(f"{_ROW} WHERE key = ?", [key]).fetchone()
        return _row(found) if found else None

    def sizes(self) -> Iterator[tuple[bytes, int]]:
        return self._db.execute("SELECT key, size FROM nodes WHERE key IS NOT NULL ORDER BY key")

    def expiring(self, by: float) -> set[bytes]:
        """Returns the v3 keys that expire by that time."""
        return set(self._db.column("SELECT key FROM nodes WHERE expires <= ? AND key IS NOT NULL", by))

    def with_rule_ttl(self, ttl: int) -> set[bytes]:
        return set(self._db.column("SELECT key FROM nodes WHERE expires IS NULL AND rule_ttl = ?", ttl))

    def paths(self, handling: Handling) -> Iterator[str]:
        return self._paths("SELECT path FROM nodes WHERE handling = ? ORDER BY path", handling)

    def all_paths(self) -> Iterator[str]:
        return self._paths("SELECT path FROM nodes")

    def key_handlings(self) -> Iterator[tuple[str, Handling]]:
        """Yields the path and handling of each key, apart from fences."""
        query = "SELECT path, handling FROM nodes WHERE NOT dir AND handling != 'fence'"
        return ((to_text(path), handling) for path, handling in self._db.execute(query))

    def stored(self, handling: Handling, newer_than: float = -1) -> Iterator[Stored]:
        """Yields the nodes of that handling that expire, or were written past that v2 index."""
        return self._nodes("handling = ? AND (expires OR modified > ?)", handling, newer_than)

    def at(self, path: str) -> Stored | None:
        return next(self._nodes("path = ?", to_bytes(path)), None)

    def under(self, path: str) -> Iterator[Stored]:
        """Yields the node at the path, and all under it."""
        return self._nodes(_UNDER, *subtree(path))

    def _nodes(self, condition: str, *values: object) -> Iterator[Stored]:
        query = f"SELECT path, handling, dir, expires, modified FROM nodes WHERE {condition}"
        for path, handling, is_directory, expires, modified in self._db.execute(query, values):
            yield Stored(to_text(path), handling, bool(is_directory), expires, modified)

    def encoded_as(self, handling: Handling, encoding: Encoding) -> Iterator[str]:
        return self._paths("SELECT path FROM nodes WHERE encoding = ? AND handling = ?", encoding, handling)

    def moving_paths(self) -> Iterator[tuple[str, bool]]:
        """Yields the v2 path of each key that moves, and whether it needs a lease."""
        query = "SELECT path, coalesce(expires, rule_ttl) NOT NULL FROM nodes WHERE handling = 'move'"
        return ((to_text(path), expiring) for path, expiring in self._db.execute(query))

    def empty_directories(self) -> list[str]:
        bounds = "c.path >= +CAST(d.path || '/' AS BLOB) AND c.path < +CAST(d.path || '0' AS BLOB)"
        under = f"SELECT 1 FROM nodes c WHERE {bounds}"
        query = (
            f"SELECT path FROM nodes d WHERE handling = 'directory' AND NOT EXISTS ({under}) ORDER BY path"
        )
        return list(self._paths(query))

    def tally(self) -> dict[str, tuple[int, int]]:
        """Returns, by handling, the number of nodes and their bytes."""
        query = "SELECT handling, count(*), sum(size) FROM nodes GROUP BY handling"
        return {handling: (count, size) for handling, count, size in self._db.execute(query)}

    def _paths(self, query: str, *values: object) -> Iterator[str]:
        return map(to_text, self._db.column(query, *values))

    def _path_to_reread(self, path: str) -> str:
        """Returns the path, or a parent that the write may have made: a new one, or one with a TTL."""
        for parent in ancestors(path)[1:]:
            found = self._db.execute(_EXPIRES, [to_bytes(parent)]).fetchone()
            if found is None or found[0] is not None:
                return parent
        return path

    def _touch(self, path: str) -> None:
        if self.touched is not None:
            query = f"SELECT key FROM nodes WHERE {_UNDER} AND +key IS NOT NULL"
            self.touched.update(self._db.column(query, *subtree(path)))

    def _store(self, path: str, nodes: Iterable[Node]) -> None:
        expiries = [(path, next(self._db.column(_EXPIRES, to_bytes(path.rpartition("/")[0])), None))]
        for batch in in_batches(nodes, 500):
            self._db.executemany(
                "REPLACE INTO nodes VALUES (?,?,?,?,?,?,?,?,?,?,?,?)", map(self._columns, batch)
            )
            expiries += [(node.path, node.expires) for node in batch if node.value is None and node.expires]
            self._tick()
        for folder, expires in expiries:
            if expires:
                update = f"UPDATE nodes SET expires = min(coalesce(expires, ?), ?) WHERE {_UNDER}"
                self._db.execute(update, (expires, expires, *subtree(folder)))
        self._touch(path)

    def _columns(self, node: Node) -> tuple[object, ...]:
        handling, key, value = self._policies.form(node.path, node.value)
        rule_ttl = None
        size = len(node.path) + len(node.value or "")
        if key is not None and value is not None:
            rule = self._policies.rule(node.path)
            size = len(key) + len(value)
            rule_ttl = clamp(rule.spec) if rule and rule.spec.must_expire else None
            if root := self._policies.root_of(node.path):
                self.roots.add(root)
        facts = (node.expires, rule_ttl, node.created, node.modified, _encoding(node), node.lost)
        return (to_bytes(node.path), handling, key, size, *facts, node.value is None, value)


def _row(columns: Any) -> Row:
    key, value, expires, rule_ttl, path, created, modified = columns
    return Row(key, value, expires, rule_ttl, to_text(path), created, modified)


def _encoding(node: Node) -> Encoding | None:
    value = node.value or ""
    if not is_utf8(node.path) or (node.lost and not value):
        return "raw name"
    if not is_utf8(value) or node.lost:
        return "raw value"
    return "U+FFFD" if REPLACEMENT in node.path or REPLACEMENT in value else None
