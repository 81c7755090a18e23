"""Compares keys as they were with the live cluster. Both sides are kept in a local table, not in memory.

A key that was on v2 then, and whose wave has been cut over since, is compared in the form that it has in v3.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from etcdlift.base import printable, to_bytes, to_text
from etcdlift.cluster import Cluster, pick, serves_v2
from etcdlift.etcd.v2 import Node
from etcdlift.names import ancestors
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.pacing import in_batches
from etcdlift.operations.prefix.pair import Pair, State, Status, Store, state_in_v2, state_in_v3
from etcdlift.operations.prefix.past import Past, in_etcd
from etcdlift.operations.prefix.selection import Selection
from etcdlift.operations.prefix.stores import Stores
from etcdlift.report.outcome import Table
from etcdlift.scratch_db import open_scratch_db
from etcdlift.spec.migration import FENCES

# Why some keys cannot be compared.
Doubt = Literal["back on v2", "v2 is off", "v2 is not known"]
DOUBT_WORDS: dict[Doubt, str] = {
    "back on v2": "these keys' clients were on v3 then, and have gone back to v2",
    "v2 is off": "these keys were in v2, which the cluster no longer serves",
    "v2 is not known": "nothing is known of v2 as it was then, where these keys were live",
}
_MOST_GROUPS = 200
_OTHERS = "(other prefixes)"
_EXAMPLES = 10
_SIDE = "(store, key, value, lease, expires, modified, lost, inherits, UNIQUE (store, key))"
_INHERIT = (
    "UPDATE live SET expires = :expires, inherits = 1 "
    "WHERE store = 'v2' AND key > :start AND key < :end AND coalesce(expires > :expires, 1)"
)
_Row = tuple[Store, bytes, State]


@dataclass(frozen=True)
class Group:
    """How many keys a prefix had, and what has become of them."""

    prefix: str
    store: Store
    in_backup: int
    deleted: int
    changed: int
    created: int


class Comparison:
    def __init__(self, cluster: Cluster, past: Past, selection: Selection) -> None:
        self.selection = selection
        self.doubts = defaultdict[Doubt, list[bytes]](list)  # each with a few of its keys
        self.may_use_v2 = False  # clients could have keys in v2 under these prefixes
        self._cluster = cluster
        self._past = past
        self._then = Stores(cluster, past.migration)
        self._now = Stores(cluster, cluster.journal.migration)
        self._db = open_scratch_db(f"CREATE TABLE old {_SIDE}; CREATE TABLE live {_SIDE};")

    def read_past(self) -> None:
        is_own = self._then.own_keys(self._past.v3)
        self._store("old", self._v3_keys(self._past.v3(self.selection.ranges), is_own))
        if self._past.v2 and any(map(self._then.may_use_v2, self.selection.v2_roots)):
            self._store("old", self._old_v2_keys(self._past.v2()))

    def read_live(self) -> None:
        member = pick(self._cluster.members, leader=False)
        read = in_etcd(member.api.v3, 0)  # the latest revision, so that no compaction can fail it
        self._store("live", self._v3_keys(read(self.selection.ranges), self._now.own_keys(read)))
        roots = list(filter(self._now.may_use_v2, self.selection.v2_roots))
        if roots and serves_v2(member):
            self.may_use_v2 = True
            expiring: dict[bytes, float] = {}
            self._store("live", self._live_v2_keys(roots, expiring))
            for directory, expires in expiring.items():  # only now, since a listing has children first
                self._db.execute(
                    _INHERIT, {"expires": expires, "start": directory, "end": directory[:-1] + b"0"}
                )
        else:
            for key in self._db.column("SELECT key FROM old WHERE store = 'v2'"):
                if not key.endswith(b"/"):
                    self._doubt("v2 is off", key)
            self._db.execute("DELETE FROM old WHERE store = 'v2'")

    def pairs(self) -> Iterator[Pair]:
        """Yields each key and v2 directory that either side has, by store and name."""
        query = (
            "SELECT k.store, k.key, old.*, live.* FROM "
            "(SELECT store, key FROM old UNION SELECT store, key FROM live ORDER BY 1, 2) k "
            "LEFT JOIN old ON (old.store, old.key) = (k.store, k.key) "
            "LEFT JOIN live ON (live.store, live.key) = (k.store, k.key)"
        )
        for store, key, *sides in self._db.execute(query):
            old, live = (State(*side[2:]) if side[0] else None for side in (sides[:8], sides[8:]))
            yield Pair(store, key, old, live)

    def has_lost_bytes(self) -> bool:
        """Returns whether an old key has a name or value that is not known exactly."""
        return any(self._db.column("SELECT 1 FROM old WHERE lost"))

    def groups(self) -> list[Group]:
        """Counts the keys by prefix. Past 200 prefixes, the rest are counted together."""
        counts: dict[tuple[str, Store], Counter[Status]] = {}
        for pair in self.pairs():
            if not pair.is_directory:
                group = (printable(self.selection.group_of(pair.key)) or "(no prefix)", pair.store)
                if group not in counts and len(counts) >= _MOST_GROUPS:
                    group = (_OTHERS, pair.store)
                counts.setdefault(group, Counter())[pair.status] += 1
        return [
            Group(prefix, store, of.total() - of["created"], of["deleted"], of["changed"], of["created"])
            for (prefix, store), of in counts.items()
        ]

    def _v3_keys(self, kvs: Iterable[Any], is_own: Callable[[Any], bool]) -> Iterator[_Row]:
        waves_differ = self._then.cut_overs != self._now.cut_overs
        for kv in kvs:
            is_wanted = kv.key in self.selection and not is_own(kv)
            if is_wanted and (not waves_differ or self._is_comparable(kv.key)):
                yield "v3", kv.key, state_in_v3(kv)

    def _is_comparable(self, key: bytes) -> bool:
        """Returns whether a v3 key means the same on both sides, although the waves have changed."""
        path = to_text(key)
        if not key.startswith(b"/"):
            return True
        then = self._then.mover_of(path)
        now = self._now.mover_of(path)
        if then and not now and self._then.may_be_moved_clients(key):
            self._doubt("back on v2", key)
            return False
        if now and not then:
            if not self._past.v2 and self._now.may_be_moved_clients(key):
                self._doubt("v2 is not known", key)
                return False
            return now.policy(path).policy != "skip"  # whose old keys have no v3 form
        return True

    def _old_v2_keys(self, nodes: Iterable[Node]) -> Iterator[_Row]:
        for node, state in _with_expiries(nodes):
            if self._then.mover_of(node.path):
                continue
            if not (policies := self._now.mover_of(node.path)):
                if (key := _v2_name(node)) in self.selection:
                    yield "v2", key, state
                continue
            form = policies.form(node.path, node.value)
            key = form.key or to_bytes(node.path)
            if form.handling in ("move", "unfit") and key in self.selection:
                lost = node.lost or form.value is None
                yield "v3", key, State(form.value or b"", 0, state.expires, lost=lost)

    def _live_v2_keys(self, roots: list[str], expiring: dict[bytes, float]) -> Iterator[_Row]:
        """Also fills `expiring` with the directories that have a TTL."""
        record = ChangeRecord(self._cluster.members)
        record.mark()
        hidden = {path for path in record.hidden if not set(roots).isdisjoint(ancestors(path))}
        for _, nodes in record.walk_each(sorted({*roots, *hidden})):
            for node in nodes:
                key = _v2_name(node)
                if node.value is None and node.expires:
                    expiring[key] = node.expires
                if key not in self.selection or node.value in FENCES or self._now.mover_of(node.path):
                    continue
                if self._past.v2 and not self._then.mover_of(node.path):
                    yield "v2", key, state_in_v2(node)
                elif node.value is not None:
                    self._doubt("back on v2" if self._then.mover_of(node.path) else "v2 is not known", key)

    def _store(self, side: str, keys: Iterable[_Row]) -> None:
        for batch in in_batches(keys, 50):  # few, since each value may have a megabyte
            rows = ((store, key, *state) for store, key, state in batch)
            self._db.executemany(f"REPLACE INTO {side} VALUES (?,?,?,?,?,?,?,?)", rows)
            self._cluster.tick()

    def _doubt(self, doubt: Doubt, key: bytes) -> None:
        if len(self.doubts[doubt]) < _EXAMPLES:
            self.doubts[doubt].append(key)


def _v2_name(node: Node) -> bytes:
    return to_bytes(node.path) + (b"/" if node.value is None else b"")


def _with_expiries(nodes: Iterable[Node]) -> Iterator[tuple[Node, State]]:
    """Yields each node but the fences, with the expiry that it inherits. Parents must come first."""
    expiring: dict[str, float] = {}
    for node in nodes:
        state = state_in_v2(node)
        inherited = expiring.get(node.path.rpartition("/")[0])
        if inherited and not (node.expires and node.expires <= inherited):
            state = state._replace(expires=inherited, inherits=True)
        if node.value is None and state.expires:
            expiring[node.path] = state.expires
        if node.value not in FENCES:
            yield node, state


def compare(cluster: Cluster, past: Past, selection: Selection | None = None) -> Comparison:
    """Reads both sides. It needs quorum, and the lock if the past has v2 keys."""
    comparison = Comparison(cluster, past, selection or Selection())
    comparison.read_past()
    comparison.read_live()
    return comparison


def differences_table(groups: Iterable[Group], title: str = "Written since the backup") -> Table:
    """Returns the counts of the prefixes that differ."""
    columns = ("Prefix", "Store", "Created", "Changed", "Deleted")
    rows = [[g.prefix, g.store, g.created, g.changed, g.deleted] for g in groups]
    return Table(title, columns, [row for row in rows if any(row[2:])])
