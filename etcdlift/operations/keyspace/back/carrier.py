"""Writes a difference to v2. Each write is conditional, so none replaces what it has not seen."""

import math
import time
from collections.abc import Callable, Collection, Iterable
from itertools import dropwhile, groupby, islice
from operator import methodcaller
from typing import TypeVar

from etcdlift.base import each, to_text
from etcdlift.cluster.clock import ServerClock
from etcdlift.etcd.v2 import V2
from etcdlift.names import ancestors
from etcdlift.operations.keyspace.back.difference import Comparison, Difference
from etcdlift.operations.keyspace.back.v3_view import Held
from etcdlift.operations.keyspace.mirror import Row, Stored

T = TypeVar("T")
_AT_ONCE = 32
_BATCH = 500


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
        self._each(lambda row: v2.delete(row.path, prevIndex=row.modified), rows, rate)
        self._remove_keys(v2, [node for node in due.in_the_way.values() if not node.is_directory])
        # v3 has no directories, so one that has lost its last key is gone there. The outermost stay.
        emptied = {up for row in map(mirror.row, due.deletes) if row for up in self._inner_parents(row.path)}
        emptied = {path for path in emptied if not view.first_under(path)}
        self._remove_empty(v2, emptied | {path for path, node in due.in_the_way.items() if node.is_directory})
        self._each(lambda path: v2.put_if(path, dir="true", prevExist="true"), due.expiring)
        self._each(put, ((view.held(key), mirror.row(key)) for key in due.puts), rate)

    def remove_fences(self, v2: V2, but: Collection[str]) -> None:
        """Removes those that stood in no key's way. Call it straight after a look."""
        self._remove_keys(v2, [node for node in self._mirror.stored("fence") if node.path not in but])

    def _remove_keys(self, v2: V2, nodes: Iterable[Stored]) -> None:
        self._each(lambda node: v2.delete(node.path, prevIndex=node.modified), nodes)

    def _inner_parents(self, path: str) -> list[str]:
        roots = self._comparison.view.claims.roots
        return list(dropwhile(lambda parent: parent not in roots, ancestors(path)))[1:]

    def _remove_empty(self, v2: V2, directories: Iterable[str]) -> None:
        depth = methodcaller("count", "/")
        for _, level in groupby(sorted(directories, key=depth, reverse=True), depth):
            self._each(lambda path: v2.delete(path, dir="true"), level)

    def _each(self, work: Callable[[T], object], items: Iterable[T], rate: int | None = None) -> None:
        remaining = iter(items)
        while batch := list(islice(remaining, min(_BATCH, rate or _BATCH))):
            began = time.monotonic()
            each(work, batch, _AT_ONCE)
            time.sleep(max(0, began + len(batch) / rate - time.monotonic()) if rate else 0)
            self._tick()
