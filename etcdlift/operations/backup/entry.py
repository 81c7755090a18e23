"""A backup as `--json` lists it."""

from etcdlift.operations.backup.manifest import Manifest
from etcdlift.report.result import Fields


class BackupEntry(Fields):
    id: str
    cluster_id: str
    identity: str
    created: float
    reason: str
    release: str
    v2_index: int | None
    v3_revision: int
    v3_keys: int
    alarms: list[str]
    lacks: list[str]
    recipients: list[str]
    marks: list[str]
    path: str
    bytes: int
    owner: str

    @classmethod
    def of(cls, manifest: Manifest, path: str, owner: str = "this") -> "BackupEntry":
        return cls(**dict(manifest), marks=manifest.marks, path=path, bytes=manifest.size, owner=owner)
