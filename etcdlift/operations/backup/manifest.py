"""A backup's manifest: where and when it was taken, what it holds, and its files' checksums."""

import hashlib
import time
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, Field

from etcdlift.cluster.state.envelope import Body, decode
from etcdlift.cluster.state.journal import Journal, Migration
from etcdlift.cluster.state.older_formats import migrate_wave
from etcdlift.operations.backup.stamp import Stamp
from etcdlift.run.stage_data import MemberRecord

NAME = "manifest.json"
FORMAT = 3  # 2 added encryption, and 3 `doubts` and `lacks`
UNWANTED = "unwanted"  # a kind of doubt: the data is sound, and the operator wanted to be rid of it


class StoredFile(BaseModel):
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "StoredFile":
        with path.open("rb") as file:
            return cls(size=path.stat().st_size, sha256=hashlib.file_digest(file, "sha256").hexdigest())


class Stored(BaseModel):
    """What the store needs of a backup's manifest, and of an increment's."""

    FILE: ClassVar[str] = NAME
    FORMAT: ClassVar[int] = FORMAT

    id: str
    recipients: list[str] = Field(default_factory=list)  # the age public keys that the files are encrypted to
    # As they are stored. A checksum of the plain text would let a secret in a known config be guessed.
    files: dict[str, StoredFile] = Field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())


class _Described(BaseModel):
    """What both the manifest and `--json` say of a backup."""

    id: str
    cluster_id: str
    identity: str = ""  # the journal's at that time; the first release recorded none
    created: float = Field(default_factory=time.time)
    reason: str = ""
    release: str
    v2_index: int | None  # the backup holds at least this much; None where v2 was not served
    v3_revision: int  # likewise
    v3_keys: int  # at that revision
    alarms: list[str] = Field(default_factory=list)  # which an etcd that starts on this data has too
    lacks: list[str] = Field(default_factory=list)  # for each host whose configs are missing, why
    recipients: list[str] = Field(default_factory=list)


class BackupEntry(_Described):
    """A backup as `--json` lists it."""

    marks: list[str]
    path: str
    bytes: int
    owner: str


class Manifest(_Described, Stored):
    cluster: str
    # These two are the journal's at that time. The first release recorded neither.
    cluster_ids: list[str] = Field(default_factory=list)
    hosts: list[str] = Field(default_factory=list)
    source: str  # the host whose data this is
    members: dict[str, MemberRecord]  # by host
    raft_index: int = 0
    doubts: dict[str, str] = Field(default_factory=dict)  # by kind, why this may not be the true data
    migration: Migration | None
    client_configs: dict[str, str] = Field(default_factory=dict)  # path by host
    # A backup from before there were increments has neither of these.
    stamp: Stamp | None = None
    v3_history: tuple[int, int] | None = None  # the oldest and the newest revision in the snapshot

    @classmethod
    def from_bytes(cls, content: bytes, where: str) -> "Manifest":
        """Reads a manifest of any format. Raises Damaged if it is cut short or altered."""
        return decode(cls, content, where, FORMAT, _migrate)

    @property
    def marks(self) -> list[str]:
        """Why the backup is not to be trusted. A marked backup is never `latest`, and pushes no other out."""
        alarm = ["etcd has raised a CORRUPT alarm"] if "CORRUPT" in self.alarms else []
        return [*alarm, *self.doubts.values()]

    @property
    def known_ids(self) -> list[str]:
        """The cluster id of then, and the first one, which a member has again when it starts empty."""
        return [self.cluster_id, *self.cluster_ids[:1]]

    def entry(self, path: str, owner: str = "this") -> BackupEntry:
        return BackupEntry(**dict(self), marks=self.marks, path=path, bytes=self.size, owner=owner)

    def give_identity_to(self, journal: Journal) -> None:
        """Makes a journal that has no identity that of the cluster whose backup this is."""
        journal.identity = self.identity
        journal.cluster_ids = list(dict.fromkeys([*self.cluster_ids, self.cluster_id, *journal.cluster_ids]))

    @property
    def moved(self) -> Migration | None:
        """The last wave that had been cut over."""
        return self.migration and self.migration.last_cut_over

    @property
    def origin(self) -> str:
        """The cluster id and the members, in words."""
        members = (f"{host} ({', '.join(record.peer_urls)})" for host, record in self.members.items())
        return f"taken of etcd cluster {self.cluster_id} on {', '.join(members) or self.source}"

    @property
    def when(self) -> str:
        return in_utc(self.created)


def in_utc(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(moment))


def _migrate(manifest: Body, format_number: int) -> Body:
    """Brings a manifest of format 1 or 2 to today's. The fields that it lacks stay empty."""
    if manifest["migration"]:
        migrate_wave(manifest["migration"])
    return manifest
