"""Which backups to delete after a new one has been proven."""

import time
from collections.abc import Collection, Mapping

from etcdlift.backup.manifest import Manifest
from etcdlift.backup.store import BackupStore
from etcdlift.cluster.session import Session
from etcdlift.errors import Refused
from etcdlift.spec.backup import BackupSpec


def expired(
    created: Mapping[str, float], policy: BackupSpec, needed: Collection[str], now: float
) -> list[str]:
    """By recorded time, whatever the order of a listing. The newest always stays."""
    newest_first = sorted(created, key=lambda backup: -created[backup])
    return [
        backup
        for rank, backup in enumerate(newest_first)
        if rank
        and backup not in needed
        and (
            (policy.keep and rank >= policy.keep)
            or (policy.max_age and now - created[backup] > policy.max_age)
        )
    ]


def catalogue(store: BackupStore) -> dict[str, Manifest | None]:
    """None for a backup whose manifest cannot be read."""
    found: dict[str, Manifest | None] = {}
    for backup in store.ids():
        try:
            found[backup] = store.manifest(backup)
        except Refused:
            found[backup] = None
    return found


def prune(session: Session) -> list[str]:
    """Never one that an open run, or a rollback of the last run, would need; nor one that we cannot read."""
    store, journal = BackupStore.of(session), session.journal
    needed = {backup for run in (*journal.open_runs, *journal.runs[-1:]) for backup in run.backups}
    created = {i: m.created for i, m in catalogue(store).items() if m and m.cluster == session.spec.name}
    doomed = expired(created, session.spec.backup, needed, time.time())
    for backup in doomed:
        session.checkpoint()
        store.delete(backup)
    return doomed
