"""Builds the v3 snapshot of one revision from a backup's snapshot and its increments.

The file is written directly. Requests to an etcd could not go back, could not hold a large transaction
together, and would give the keys other revisions.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

from etcdlift.etcd import lease_ids, v3_file
from etcdlift.etcd.channel import KeyValue
from etcdlift.etcd.records import Lease
from etcdlift.etcd.v3_new_file import Entry, write_snapshot
from etcdlift.operations.backup.capture import Tick, create
from etcdlift.operations.backup.increments import changes
from etcdlift.operations.backup.increments.chain import Increment
from etcdlift.operations.backup.increments.changes import Generation, Record, Unsound
from etcdlift.scratch_db import ScratchDb, open_scratch_db

ENDED_LEASE_TTL = 300  # seconds, for a lease that ended before any backup or increment saw its TTL
_SCHEMA = """
CREATE TABLE newest (key PRIMARY KEY, place, created, version, lease) WITHOUT ROWID;
CREATE TABLE leases (id INTEGER PRIMARY KEY, record);
"""
_PLACE = 17  # bytes of a key in etcd's bucket "key". That of a delete has one more.


@dataclass(frozen=True)
class Rebuilt:
    keys: int
    on_ended_leases: int  # the keys whose lease got ENDED_LEASE_TTL


@dataclass(frozen=True)
class History:
    """A backup's v3 snapshot, and its increments with their plain files."""

    snapshot: Path
    increments: Sequence[tuple[Increment, Path]]

    def stored(self, revision: int) -> Iterator[Entry]:
        """Yields the snapshot's versions of keys, up to that revision or to where the increments begin."""
        last = min(revision, self.increments[0][0].after) if self.increments else revision
        end = v3_file.place(last + 1)
        return takewhile(lambda entry: entry[0] < end, v3_file.entries(self.snapshot, b"key"))

    def later(self, revision: int) -> Iterator[tuple[bytes, Record]]:
        """Yields the increments' events up to that revision, each with its place in etcd's file."""
        for increment, path in self.increments:
            events = changes.events(path, increment.after, increment.v3_revision)
            for at, together in groupby(events, lambda event: event.message.mod_revision):
                if at > revision:
                    return
                for number, event in enumerate(together):
                    yield v3_file.place(at, number), event


def rebuild(history: History, revision: int, into: Path, tick: Tick) -> Rebuilt:
    """Writes a snapshot that has each key as it was at `revision`, and no history. It may raise Unsound."""
    snapshot = history.snapshot
    with closing(open_scratch_db(_SCHEMA)) as db:
        _replay(db, history, revision, tick)
        rebuilt = Rebuilt(next(db.column("SELECT count(*) FROM newest")), _gather_leases(db, history))
        expected = {increment.v3_revision: increment.stamp.v3_keys for increment, _ in history.increments}
        if rebuilt.keys != expected.get(revision, rebuilt.keys):
            raise Unsound(f"they lead to {rebuilt.keys} keys, and etcd had {expected[revision]}")
        leases = db.execute("SELECT id, record FROM leases ORDER BY id < 0, id")
        buckets = {name: v3_file.entries(snapshot, name) for name in v3_file.bucket_names(snapshot)}
        meta = dict(buckets[b"meta"]) | dict.fromkeys(v3_file.COMPACTIONS, v3_file.place(revision))
        buckets[b"meta"] = iter(sorted(meta.items()))
        buckets[b"lease"] = ((lease.to_bytes(8, signed=True), record) for lease, record in leases)
        buckets[b"key"] = _newest(db, history, revision, tick)
        create(into).close()
        with into.open("r+b") as file:
            write_snapshot(file, v3_file.form_of(snapshot), buckets)
    return rebuilt


def _replay(db: ScratchDb, history: History, revision: int, tick: Tick) -> None:
    """Notes where each key's version of that revision lies."""

    def note(place: bytes, kv: Any, *, exists: bool) -> None:
        if exists:
            row = (kv.key, place, kv.create_revision, kv.version, kv.lease)
            db.execute("REPLACE INTO newest VALUES (?,?,?,?,?)", row)
        else:
            db.execute("DELETE FROM newest WHERE key = ?", [kv.key])
        tick()

    for place, stored in history.stored(revision):
        note(place, KeyValue.FromString(stored), exists=len(place) == _PLACE)
    for place, event in history.later(revision):
        row = db.execute("SELECT created, version FROM newest WHERE key = ?", [event.message.key]).fetchone()
        after = changes.apply(row and Generation(*row), event)
        note(place, event.message, exists=after is not None)


def _newest(db: ScratchDb, history: History, revision: int, tick: Tick) -> Iterator[Entry]:
    wanted = db.column("SELECT place FROM newest ORDER BY place")
    due = next(wanted, None)
    later = ((place, event.message.SerializeToString()) for place, event in history.later(revision))
    for versions in (history.stored(revision), later):
        for place, stored in versions:
            if place == due:
                yield place, stored
                due = next(wanted, None)
            tick()
    if due is not None:
        raise Unsound("they have changed while they were read")


def _gather_leases(db: ScratchDb, history: History) -> int:
    """Notes the backup's leases, and the later ones that have keys. Returns how many keys lack theirs."""
    add = "REPLACE INTO leases VALUES (?,?)"
    for _, path in history.increments:
        granted = (record.message for record in changes.read(path) if record.kind == changes.LEASE)
        db.executemany(add, ((lease.id, lease.SerializeToString()) for lease in granted))
    db.execute("DELETE FROM leases WHERE id NOT IN (SELECT lease FROM newest)")
    # Those with no key stay too, since one marks each cut-over.
    stored = v3_file.entries(history.snapshot, b"lease")
    rows = ((int.from_bytes(key, signed=True), record) for key, record in stored)
    db.executemany("INSERT OR IGNORE INTO leases VALUES (?,?)", rows)
    query = (
        "SELECT lease, count(*) FROM newest WHERE lease AND lease NOT IN (SELECT id FROM leases) GROUP BY 1"
    )
    ended = dict(db.execute(query))
    db.executemany(add, ((lease, Lease(id=lease, ttl=_ttl_of(lease)).SerializeToString()) for lease in ended))
    return sum(keys for lease, keys in ended.items() if not lease_ids.has_deadline(lease))


def _ttl_of(lease: int) -> int:
    """Returns the TTL for a lease that has ended. A migrated key's lease spells its deadline."""
    if lease_ids.has_deadline(lease):
        return max(1, math.ceil(lease_ids.deadline_of(lease) - time.time()))
    return ENDED_LEASE_TTL
