"""What an interrupted rehearsal leaves for the next: its target and its backup. Its copy is not kept."""

import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from etcdlift.base import Refused
from etcdlift.cluster import Cluster
from etcdlift.operations.backup.store import BackupStore
from etcdlift.spec.migration import Strategy

_STILL_FRESH = 3600  # seconds


class Target(BaseModel):
    """The parameters of the upgrade that is rehearsed."""

    to: str | None = None
    strategy: Strategy | None = None
    purge_v2: bool = False

    def completed_from(self, earlier: "Target") -> "Target":
        """Fills in what was not given. As in an upgrade, a new `to` must ask for the purge again."""
        given = self.model_dump(exclude_defaults=True)
        if self.to:
            given["purge_v2"] = self.purge_v2
        return earlier.model_copy(update=given)


class Interrupted(BaseModel):
    backup: str
    target: Target


def _note(cluster: Cluster) -> Path:
    return cluster.spec.local_dir / "rehearsal.json"


def note_begun(cluster: Cluster, backup: str, target: Target) -> None:
    _note(cluster).write_text(Interrupted(backup=backup, target=target).model_dump_json())


def note_ended(cluster: Cluster) -> None:
    _note(cluster).unlink(missing_ok=True)


def interrupted(cluster: Cluster) -> Interrupted | None:
    """Returns the rehearsal to go on with, if its backup is recent, intact and of these hosts."""
    with suppress(FileNotFoundError, ValidationError, Refused):
        found = Interrupted.model_validate_json(_note(cluster).read_bytes())
        store = BackupStore.of(cluster)
        manifest = store.manifest(found.backup)
        is_of_these_hosts = not set(manifest.hosts).isdisjoint(cluster.copies.fingerprints)
        if is_of_these_hosts and time.time() - manifest.created < _STILL_FRESH:
            store.check(manifest)
            return found
    return None
