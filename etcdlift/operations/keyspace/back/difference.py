"""What v2 lacks of the live v3 store: the keys to put, the keys to delete, and what stands in the way."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

from etcdlift.base import to_text
from etcdlift.cluster.clock import ServerClock
from etcdlift.etcd.v3 import V3
from etcdlift.names import ancestors
from etcdlift.operations.keyspace.back.v3_view import Held, V3View
from etcdlift.operations.keyspace.mirror import Mirror, Row, Stored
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
    puts: list[bytes] = field(default_factory=list)  # by v3 key, as are the deletes
    deletes: list[bytes] = field(default_factory=list)
    overwritten: dict[int, str] = field(default_factory=dict)  # the v2 paths that these change, by index
    in_the_way: dict[str, Stored] = field(default_factory=dict)  # fences, and directories where keys go
    expiring: set[str] = field(default_factory=set)  # directories that would take a key along too early
    blocked: dict[bytes, str] = field(default_factory=dict)  # keys that v2 has no place for, and why


class Comparison:
    """After its first look it compares only what was due then, or has changed in either store since."""

    def __init__(self, view: V3View, mirror: Mirror) -> None:
        self.view, self.mirror = view, mirror
        self.ends: dict[int, LeaseEnd] = {}

    def look(self, v3: V3, clock: ServerClock) -> Difference:
        view, mirror = self.view, self.mirror
        mirror.catch_up()
        view.catch_up(v3)
        self._read_leases(v3, clock)
        found, now, known = Difference(), clock.now(), dict[str, Stored | None]()
        for row, held in self._pairs(now):
            end = self.ends.get(held.lease) if held else None
            write = decide(row, held, held and self._as_mirrored(held), end, now, view.claims.is_untouched)
            if write and row:
                found.overwritten[row.modified] = row.path
            if write == "delete" and row:
                found.deletes.append(row.key)
            elif write == "put" and held:
                found.puts.append(held.key)
                self._find_obstacles(found, held, end.latest if end else math.inf, known)
        mirror.touched, view.touched = set(), {*found.puts, *found.deletes}
        return found

    def _as_mirrored(self, held: Held) -> bytes | None:
        path = to_text(held.path or b"")
        if not self.view.claims.policies.policy(path).transform:
            return held.value
        return self.view.claims.policies.form(path, to_text(held.value)).value

    def _pairs(self, now: float) -> Iterator[tuple[Row | None, Held | None]]:
        view, mirror = self.view, self.mirror
        if view.touched is None or mirror.touched is None:
            return paired(mirror.rows(), view.in_order())
        keys = sorted(view.touched | mirror.touched | mirror.expiring(now))
        return zip(map(mirror.row, keys), map(view.held, keys), strict=True)

    def _read_leases(self, v3: V3, clock: ServerClock) -> None:
        """Reads every lease, since a renewal or an election moves its end and leaves no event."""
        leases, ends = iter(self.view.leases()), dict[int, LeaseEnd]()
        while batch := list(islice(leases, 32)):
            before, replies = clock.now(), list(v3.leases_left(batch))
            after = clock.now() + clock.error
            for lease, reply in zip(batch, replies, strict=True):
                old = self.ends.get(lease)
                if reply:
                    bounds = (min(moment + reply.TTL, _LAST_EXPIRY) for moment in (before, after + 1))
                    new = LeaseEnd(next(bounds), next(bounds), reply.grantedTTL)
                    same = old and new.earliest <= old.latest and old.earliest <= new.latest
                    ends[lease] = old if old and same else new
                if ends.get(lease) != old and self.view.touched is not None:
                    self.view.touched.update(self.view.on_lease(lease))
        self.ends = ends

    def _find_obstacles(
        self, found: Difference, held: Held, until: float, known: dict[str, Stored | None]
    ) -> None:
        """Notes what must give way to this key. `known` saves looking up the same directories again."""
        mirror, path = self.mirror, to_text(held.path or b"")

        def require_nothing_stays(top: str, reason: str) -> None:
            if staying := next((n for n in mirror.under(top) if n.fate in _STAYING), None):
                found.blocked[held.key] = f"{reason}, which holds {staying.path} that stays on v2"

        for parent in ancestors(path)[1:]:
            if parent not in known:
                known[parent] = mirror.at(parent)
            if not (node := known[parent]):
                continue
            if node.is_directory and node.expires and node.expires < until and parent not in found.expiring:
                found.expiring.add(parent)
                require_nothing_stays(parent, f"would outlive the v2 directory {parent}")
            elif node.fate == "fence":
                found.in_the_way[parent] = node
            elif not node.is_directory and node.fate in _STAYING:
                found.blocked[held.key] = f"would lie under {parent}, which is a key that stays on v2"
        if (node := mirror.at(path)) and node.fate != "move":
            require_nothing_stays(path, "would replace a v2 directory or key")
            found.in_the_way |= {n.path: n for n in mirror.under(path) if n.fate != "move"}
