"""Backups as outcomes."""

from typing import Any

from etcdlift.backup.manifest import Manifest
from etcdlift.backup.retention import catalogue
from etcdlift.backup.store import BackupStore
from etcdlift.report.outcome import Outcome, Table

_COLUMNS = ("Backup", "Taken", "etcd", "v2 index", "v3 revision", "v3 keys", "MB", "Reason")


def taken(store: BackupStore, manifest: Manifest) -> Outcome:
    table = Table(f"Backup in {store.url}, proven by starting it", _COLUMNS, [_row(manifest)])
    return Outcome(data={"backup": _fields(store, manifest)}, parts=[table])


def listing(store: BackupStore) -> Outcome:
    found = catalogue(store)
    sound = sorted(filter(None, found.values()), key=lambda manifest: manifest.created)
    damaged = [backup for backup, manifest in found.items() if not manifest]
    rows = [_row(manifest) for manifest in sound] + [[backup, "damaged"] for backup in damaged]
    return Outcome(
        f"{len(sound)} in {store.url}.",
        data={"backups": [_fields(store, manifest) for manifest in sound], "damaged": damaged},
        parts=[Table("Backups", _COLUMNS, rows)] if rows else [],
    )


def _row(m: Manifest) -> list[object]:
    return [m.id, m.when, m.release, m.v2_index, m.v3_revision, m.v3_keys, f"{m.size / 1e6:.1f}", m.reason]


def _fields(store: BackupStore, manifest: Manifest) -> dict[str, Any]:
    names = {"id", "created", "reason", "release", "v2_index", "v3_revision", "v3_keys"}
    return manifest.model_dump(include=names) | {"path": f"{store.url}/{manifest.id}", "bytes": manifest.size}
