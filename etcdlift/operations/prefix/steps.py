"""The planned writes, each with the key's state before and after.

They are stored in the backup that the run takes, and so are checksummed, encrypted and kept with it. A resume
carries out those very steps, and a rollback their reverse.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, Self

from etcdlift.cluster import Cluster
from etcdlift.operations.backup.capture import create
from etcdlift.operations.backup.restore import fetch
from etcdlift.operations.keyspace.reconcile import batched
from etcdlift.operations.prefix.pair import State, Store, is_directory
from etcdlift.scratch_db import open_scratch_db

FILE = "restore/steps.sqlite"  # within the backup
_CHUNK_KEYS = {"v2": 500, "v3": 2000}  # the journal is saved before and after each chunk
_CHUNK_BYTES = 8 << 20
_ABSENT = (None,) * len(State._fields)
_COLUMNS = ", ".join(f"{side}_{name}" for side in ("before", "wanted") for name in State._fields)
_DEEPEST = 1 << 30


class Step(NamedTuple):
    store: Store
    key: bytes
    before: State | None
    wanted: State | None
    is_late: bool = False  # a client wrote the key while the plan was made
    number: int = 0  # from 1, once they are in order

    @property
    def is_directory(self) -> bool:
        return is_directory(self.store, self.key)

    @property
    def size(self) -> int:
        return 2 * len(self.key) + sum(len(state.value) for state in (self.before, self.wanted) if state)

    @property
    def stage(self) -> int:
        """Steps of one stage can be made at once. In v2 the way is cleared before anything is put there."""
        if self.store == "v3":
            return 2 * _DEEPEST
        depth = self.key.count(b"/") if self.is_directory else _DEEPEST
        return depth if self.wanted else -depth


class Steps:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    @classmethod
    def of(cls, steps: Iterable[Step]) -> Self:
        db = open_scratch_db(f"CREATE TABLE steps (stage, store, key, is_late, {_COLUMNS})")
        rows = (
            (s.stage, s.store, s.key, s.is_late, *(s.before or _ABSENT), *(s.wanted or _ABSENT))
            for s in steps
        )
        db.executemany(f"INSERT INTO steps VALUES ({','.join('?' * (4 + 2 * len(_ABSENT)))})", rows)
        db.executescript("CREATE TABLE numbers AS SELECT rowid AS step FROM steps ORDER BY stage, rowid")
        return cls(db)

    @classmethod
    def in_backup(cls, cluster: Cluster, backup: str) -> Self:
        """Raises Refused if the backup is gone or damaged, or cannot be decrypted."""
        address = f"{(fetch(cluster, backup).folder / FILE).absolute().as_uri()}?immutable=1"
        db = sqlite3.connect(address, uri=True, check_same_thread=False)
        cluster.closing.callback(db.close)
        return cls(db)

    def save_in(self, backup_folder: Path) -> None:
        create(backup_folder / FILE).close()
        try:
            with closing(sqlite3.connect(backup_folder / FILE)) as copy:
                self._db.backup(copy)
        except sqlite3.OperationalError as error:  # such as a full disk, of which the workspace tells
            raise OSError(0, str(error)) from None

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM numbers").fetchone()[0])

    def __iter__(self) -> Iterator[Step]:
        return self.in_order()

    def in_order(self, *, backwards: bool = False) -> Iterator[Step]:
        query = (
            f"SELECT numbers.rowid, store, key, is_late, {_COLUMNS} FROM numbers "
            f"CROSS JOIN steps ON steps.rowid = step ORDER BY numbers.rowid {'DESC' if backwards else ''}"
        )
        for number, store, key, is_late, *states in self._db.execute(query):
            sides = (states[: len(_ABSENT)], states[len(_ABSENT) :])
            before, wanted = (None if side[0] is None else State(*side) for side in sides)
            yield Step(store, key, before, wanted, bool(is_late), number)


def in_chunks(steps: Iterable[Step]) -> Iterator[list[Step]]:
    """Yields the steps in chunks of one stage, and so of one store."""
    for (store, _), own in groupby(steps, attrgetter("store", "stage")):
        yield from batched(own, _CHUNK_KEYS[store], _CHUNK_BYTES)
