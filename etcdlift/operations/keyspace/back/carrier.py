"""Writes a difference to v2. Each write is conditional, so none replaces what it has not seen."""

import math
from collections.abc import Callable, Collection
from itertools import dropwhile

from etcdlift.base import to_text
from etcdlift.cluster.clock import ServerClock
from etcdlift.etcd.v2 import V2
from etcdlift.names import ancestors
from etcdlift.operations.keyspace.back.difference import Comparison, Difference
from etcdlift.operations.keyspace.back.v3_view import Held
from etcdlift.operations.keyspace.deletion import delete_empty_directories, delete_from_v2
from etcdlift.operations.keyspace.mirror import Row
from etcdlift.operations.keyspace.pacing import each_paced


class Carrier:
    def __init__(self, comparison: Comparison, tick: Callable[[], None]) -> None:
        self.indexes: set[int] = set()  # the v2 indexes of its puts
        self._comparison, self._mirror, self._tick = comparison, comparison.mirror, tick

    def write(self, v2: V2, clock: ServerClock, due: Difference, rate: int | None) -> None:
        """A write whose condition fails is left to the next look, which reads that key again."""
        mirror, view, ends = self._mirror, self._comparison.view, self._comparison.ends

        def put(pair: tuple[Held | None, Row | None]) -> None:
            held, row = pair
            assert held and held.path
            fields: dict[str, object] = {"value": held.value}
            if end := ends.get(held.lease):
                fields["ttl"] = max(1, math.ceil(end.latest - clock.now()))
            replaces = row and not (row.expires and row.expires <= clock.now())
            fields |= {"prevIndex": row.modified} if row and replaces else {"prevExist": "false"}
            self.indexes.add(v2.put_if(to_text(held.path), **fields))

        rows = (row for row in map(mirror.row, due.deletes) if row)
        delete_from_v2(v2, rows, self._tick, rate)
        delete_from_v2(v2, [node for node in due.in_the_way.values() if not node.is_directory], self._tick)
        # v3 has no directories, so one that has lost its last key is gone there. The outermost stay.
        emptied = {up for row in map(mirror.row, due.deletes) if row for up in self._inner_parents(row.path)}
        emptied = {path for path in emptied if not view.first_under(path)}
        in_the_way = {path for path, node in due.in_the_way.items() if node.is_directory}
        delete_empty_directories(v2, emptied | in_the_way, self._tick)
        each_paced(lambda path: v2.put_if(path, dir="true", prevExist="true"), due.expiring, self._tick)
        each_paced(put, ((view.held(key), mirror.row(key)) for key in due.puts), self._tick, rate)

    def remove_fences(self, v2: V2, but: Collection[str]) -> None:
        """Removes those that stood in no key's way. Call it straight after a look."""
        fences = [node for node in self._mirror.stored("fence") if node.path not in but]
        delete_from_v2(v2, fences, self._tick)

    def _inner_parents(self, path: str) -> list[str]:
        roots = self._comparison.view.claims.roots
        return list(dropwhile(lambda parent: parent not in roots, ancestors(path)))[1:]
