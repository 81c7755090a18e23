"""Turns a file on a host into a later version of it, by sending only the blocks that differ."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from shlex import quote

from etcdlift.ranges import merged

_SMALLEST_BLOCK = 1 << 18
_MOST_BLOCKS = 2000  # which bounds the script's length


class Patch:
    """The blocks in which the local file `new` differs from `old`: all of them if there is no `old`."""

    def __init__(self, old: Path | None, new: Path) -> None:
        self._new = new
        self._size = new.stat().st_size
        self._block = max(_SMALLEST_BLOCK, self._size // _MOST_BLOCKS)
        with open(old or os.devnull, "rb") as before, new.open("rb") as after:
            blocks = enumerate(iter(partial(after.read, self._block), b""))
            self._runs = merged((n, n) for n, data in blocks if before.read(self._block) != data)

    def script(self, path: str) -> str:
        """Returns the script that applies the patch. Give it `data()` as stdin."""
        runs = " ".join(f"{first}:{last - first + 1}" for first, last in self._runs)
        write = f"dd of={quote(path)} bs={self._block} iflag=fullblock conv=notrunc status=none"
        loop = f"for r in {runs}; do {write} seek=${{r%:*}} count=${{r#*:}}; done"
        return f"{loop}; truncate -s {self._size} {quote(path)}"

    def data(self) -> Iterator[bytes]:
        with self._new.open("rb") as file:
            for first, last in self._runs:
                file.seek(first * self._block)
                yield from (file.read(self._block) for _ in range(last - first + 1))
