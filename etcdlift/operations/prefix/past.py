"""Where the old keys come from: a backup, or an etcd that still has an earlier revision."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from etcdlift.cluster import Cluster
from etcdlift.cluster.state.journal import Migration
from etcdlift.etcd import v3_file
from etcdlift.etcd.v2 import Node
from etcdlift.etcd.v3 import V3, rpc
from etcdlift.operations.backup.catalogue import OWNER_WORDS, read_catalogue
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.prefix.backup_v2 import read_v2
from etcdlift.operations.prefix.selection import END, Range
from etcdlift.run.scratch import DB
from etcdlift.scratch_db import open_scratch_db

FLOW = "restore-prefix"  # what the journal calls a run of `restore --prefix`
BEFORE = f"before {FLOW}"  # the reason of the backup that it takes
ReadV3 = Callable[[Sequence[Range]], Iterable[Any]]  # yields the key-values in these ranges, in any order
_KeyValue = type(rpc.RangeResponse().kvs.add())


@dataclass(frozen=True)
class Past:
    """Both stores as they were at one moment."""

    words: str  # such as "revision 812"
    argument: str  # what names this moment for good on the command line
    moment: float  # when that was, or a later time if that is not known; an earlier one would end live leases
    migration: Migration | None  # as the journal had it then
    v3: ReadV3
    v2: Callable[[], Iterable[Node]] | None = None  # yields parents first; None if v2 is not known
    marks: Sequence[str] = ()  # why this may not be the true data


@dataclass(frozen=True)
class Source:
    """A past that is read only if a plan is to be made."""

    asked: str  # as the command line has it
    open: Callable[[], AbstractContextManager[Past]]


def in_etcd(v3: V3, revision: int) -> ReadV3:
    """Returns a reader of a running etcd's keys at that revision."""
    return lambda ranges: (kv for start, end in ranges for kv in v3.scan(start, end, revision))


def past_of_backup(cluster: Cluster, backup: Fetched) -> Past:
    """v3 is read from the backup's file. v2 takes a scratch etcd, and so the lock."""
    manifest = backup.manifest
    has_v2 = manifest.raft_index and manifest.v2_index is not None and not backup.file
    return Past(
        words=f"the backup {manifest.id}, taken {manifest.when}",
        argument=manifest.id,
        moment=manifest.created,
        migration=manifest.migration,
        v3=partial(_key_values, backup.folder / "data" / DB),
        v2=partial(read_v2, cluster, backup) if has_v2 else None,
        marks=manifest.marks,
    )


def _key_values(snapshot: Path, ranges: Sequence[Range]) -> Iterator[Any]:
    """Yields the snapshot's keys in the ranges. The file has each version, in the order of writing."""
    newest = open_scratch_db("CREATE TABLE versions (key PRIMARY KEY, stored)")

    def versions() -> Iterator[tuple[bytes, bytes | None]]:
        for place, stored in v3_file.entries(snapshot, b"key"):
            key = _KeyValue.FromString(stored).key
            if any(start <= key and (end == END or key < end) for start, end in ranges):
                yield (
                    key,
                    None if len(place) > len(v3_file.place(0)) else stored,
                )  # a longer place is a delete

    newest.executemany("REPLACE INTO versions VALUES (?,?)", versions())
    yield from map(_KeyValue.FromString, newest.column("SELECT stored FROM versions WHERE stored NOT NULL"))


def resolved(cluster: Cluster, name: str) -> str:
    """Returns the id that `latest` stands for here, and any other name as it is.

    It passes over the backups that `restore --prefix` took. They hold the damage that it repaired, so
    running it a second time would bring that back.
    """
    if name != "latest":
        return name
    catalogue = read_catalogue(cluster)
    others = {
        backup: manifest for backup, manifest in catalogue.readable.items() if manifest.reason != BEFORE
    }
    return replace(catalogue, readable=others).latest()


def named_past(cluster: Cluster, backup: Fetched) -> Past:
    """Returns `past_of_backup`, whose words say whose backup it is if it is not this cluster's."""
    past = past_of_backup(cluster, backup)
    if backup.file:
        return replace(past, words=f"the snapshot {backup.file}", argument=str(backup.file))
    owner = read_catalogue(cluster, [backup.manifest]).owner(backup.manifest)
    return past if owner == "this" else replace(past, words=f"{past.words}, which is {OWNER_WORDS[owner]}")
