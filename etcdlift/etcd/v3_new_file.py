"""Writes a v3 snapshot from sorted streams: a bolt database with no free page, followed by its SHA-256."""

import hashlib
import struct
from collections.abc import Iterable, Iterator, Mapping
from io import BufferedRandom

from etcdlift.etcd.v3_file import BRANCH, HEADER, LEAF, MAGIC, Form, fnv_1a

Entry = tuple[bytes, bytes]
_META = 4
_FREE_LIST = 16
_VERSION = 2
_IS_BUCKET = 1
_FREE_LIST_PAGE = 2  # after the two pages that describe the file


def write_snapshot(file: BufferedRandom, form: Form, buckets: Mapping[bytes, Iterable[Entry]]) -> None:
    """Writes the buckets in the order of their names. Each one's entries must be in the order of their keys.

    `file` must be empty, and open for reading too.
    """
    writer = _Writer(file, form)
    roots = [(name, writer.pack("QQ", writer.tree(buckets[name]), 0)) for name in sorted(buckets)]
    writer.finish(writer.tree(roots, _IS_BUCKET))
    file.seek(0)
    file.write(hashlib.file_digest(file, "sha256").digest())


class _Writer:
    def __init__(self, file: BufferedRandom, form: Form) -> None:
        self._file = file
        self._form = form
        self._pages = _FREE_LIST_PAGE
        file.seek(self._pages * form.page_size)
        self._add_page(_FREE_LIST, 0, b"")

    def pack(self, layout: str, *numbers: int) -> bytes:
        return struct.pack(self._form.byte_order + layout, *numbers)

    def tree(self, entries: Iterable[Entry], flags: int = 0) -> int:
        """Writes the leaves and then each level of branches, and returns the root's page."""
        level = [(group[0][0], self._leaf(group, flags)) for group in self._groups(entries)]
        while len(level) > 1:
            pages = dict(level)
            groups = self._groups((key, b"") for key in pages)
            level = [(group[0][0], self._branch([(key, pages[key]) for key, _ in group])) for group in groups]
        return level[0][1] if level else self._leaf([], flags)

    def finish(self, root: int) -> None:
        for page in (0, 1):
            meta = self.pack("IIII", MAGIC, _VERSION, self._form.page_size, 0)
            meta += self.pack("QQQQQ", root, 0, _FREE_LIST_PAGE, self._pages, page + 1)
            self._file.seek(page * self._form.page_size)
            self._file.write(self.pack("QHHI", page, _META, 0, 0) + meta + self.pack("Q", fnv_1a(meta)))

    def _groups(self, entries: Iterable[Entry]) -> Iterator[list[Entry]]:
        """Divides the entries among pages. None gets only one, since bolt panics at such a branch."""
        full: list[Entry] = []
        group: list[Entry] = []
        size = HEADER
        for key, value in entries:
            more = HEADER + len(key) + len(value)
            room = -size % self._form.page_size
            if len(group) > 1 and more > room:
                if full:
                    yield full
                full = group
                group = []
                size = HEADER
            group.append((key, value))
            size += more
        yield from filter(None, [full + group] if len(group) == 1 else [full, group])

    def _leaf(self, entries: list[Entry], flags: int) -> int:
        heads = []
        distance = HEADER * len(entries)
        for key, value in entries:
            heads.append(self.pack("IIII", flags, distance, len(key), len(value)))
            distance += len(key) + len(value) - HEADER
        return self._add_page(
            LEAF, len(entries), b"".join([*heads, *(key + value for key, value in entries)])
        )

    def _branch(self, children: list[tuple[bytes, int]]) -> int:
        heads = []
        distance = HEADER * len(children)
        for key, page in children:
            heads.append(self.pack("IIQ", distance, len(key), page))
            distance += len(key) - HEADER
        return self._add_page(BRANCH, len(children), b"".join([*heads, *(key for key, _ in children)]))

    def _add_page(self, kind: int, count: int, body: bytes) -> int:
        page = self._pages
        overflow = (HEADER + len(body) - 1) // self._form.page_size
        content = self.pack("QHHI", page, kind, count, overflow) + body
        self._file.write(content.ljust((1 + overflow) * self._form.page_size, b"\0"))
        self._pages += 1 + overflow
        return page
