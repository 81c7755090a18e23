"""Proves an increment by replaying it, and comparing each step with what the members read at that revision.

The replay starts from the earlier state of only the keys that it touches, so it costs what the changes do.
"""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from etcdlift.etcd.v3 import V3, rpc
from etcdlift.operations.backup.capture import Tick
from etcdlift.operations.backup.increments import changes
from etcdlift.operations.backup.increments.chain import Increment
from etcdlift.operations.backup.increments.changes import Generation, Unsound
from etcdlift.scratch_db import open_scratch_db

_SCHEMA = """
CREATE TABLE state (key PRIMARY KEY, created, version) WITHOUT ROWID;
CREATE TABLE steps (revision, key, size, checksum, PRIMARY KEY (revision, key)) WITHOUT ROWID;
"""
_BATCH_BYTES = 1 << 20  # of the keys and values that one request reads
Read = tuple[int, bytes, int]  # a revision, a key, and the size to expect


class Replay:
    """The outcome of one replay: each touched key as it was after each revision that touched it."""

    def __init__(self, increment: Increment, txn_ops: int, tick: Tick) -> None:
        self._increment = increment
        self._txn_ops = txn_ops
        self._tick = tick
        self._db = open_scratch_db(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def run(self, path: Path, source: V3, keys_before: int) -> None:
        """Replays the file. Raises Unsound unless it leads from the earlier state to the stamp's count."""
        increment = self._increment
        self._load_earlier_state(path, source)
        keys = keys_before
        for event in changes.events(path, increment.after, increment.v3_revision):
            kv = event.message
            row = self._db.execute("SELECT created, version FROM state WHERE key = ?", [kv.key]).fetchone()
            before = Generation(*row) if row[1] else None
            after = changes.apply(before, event)
            if before is None:
                keys += 1
            if after is None:
                keys -= 1
            self._db.execute("REPLACE INTO state VALUES (?,?,?)", (kv.key, *(after or (0, 0))))
            step = (kv.mod_revision, kv.key, kv.ByteSize(), _checksum(kv if after else None))
            self._db.execute("REPLACE INTO steps VALUES (?,?,?,?)", step)
            self._tick()
        if keys != increment.stamp.v3_keys:
            raise Unsound(f"the changes lead to {keys} keys, and etcd has {increment.stamp.v3_keys}")

    def is_read_by(self, v3: V3) -> bool:
        """Returns whether that member reads every step as it was replayed, and has as many keys."""
        stamp = self._increment.stamp
        if v3.revision() < stamp.v3_revision or v3.count(revision=stamp.v3_revision) != stamp.v3_keys:
            return False
        found = self._read(v3, self._db.execute("SELECT revision, key, size FROM steps ORDER BY 1, 2"))
        expected = self._db.column("SELECT checksum FROM steps ORDER BY revision, key")
        return all(_checksum(kv) == checksum for kv, checksum in zip(found, expected, strict=True))

    def _load_earlier_state(self, path: Path, source: V3) -> None:
        increment = self._increment
        touched = (
            event.message.key for event in changes.events(path, increment.after, increment.v3_revision)
        )
        self._db.executemany("INSERT OR IGNORE INTO state VALUES (?,0,0)", zip(touched))
        reads = ((increment.after, key, len(key)) for key in self._db.column("SELECT key FROM state"))
        for kv in filter(None, self._read(source, reads, keys_only=True)):
            update = "UPDATE state SET created = ?, version = ? WHERE key = ?"
            self._db.execute(update, (kv.create_revision, kv.version, kv.key))

    def _read(self, v3: V3, reads: Iterable[Read], *, keys_only: bool = False) -> Iterator[Any | None]:
        def request(batch: list[Read]) -> Any:
            ranges = (rpc.RangeRequest(key=key, revision=at, keys_only=keys_only) for at, key, _ in batch)
            return rpc.TxnRequest(success=[rpc.RequestOp(request_range=one) for one in ranges])

        for reply in v3.pipeline("Txn", map(request, _batches(reads, self._txn_ops)), 4):
            self._tick()
            for response in reply.responses:
                yield next(iter(response.response_range.kvs), None)


def _batches(reads: Iterable[Read], most: int) -> Iterator[list[Read]]:
    batch: list[Read] = []
    size = 0
    for read in reads:
        if batch and (len(batch) == most or size + read[2] > _BATCH_BYTES):
            yield batch
            batch = []
            size = 0
        batch.append(read)
        size += read[2]
    if batch:
        yield batch


def _checksum(kv: Any | None) -> bytes:
    return hashlib.sha256(kv.SerializeToString()).digest() if kv else b""
