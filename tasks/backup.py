import time

from etcdlift.backup import retention, show
from etcdlift.backup.manifest import Manifest
from etcdlift.backup.store import BackupStore
from etcdlift.backup.take import take_backup
from etcdlift.cluster.member import Member
from etcdlift.cluster.scratch import Meanwhile
from etcdlift.cluster.session import Session
from etcdlift.tasks.step import step

_STILL_FRESH = 3600  # seconds for which a resumed run keeps the backup that it took


@step("Back up")
def back_up(
    session: Session,
    reason: str = "",
    *,
    reuse: bool = False,
    source: Member | None = None,
    prover: Member | None = None,
    meanwhile: Meanwhile = None,
) -> Manifest:
    """Copies both stores and the configs off the hosts, and proves the copy by starting it."""
    store, reason = BackupStore.of(session), reason or f"before {session.run.flow}"
    earlier = [store.manifest(backup) for backup in session.run.backups if reuse and backup in store.ids()]
    fresh = [m for m in earlier if m.reason == reason and time.time() - m.created < _STILL_FRESH]
    if fresh:
        manifest = fresh[-1]
    else:
        with session.change("backup", key=reason):
            manifest = take_backup(session, reason, source, prover, meanwhile)
            session.run.backups.append(manifest.id)
    return _shown(session, store, manifest)


@step("Back up")
def back_up_alone(session: Session) -> Manifest:
    """The same, outside any run: it changes nothing that a rollback could undo."""
    return _shown(session, BackupStore.of(session), take_backup(session, "backup"))


@step("Apply retention")
def prune_backups(session: Session) -> None:
    """Deletes old backups by count and age."""
    deleted = retention.prune(session)
    session.outcome.data["deleted"] = deleted
    session.note(f"deleted {', '.join(deleted)}" if deleted else "nothing to delete")


def _shown(session: Session, store: BackupStore, manifest: Manifest) -> Manifest:
    session.note(f"{manifest.id}, {manifest.size / 1e6:.1f} MB, proven")
    session.outcome.absorb(show.taken(store, manifest))
    return manifest
