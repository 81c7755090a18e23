"""The one check of whether a disk has room, on a host or on the control machine."""

import shutil
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from shlex import quote

from etcdlift.base import Refused
from etcdlift.hosts import Host


class NoRoom(Refused):
    """A disk has too little free space."""


def require_room(
    host: Host | None,
    path: str | Path,
    needed: int,
    describe: Callable[[int], str],
    advice: str = "free some space there, or enlarge it",
) -> None:
    """Raises NoRoom unless `needed` bytes are free at `path`, which need not exist yet.

    A `host` of None is the control machine. `describe` is given the free bytes, and words the refusal.
    """
    if host:
        blocks, size = _stat(host, str(path), '-fc "%a %S"', f"measure the free space at {path}").split()
        free = int(blocks) * int(size)
    else:
        free = shutil.disk_usage(next(p for p in (Path(path), *Path(path).parents) if p.exists())).free
    if free < needed:
        raise NoRoom(describe(free), host=host.name if host else None, advice=advice)


def needs_by_file_system(host: Host, needs: Mapping[str, int]) -> dict[str, int]:
    """Adds up the bytes that these paths need on each file system, under the first of its paths."""
    first_paths: dict[str, str] = {}
    totals = Counter[str]()
    for path, need in needs.items():
        device = _stat(host, path, "-Lc %d", f"find the file system of {path}").strip()
        totals[first_paths.setdefault(device, path)] += need
    return totals


def _stat(host: Host, path: str, options: str, what: str) -> str:
    """Runs `stat` on the path, or on the nearest folder above it that exists."""
    script = f'p={quote(path)}; until test -e "$p"; do p=$(dirname -- "$p"); done; stat {options} -- "$p"'
    return host.run(script, what).text
