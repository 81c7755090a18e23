"""What a backup says about itself."""

import hashlib
import time
from pathlib import Path

from pydantic import BaseModel, Field

from etcdlift.state.journal import Migration

NAME = "manifest.json"


class StoredFile(BaseModel):
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "StoredFile":
        with path.open("rb") as file:
            return cls(size=path.stat().st_size, sha256=hashlib.file_digest(file, "sha256").hexdigest())


class MemberRecord(BaseModel):
    peer_urls: list[str]
    owner: str  # of the data directory, as user:group


class Manifest(BaseModel):
    id: str
    cluster: str
    cluster_id: str
    created: float = Field(default_factory=time.time)
    reason: str = ""
    release: str
    source: str  # the host whose data this is
    members: dict[str, MemberRecord]  # by host
    raft_index: int = 0
    v2_index: int | None  # the backup holds at least this much; None where v2 was not served
    v3_revision: int  # likewise
    v3_keys: int  # at that revision
    migration: Migration | None
    client_configs: dict[str, str] = Field(default_factory=dict)  # path by host
    files: dict[str, StoredFile] = Field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())

    @property
    def when(self) -> str:
        return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(self.created))
