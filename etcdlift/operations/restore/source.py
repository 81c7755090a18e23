"""Finds what to restore: a backup, a plain snapshot, or what an unfinished restore began with."""

import os
from pathlib import Path

from etcdlift.base import Refused, printable
from etcdlift.operations.backup.catalogue import read_catalogue
from etcdlift.operations.backup.manifest import NAME
from etcdlift.operations.backup.restore import Fetched, fetch
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.restore import snapshot, snapshot_file
from etcdlift.operations.restore.moment import ASKED
from etcdlift.run.run import Run

FILE = "file"  # in the run's target: the path of the snapshot that it restores
_TWO_WAYS = "name the first to finish that restore, or the second to go back to it"


def open_source(run: Run, name: str) -> Fetched:
    """Returns the checked backup. During an unfinished restore, `latest` means the one that it began with."""
    cluster = run.cluster
    if path := _file_named(name, BackupStore.of(cluster)):
        return snapshot.open_snapshot(cluster, path)
    resumed = run.record.restoring if name == "latest" and run.record.standing else None
    if resumed and FILE in run.record.target:
        return _resume_snapshot(run, Path(run.record.target[FILE]))
    backup = fetch(cluster, resumed or name, any_owner=True)
    if resumed and ASKED not in run.record.target:
        newest = read_catalogue(cluster).latest()
        if newest != resumed.partition("@")[0]:
            what = f"the restore of {resumed} was never finished, and {newest} has been taken since"
            raise Refused(what, advice=_TWO_WAYS)
    return backup


def _file_named(name: str, store: BackupStore) -> Path | None:
    """Returns the file that `name` stands for, or None if it stands for a backup."""
    if "://" in name:
        return None
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if path.name == NAME or os.path.isdir(path):
        return None
    if "/" in name:
        if not os.path.exists(path):
            advice = "give the whole path, as the machine that runs the flow sees it"
            raise Refused(f"there is no backup at {printable(path)}, and no such file", advice=advice)
        return path
    if not os.path.exists(path):
        return None
    if name != "latest" and name not in store.ids():
        return path
    if snapshot_file.is_database(path):
        raise Refused(
            f"{name} may mean the backup in {store.url}, or the snapshot {printable(path)}",
            advice=f"write ./{name} for the snapshot, or give the backup's folder or URL",
        )
    return None


def _resume_snapshot(run: Run, path: Path) -> Fetched:
    unfinished = f"the restore of {printable(path)} was never finished"
    backups = read_catalogue(run.cluster).good.values()
    if later := [manifest.id for manifest in backups if manifest.created > run.record.started]:
        raise Refused(f"{unfinished}, and {later[-1]} has been taken since", advice=_TWO_WAYS)
    found = snapshot.open_snapshot(run.cluster, path) if os.path.exists(path) else None
    if not found or found.manifest.id != run.record.restoring:
        raise Refused(
            f"{unfinished}, and that file is gone or has changed",
            advice="name a copy of it to finish that restore, or another snapshot or a backup's id to go to",
        )
    return found
