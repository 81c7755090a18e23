"""An increment's file: etcd's events in their order, then the leases that they name. It is one gzip stream.

Each record is a letter, its length, and a message of etcd's own.
"""

import gzip
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from etcdlift.etcd.channel import KeyValue
from etcdlift.etcd.records import Lease
from etcdlift.operations.backup.capture import create

FILE = "changes.gz"
PUT = b"P"
DELETE = b"D"
LEASE = b"L"
_HEAD = struct.Struct(">cI")


class Unsound(ValueError):
    """The changes are cut short, or do not follow from the state before them."""


class Record(NamedTuple):
    kind: bytes
    message: Any  # a key-value, or a lease


class Generation(NamedTuple):
    """What etcd counts of a key since it was last created."""

    created: int
    version: int


def write(path: Path, records: Iterable[Record]) -> None:
    with create(path) as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
        for kind, message in records:
            data = message.SerializeToString()
            packed.write(_HEAD.pack(kind, len(data)) + data)


def read(path: Path) -> Iterator[Record]:
    try:
        with gzip.open(path) as file:
            while head := file.read(_HEAD.size):
                kind, size = _HEAD.unpack(head)
                data = file.read(size)
                if len(data) < size or kind not in (PUT, DELETE, LEASE):
                    raise Unsound("a record is cut short")
                yield Record(kind, (Lease if kind == LEASE else KeyValue).FromString(data))
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error):
        raise Unsound("the file is cut short") from None


def events(path: Path, after: int, through: int) -> Iterator[Record]:
    """Yields the puts and deletes. Raises Unsound unless they are of each revision in that range, in turn."""
    revision = after
    for record in read(path):
        if record.kind != LEASE:
            at = record.message.mod_revision
            if at not in (revision, revision + 1) or at == after:
                raise Unsound(f"revision {at} follows revision {revision}")
            revision = at
            yield record
    if revision != through:
        raise Unsound(f"the changes end at revision {revision}, not {through}")


def apply(before: Generation | None, event: Record) -> Generation | None:
    """Returns the key's state after the event, by etcd's rules. Raises Unsound if it has another."""
    kv = event.message
    if event.kind == DELETE:
        if before is None:
            raise Unsound(f"revision {kv.mod_revision} deletes a key that is not there")
        return None
    after = Generation(before.created, before.version + 1) if before else Generation(kv.mod_revision, 1)
    if after != Generation(kv.create_revision, kv.version):
        raise Unsound(f"revision {kv.mod_revision} does not follow from its key's earlier version")
    return after
