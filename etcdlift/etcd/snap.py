"""A member's .snap files, each of which holds the whole v2 store as JSON, hidden keys included."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice
from shlex import quote

import google_crc32c

from etcdlift.base import Transient
from etcdlift.hosts import Host

_NAME = re.compile(r"([0-9a-f]{16})-([0-9a-f]{16})\.snap")
_NODE = b'"Path":"'  # a quote inside a key or a value is escaped, so this cannot occur there
_PATH = re.compile(rb'([^"\\]*(?:\\.[^"\\]*)*)"')


@dataclass(frozen=True)
class SnapFile:
    folder: str
    term: int
    index: int

    @property
    def name(self) -> str:
        return f"{self.term:016x}-{self.index:016x}.snap"

    def read(self, host: Host) -> Iterator[bytes]:
        """Yields the file's bytes, then raises Transient if the checksum is wrong, as while it is written."""
        expected = None
        actual = 0
        head = b""
        for data in host.stream(f"cat -- {quote(f'{self.folder}/{self.name}')}", "read etcd's snapshot"):
            yield data
            if expected is None:
                head += data
                if len(head) < 32:
                    continue
                expected, at = _varint(head, 1)
                data = head[_varint(head, at + 1)[1] :]
            actual = google_crc32c.extend(actual, data)
        if actual != expected:
            raise Transient(f"etcd's snapshot {self.name} fails its checksum", host=host.name)


def newest_snap(host: Host, folder: str, up_to: float = math.inf) -> SnapFile | None:
    """Returns the newest snapshot, or None if there is none yet, so that the log starts at entry 1."""
    names = host.run(f"ls -1 -- {quote(folder)}", "list etcd's snapshots").text.split()
    found = [SnapFile(folder, int(m[1], 16), int(m[2], 16)) for m in map(_NAME.fullmatch, names) if m]
    return max((snap for snap in found if snap.index <= up_to), key=lambda snap: snap.index, default=None)


def stored_nodes(snap: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the JSON of each node, from the first character of its path up to the next node's."""

    def pieces() -> Iterator[bytes]:
        pending = b""
        for data in snap:
            *whole, pending = (pending + data).split(_NODE)
            yield from whole
        yield pending

    return islice(pieces(), 1, None)


def stored_paths(snap: Iterable[bytes], containing: bytes = b"") -> Iterator[bytes]:
    """Yields every node's path. Keys are under /1, membership under /0 and auth under /2."""
    for node in stored_nodes(snap):
        if containing in node and (path := _PATH.match(node)) and containing in path[1]:
            yield json.loads(b'"%s"' % path[1]).encode()


def split(snap: bytes) -> tuple[bytes, bytes]:
    """Returns the store's JSON, and the raft metadata that follows it."""
    size, at = _find_store(snap)
    return snap[at : at + size], snap[at + size :]


def store_in(snap: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the store's JSON, piece by piece."""
    rest = iter(snap)
    head = b""
    while len(head) < 32:  # enough for the lengths that come first
        head += next(rest)
    left, at = _find_store(head)
    for data in chain([head[at:]], rest):
        yield data[: max(0, left)]
        left -= len(data)


def _find_store(snap: bytes) -> tuple[int, int]:
    """Returns the size of the store's JSON, and where it begins."""
    _, at = _varint(snap, 1)  # the checksum; each field begins with a tag of one byte
    _, at = _varint(snap, at + 1)  # the size of all that follows
    return _varint(snap, at + 1)


def join(store: bytes, metadata: bytes) -> bytes:
    """Undoes `split`, with a new checksum."""
    return b"".join(joined(lambda: [store], metadata)())


def joined(store: Callable[[], Iterable[bytes]], metadata: bytes) -> Callable[[], Iterator[bytes]]:
    """Does what `join` does, piece by piece. Both functions start afresh at each call."""
    size = sum(map(len, store()))
    opening = b"\x0a" + _to_varint(size)
    crc = reduce(google_crc32c.extend, chain([opening], store(), [metadata]), 0)
    head = b"\x08%s\x12%s" % (_to_varint(crc), _to_varint(len(opening) + size + len(metadata)))
    return lambda: chain([head, opening], store(), [metadata])


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while data[at] & 0x80:
        number |= (data[at] & 0x7F) << shift
        at += 1
        shift += 7
    return number | data[at] << shift, at + 1


def _to_varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _to_varint(number >> 7)
