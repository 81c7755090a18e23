"""The stores that the commands are timed on."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks import increments, migration, stock
from etcdlift.lab import LabOptions
from etcdlift.lab.layouts import Entry
from tests.harness.lab import Lab

KEYS = 100_000
V3_ONLY = "v3"


def _value(size: int) -> str:
    return os.urandom(size // 2).hex()


def _deep() -> Iterator[Entry]:
    """A tree of 15 levels, in which every directory has two children."""
    for branch in product("ab", repeat=15):
        yield Entry(f"/kubernetes.io/deep/{'/'.join(branch)}", _value(100))


def _large() -> Iterator[Entry]:
    for number in range(400):
        yield Entry(f"/kubernetes.io/large/item-{number}", _value(500_000))


def _expiring() -> Iterator[Entry]:
    for number in range(KEYS):
        yield Entry(f"/kubernetes.io/events/{number // 5000}/item-{number}", _value(100), 36_000 + number)


V2_SHAPES = {
    "empty": lambda: iter(()),
    "keys": lambda: migration.entries(KEYS),
    "deep": _deep,
    "large": _large,
    "expiring": _expiring,
}
SHAPES = (*V2_SHAPES, V3_ONLY)


def lab_with(shape: str, folder: Path) -> AbstractContextManager[Lab]:
    """Returns the context of a stopped lab, which `migration.reset` starts on that store."""
    if shape == V3_ONLY:
        options = LabOptions(keys=0, heartbeat_ms=500, election_ms=2500, tied_to_parent=True)
        return migration.prepared_lab(folder, options, _write_a_gigabyte)
    options = replace(migration.OPENSHIFT, writer_rate=2)  # few writes, so that the store keeps its shape
    return migration.prepared_lab(folder, options, lambda lab: lab.load(V2_SHAPES[shape](), KEYS))


def _write_a_gigabyte(lab: Lab) -> None:
    for entry in {entry.key.split("/")[1] for entry in lab.seeded()}:
        lab.etcdctl("rm", "--recursive", f"/{entry}", api=2, check=False)
    increments.write(lab, range(KEYS), 10_000, 64)
    stock.await_health(lab, *lab.hosts)
