"""Finds what v2 lacks of the live v3 store, and writes that difference to v2."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Literal, NamedTuple

from etcdlift.base import to_text
from etcdlift.cluster.clock import ServerClock
from etcdlift.etcd.v2 import V2
from etcdlift.etcd.v3 import V3
from etcdlift.names import ancestors
from etcdlift.operations.keyspace.back.v3_view import Held, V3View
from etcdlift.operations.keyspace.deletion import delete_empty_directories, delete_from_v2
from etcdlift.operations.keyspace.mirror import Mirror, Row, Stored
from etcdlift.operations.keyspace.pacing import each_paced, in_batches
from etcdlift.operations.keyspace.reconcile import paired

_LAST_EXPIRY = 9e9  # v2 keeps an expiry in 63 bits of nanoseconds, which end in 2262
_STAYING = ("skip", "leave", "unfit")


class LeaseEnd(NamedTuple):
    """When a lease ends if nobody renews it, by the leader's clock. etcd tells that in whole seconds."""

    earliest: float
    latest: float
    granted: int


def decide(
    row: Row | None,
    held: Held | None,
    value: bytes | None,
    end: LeaseEnd | None,
    now: float,
    untouched: Callable[[int], bool],
) -> Literal["put", "delete"] | None:
    """Chooses the write for one key. `value` is v3's, in the form in which `row` has v2's."""
    in_v2 = row is not None and (row.expires is None or row.expires > now)
    if held is not None and held.path is None:
        return None
    if held is None or (held.lease and (end is None or end.latest <= now)):
        return "delete" if in_v2 else None
    if row is None or not in_v2 or row.value != value or (row.expires is None) != (end is None):
        return "put"
    if end is None or row.expires is None:
        return None
    # The copy rounded a v2 expiry up to a lease's end, so for a key that is untouched the old one is right.
    earliest = end.earliest - max(2, end.granted / 100) if untouched(held.revision) else end.latest
    return None if earliest <= row.expires <= end.latest + 2 else "put"


@dataclass
class Difference:
    """What v2 lacks: the keys to put, the keys to delete, and what stands in their way."""

    puts: list[bytes] = field(default_factory=list)  # by v3 key, as are the deletes
    deletes: list[bytes] = field(default_factory=list)
    overwritten: dict[int, str] = field(default_factory=dict)  # the v2 paths that these change, by index
    in_the_way: dict[str, Stored] = field(default_factory=dict)  # fences, and directories where keys go
    expiring: set[str] = field(default_factory=set)  # directories that would take a key along too early
    blocked: dict[bytes, str] = field(default_factory=dict)  # keys that v2 has no place for, and why


class BackCopier:
    """After its first look it compares only what was due then, or has changed in either store since."""

    def __init__(self, view: V3View, mirror: Mirror, tick: Callable[[], None]) -> None:
        self.indexes: set[int] = set()  # the v2 indexes of its puts
        self._view = view
        self._mirror = mirror
        self._tick = tick
        self._ends: dict[int, LeaseEnd] = {}

    def look(self, v3: V3, clock: ServerClock) -> Difference:
        """Catches up with both stores, and returns what must be written to v2."""
        self._mirror.catch_up()
        self._view.catch_up(v3)
        self._read_leases(v3, clock)
        found = Difference()
        now = clock.now()
        known: dict[str, Stored | None] = {}
        for row, held in self._pairs(now):
            end = self._ends.get(held.lease) if held else None
            value = self._as_mirrored(held) if held else None
            write = decide(row, held, value, end, now, self._view.claims.is_untouched)
            if write and row:
                found.overwritten[row.modified] = row.path
            if write == "delete" and row:
                found.deletes.append(row.key)
            elif write == "put" and held:
                found.puts.append(held.key)
                self._find_obstacles(found, held, end.latest if end else math.inf, known)
        self._mirror.touched = set()
        self._view.touched = {*found.puts, *found.deletes}
        return found

    def write(self, v2: V2, clock: ServerClock, due: Difference, rate: int | None) -> None:
        """Each write is conditional. One that fails is left to the next look, which reads its key again."""

        def put(pair: tuple[Held | None, Row | None]) -> None:
            held, row = pair
            assert held and held.path
            fields: dict[str, object] = {"value": held.value}
            if end := self._ends.get(held.lease):
                fields["ttl"] = max(1, math.ceil(end.latest - clock.now()))
            replaces = row and not (row.expires and row.expires <= clock.now())
            fields |= {"prevIndex": row.modified} if row and replaces else {"prevExist": "false"}
            self.indexes.add(v2.put_if(to_text(held.path), **fields))

        delete_from_v2(v2, filter(None, map(self._mirror.row, due.deletes)), self._tick, rate)
        delete_from_v2(v2, [node for node in due.in_the_way.values() if not node.is_directory], self._tick)
        in_the_way = {path for path, node in due.in_the_way.items() if node.is_directory}
        delete_empty_directories(v2, self._emptied(due.deletes) | in_the_way, self._tick)
        each_paced(lambda path: v2.put_if(path, dir="true", prevExist="true"), due.expiring, self._tick)
        each_paced(put, ((self._view.held(key), self._mirror.row(key)) for key in due.puts), self._tick, rate)

    def remove_fences(self, v2: V2, but: Collection[str]) -> None:
        """Removes the fences that stood in no key's way. Call it straight after a look."""
        delete_from_v2(
            v2, [node for node in self._mirror.stored("fence") if node.path not in but], self._tick
        )

    def _emptied(self, deleted: list[bytes]) -> set[str]:
        """Returns the directories that have lost their last key, as v3 has none. The outermost ones stay."""
        roots = self._view.claims.roots
        parents: set[str] = set()
        for row in filter(None, map(self._mirror.row, deleted)):
            parents.update(list(dropwhile(lambda parent: parent not in roots, ancestors(row.path)))[1:])
        return {path for path in parents if not self._view.first_under(path)}

    def _as_mirrored(self, held: Held) -> bytes | None:
        path = to_text(held.path or b"")
        policies = self._view.claims.policies
        return (
            policies.form(path, to_text(held.value)).value if policies.policy(path).transform else held.value
        )

    def _pairs(self, now: float) -> Iterator[tuple[Row | None, Held | None]]:
        if self._view.touched is None or self._mirror.touched is None:
            return paired(self._mirror.rows(), self._view.in_order())
        keys = sorted(self._view.touched | self._mirror.touched | self._mirror.expiring(now))
        return zip(map(self._mirror.row, keys), map(self._view.held, keys), strict=True)

    def _read_leases(self, v3: V3, clock: ServerClock) -> None:
        """Reads every lease, since a renewal or an election moves its end and leaves no event."""
        ends: dict[int, LeaseEnd] = {}
        for batch in in_batches(self._view.leases(), 32):
            before = clock.now()
            replies = list(v3.leases_left(batch))
            after = clock.now() + clock.error
            for lease, reply in zip(batch, replies, strict=True):
                old = self._ends.get(lease)
                if reply:
                    earliest = min(before + reply.TTL, _LAST_EXPIRY)
                    latest = min(after + 1 + reply.TTL, _LAST_EXPIRY)
                    same = old and earliest <= old.latest and old.earliest <= latest
                    ends[lease] = old if old and same else LeaseEnd(earliest, latest, reply.grantedTTL)
                if ends.get(lease) != old and self._view.touched is not None:
                    self._view.touched.update(self._view.on_lease(lease))
        self._ends = ends

    def _find_obstacles(
        self, found: Difference, held: Held, until: float, known: dict[str, Stored | None]
    ) -> None:
        """Notes what must give way to this key. `known` saves looking up the same directories again."""
        mirror = self._mirror
        path = to_text(held.path or b"")

        def require_nothing_stays(top: str, reason: str) -> None:
            if staying := next((n for n in mirror.under(top) if n.handling in _STAYING), None):
                found.blocked[held.key] = f"{reason}, which holds {staying.path} that stays on v2"

        for parent in ancestors(path)[1:]:
            if parent not in known:
                known[parent] = mirror.at(parent)
            if not (node := known[parent]):
                continue
            if node.is_directory and node.expires and node.expires < until and parent not in found.expiring:
                found.expiring.add(parent)
                require_nothing_stays(parent, f"would outlive the v2 directory {parent}")
            elif node.handling == "fence":
                found.in_the_way[parent] = node
            elif not node.is_directory and node.handling in _STAYING:
                found.blocked[held.key] = f"would lie under {parent}, which is a key that stays on v2"
        if (node := mirror.at(path)) and node.handling != "move":
            require_nothing_stays(path, "would replace a v2 directory or key")
            found.in_the_way |= {n.path: n for n in mirror.under(path) if n.handling != "move"}
