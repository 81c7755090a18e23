"""A backup with its increments. Each increment names the one before it, so a missing one shows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from etcdlift.base import Refused, each
from etcdlift.cluster.state.envelope import Damaged, decode
from etcdlift.cluster.state.journal import Migration
from etcdlift.operations.backup.manifest import Manifest, Stored, in_utc
from etcdlift.operations.backup.stamp import Stamp
from etcdlift.operations.backup.store import BackupStore
from etcdlift.report.result import Fields

FOLDER = "increments"  # inside the backup's own, so that whatever deletes or copies the backup takes them too
IN_PLACE_OF_INCREMENT = "backup --incremental"  # the reason in the manifest of such a full backup


class IncrementEntry(Fields):
    """An increment as `--json` lists it."""

    id: str
    base: str
    created: float
    after: int
    v3_revision: int
    v3_keys: int
    changes: int
    path: str
    bytes: int


class Increment(Stored):
    """The manifest of one increment."""

    FILE: ClassVar[str] = "increment.json"
    FORMAT: ClassVar[int] = 1

    base: str
    previous: str  # the id of the increment before it, or that of the base
    after: int  # the revision at which that one ends
    stamp: Stamp
    changes: int = 0  # puts and deletes

    @property
    def v3_revision(self) -> int:
        return self.stamp.v3_revision

    @property
    def v3_keys(self) -> int:
        return self.stamp.v3_keys

    @property
    def when(self) -> str:
        return in_utc(self.stamp.ended)

    def entry(self, store_url: str) -> IncrementEntry:
        return IncrementEntry(
            id=self.id,
            base=self.base,
            created=self.stamp.ended,
            after=self.after,
            v3_revision=self.v3_revision,
            v3_keys=self.stamp.v3_keys,
            changes=self.changes,
            path=f"{store_url}/{self.base}/{FOLDER}/{self.id}",
            bytes=self.size,
        )


@dataclass(frozen=True)
class Chain:
    base: Manifest
    increments: list[Increment] = field(default_factory=list)  # in order, up to the fault if there is one
    fault: str = ""  # why the stored increments cannot be followed further

    @property
    def tip(self) -> Manifest | Increment:
        return self.increments[-1] if self.increments else self.base

    @property
    def first(self) -> int:
        """The oldest revision that it can give."""
        base = self.base
        oldest = base.v3_history[0] if base.v3_history else base.v3_revision
        return min(max(oldest, first_whole_revision(base.migration)), base.v3_revision)

    @property
    def last(self) -> int:
        """The newest revision that it can give."""
        return max(self.tip.v3_revision, self.base.v3_history[1] if self.base.v3_history else 0)

    @property
    def updated(self) -> float:
        return self.increments[-1].stamp.ended if self.increments else self.base.created

    def broken(self) -> Refused:
        """Returns the refusal for what lies past the fault."""
        return Refused(
            f"the backup {self.base.id} can be followed only to revision {self.last}: {self.fault}",
            advice="put the increment back from a copy of the store, "
            f"or run `etcdlift restore CLUSTER {self.base.id} --revision {self.last}`",
        )


def first_whole_revision(migration: Migration | None) -> int:
    """Returns where the last cut-over's copy ended. Before that, v3 had only part of its clients' keys."""
    moved = migration and migration.last_cut_over
    return moved.seal.revision if moved and moved.seal else 1


def store_of(store: BackupStore, base: str) -> BackupStore:
    """Returns the store of that backup's increments."""
    return store.below(f"{base}/{FOLDER}")


def read_chain(store: BackupStore, base: Manifest, folder: str = "") -> Chain:
    """Reads the increments' manifests and their files' sizes. `folder` is the base's, if it is not its id."""
    own = store_of(store, folder or base.id)
    sizes = own.sizes()
    ids = sorted({name.partition("/")[0] for name in sizes if "/" in name})
    stored = [name for name in ids if f"{name}/{Increment.FILE}" in sizes]

    def read(name: str) -> Increment | None:
        try:
            content = own.read_file(f"{name}/{Increment.FILE}")
            increment = decode(Increment, content, f"the increment {name}", Increment.FORMAT)
        except Damaged:
            return None
        expected = increment.files.items()
        is_whole = all(sizes.get(f"{increment.id}/{file}") == known.size for file, known in expected)
        return increment if is_whole else None

    found = dict(zip(stored, each(read, stored, 16), strict=True))
    # A local increment appears at once. An uploaded one that lacks its manifest was never finished.
    return link(base, dict.fromkeys(ids if own.local else ()) | found)


def read_chains(store: BackupStore, bases: Iterable[Manifest]) -> list[Chain]:
    return [read_chain(store, base) for base in bases]


def link(base: Manifest, found: Mapping[str, Increment | None]) -> Chain:
    """Puts the increments in order. `found` has None for each that is damaged."""
    following = {one.previous: one for one in found.values() if one and one.base == base.id}
    increments = []
    tip: Manifest | Increment = base
    while (increment := following.pop(tip.id, None)) and increment.after == tip.v3_revision:
        increments.append(increment)
        tip = increment
    linked = {increment.id for increment in increments}
    rest = {name: increment for name, increment in found.items() if name not in linked}
    if damaged := [name for name, increment in rest.items() if increment is None]:
        return Chain(base, increments, f"the increment {damaged[0]} is damaged")
    lost = [one.previous for one in rest.values() if one and one.previous not in (*found, base.id)]
    if lost:
        return Chain(base, increments, f"the increment {lost[0]} is missing")
    return Chain(base, increments, f"the increment {next(iter(rest))} does not follow" if rest else "")
