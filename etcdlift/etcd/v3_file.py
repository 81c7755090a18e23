"""Reads a v3 snapshot and raises its revision. It is a bolt database followed by its SHA-256.

Every etcd starts at the revision of its last compaction, if no key has a higher one. So only that record
changes. `snapshot restore --bump-revision` has the same effect, but most releases lack it.
"""

import hashlib
import mmap
import os
import shutil
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from etcdlift.base import LiftError

COMPACTIONS = (b"finishedCompactRev", b"scheduledCompactRev")  # keys in etcd's bucket "meta"
_SHA_256 = 32  # bytes
MAGIC = 0xED0CDAED
BRANCH = 1
LEAF = 2
HEADER = 16  # bytes: that of a page, of an entry in a page, and of a bucket
# Places in each of the first two pages, which describe the file:
_PAGE_SIZE_AT = 24
_ROOT_AT = 32
_PAGE_COUNT_AT = 56
_CHECKSUM_AT = 72
_UNKNOWN_FORM = "the v3 snapshot has a form that etcdlift does not know"
_HELD_BYTES = 8 << 20  # of the file that a stream of entries keeps in memory


class Form(NamedTuple):
    byte_order: str  # as `struct` writes it
    page_size: int


def form_of(snapshot: Path) -> Form:
    with _opened(snapshot, mmap.ACCESS_READ) as database:
        return database.form


def place(revision: int, number: int = 0) -> bytes:
    """Returns the key under which etcd stores that change of that revision, in the bucket "key"."""
    return struct.pack(">QcQ", revision, b"_", number)


def bucket_names(snapshot: Path) -> list[bytes]:
    with _opened(snapshot, mmap.ACCESS_READ) as database:
        return database.bucket_names()


def entries(snapshot: Path, bucket: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields a bucket's keys and values in order. The bucket may be larger than memory."""
    with _opened(snapshot, mmap.ACCESS_READ) as database:
        yield from database.stream_bucket(bucket)


def stated_size(head: bytes) -> int | None:
    """Returns the size that a database with these first bytes states. None if they begin no database."""
    for order in "<>":
        if len(head) >= _CHECKSUM_AT and struct.unpack_from(f"{order}I", head, HEADER) == (MAGIC,):
            (page_size,) = struct.unpack_from(f"{order}I", head, _PAGE_SIZE_AT)
            (page_count,) = struct.unpack_from(f"{order}Q", head, _PAGE_COUNT_AT)
            return int(page_size * page_count)
    return None


def small_bucket(snapshot: Path, name: bytes) -> dict[bytes, bytes]:
    """Returns a whole bucket, such as that of the members."""
    with _opened(snapshot, mmap.ACCESS_READ) as database:
        return database.read_bucket(name)


def lease_records(snapshot: Path) -> list[bytes]:
    """Returns the stored record of each lease in the snapshot."""
    return list(small_bucket(snapshot, b"lease").values())


def revision_of(snapshot: Path) -> int:
    """Returns the snapshot's last revision."""
    return history_of(snapshot)[1]


def history_of(snapshot: Path) -> tuple[int, int]:
    """Returns the oldest revision that can be read from the snapshot, and the last."""
    with _opened(snapshot, mmap.ACCESS_READ) as database:
        meta = database.read_bucket(b"meta")
        oldest = max(place(1), *(meta.get(key, b"") for key in COMPACTIONS))
        newest = max(database.last_key(b"key"), oldest)
    return int.from_bytes(oldest[:8], "big"), int.from_bytes(newest[:8], "big")


def copy_with_revision(snapshot: Path, copy: Path, revision: int) -> None:
    """Copies the snapshot. On the copy, etcd starts at `revision` or above, with no earlier history."""
    shutil.copyfile(snapshot, copy)
    with _opened(copy, mmap.ACCESS_WRITE) as database:
        meta = database.read_bucket(b"meta")
        for key in COMPACTIONS:
            meta[key] = max(meta.get(key, b""), place(revision))
        new_page = database.replace_bucket(b"meta", meta)
    with copy.open("r+b") as file:
        file.seek(-_SHA_256, os.SEEK_END)
        file.write(new_page)
        file.seek(0)
        file.write(hashlib.file_digest(file, "sha256").digest())


@contextmanager
def _opened(snapshot: Path, access: int) -> Iterator["_Database"]:
    mode = "rb" if access == mmap.ACCESS_READ else "r+b"
    size = snapshot.stat().st_size - _SHA_256
    with snapshot.open(mode) as file, mmap.mmap(file.fileno(), size, access=access) as content:
        yield _Database(content)


class _Database:
    """A bolt file as etcd sends it: both of its first two pages describe the same content."""

    def __init__(self, content: mmap.mmap) -> None:
        self._content = content
        magic = content[HEADER : HEADER + 4]
        self._byte_order = "<" if magic == MAGIC.to_bytes(4, "little") else ">"
        (self._page_size,) = self._read("I", _PAGE_SIZE_AT)
        (self._page_count,) = self._read("Q", _PAGE_COUNT_AT)
        if self._read("I", HEADER) != (MAGIC,) or self._page_count * self._page_size != len(content):
            raise LiftError(_UNKNOWN_FORM)

    @property
    def form(self) -> Form:
        return Form(self._byte_order, self._page_size)

    def bucket_names(self) -> list[bytes]:
        (root,) = self._read("Q", _ROOT_AT)
        return [name for name, _ in self._entries(root * self._page_size)]

    def stream_bucket(self, name: bytes) -> Iterator[tuple[bytes, bytes]]:
        held = 0
        for key, value in self._entries(self._first_page(name)):
            yield key, self._content[value]
            held += value.stop - value.start
            if held > _HELD_BYTES:  # a page that was read counts as ours until we give it back
                self._content.madvise(mmap.MADV_DONTNEED)
                held = 0

    def read_bucket(self, name: bytes) -> dict[bytes, bytes]:
        return {key: self._content[value] for key, value in self._entries(self._first_page(name))}

    def last_key(self, name: bytes) -> bytes:
        return max((key for key, _ in self._entries(self._first_page(name), only_last=True)), default=b"")

    def replace_bucket(self, name: bytes, entries: Mapping[bytes, bytes]) -> bytes:
        """Points the bucket at a new last page with these entries. Returns that page, to be appended."""
        page = self._leaf_page(entries)
        self._write("Q", self._find_bucket(name), self._page_count)
        for start in (0, self._page_size):
            self._write("Q", start + _PAGE_COUNT_AT, self._page_count + 1)
            checksum = fnv_1a(self._content[start + HEADER : start + _CHECKSUM_AT])
            self._write("Q", start + _CHECKSUM_AT, checksum)
        return page

    def _first_page(self, name: bytes) -> int:
        bucket = self._find_bucket(name)
        (page,) = self._read("Q", bucket)
        return page * self._page_size if page else bucket + HEADER  # a small bucket has no page of its own

    def _find_bucket(self, name: bytes) -> int:
        (root,) = self._read("Q", _ROOT_AT)
        for key, value in self._entries(root * self._page_size):
            if key == name:
                return int(value.start)
        raise LiftError(_UNKNOWN_FORM)

    def _entries(self, start: int, *, only_last: bool = False) -> Iterator[tuple[bytes, slice]]:
        """Yields each key in or under the page at `start`, and where its value lies."""
        _, kind, count = self._read("QHH", start)
        for number in range(count)[-1:] if only_last else range(count):
            entry = start + HEADER * (1 + number)
            if kind == BRANCH:
                _, _, child = self._read("IIQ", entry)
                yield from self._entries(child * self._page_size, only_last=only_last)
            else:
                _, distance, key_size, value_size = self._read("IIII", entry)
                value = entry + distance + key_size
                yield self._content[entry + distance : value], slice(value, value + value_size)

    def _leaf_page(self, entries: Mapping[bytes, bytes]) -> bytes:
        head = struct.pack(f"{self._byte_order}QHHI", self._page_count, LEAF, len(entries), 0)
        body = b""
        for number, (key, value) in enumerate(sorted(entries.items())):
            distance = HEADER * (len(entries) - number) + len(body)
            head += struct.pack(f"{self._byte_order}IIII", 0, distance, len(key), len(value))
            body += key + value
        if len(head + body) > self._page_size:
            raise LiftError(_UNKNOWN_FORM)
        return (head + body).ljust(self._page_size, b"\0")

    def _read(self, form: str, at: int) -> tuple[int, ...]:
        return struct.unpack_from(self._byte_order + form, self._content, at)

    def _write(self, form: str, at: int, number: int) -> None:
        struct.pack_into(self._byte_order + form, self._content, at, number)


def fnv_1a(data: bytes) -> int:
    checksum = 0xCBF29CE484222325
    for byte in data:
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    return checksum
