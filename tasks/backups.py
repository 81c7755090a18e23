from etcdlift.cluster import Member
from etcdlift.operations.backup import retention, take
from etcdlift.operations.backup.checks import require_quorum, require_usable_store
from etcdlift.operations.backup.increments.reasons import NeedsFull
from etcdlift.operations.backup.increments.take import Taken, take_increment
from etcdlift.operations.backup.manifest import Manifest
from etcdlift.operations.backup.operation import add_backup
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.rollback.runs import needed_backups
from etcdlift.operations.versions.missing_etcdutl import provide_etcdutl
from etcdlift.tasks.job import Job, step


@step("Back up")
def back_up(
    job: Job,
    reason: str = "",
    *,
    reuse: bool = False,
    source: Member | None = None,
    prover: Member | None = None,
    also: take.AddFiles | None = None,
) -> Manifest:
    """Copies both stores and the configs off the hosts, and proves the copy by starting it."""
    reason = reason or f"before {job.run.record.flow}"
    require_usable_store(job.run)
    provide_etcdutl(job.cluster)
    earlier = take.reusable(job.run, reason, source) if reuse else None
    return _show(job, earlier or take.back_up(job.run, reason, source, prover, also))


@step("Back up")
def back_up_alone(job: Job, reason: str = "backup") -> Manifest:
    """Takes and proves a backup without recording a run, since there is nothing to roll back."""
    require_usable_store(job.run)
    require_quorum(job.cluster.members)
    provide_etcdutl(job.cluster)
    take.record_identity(job.run)
    return _show(job, take.take_backup(job.run, reason))


@step("Take an increment")
def back_up_changes(job: Job) -> Taken | str:
    """Stores v3's changes since the last backup or increment. Returns why, if only a full backup will do."""
    require_usable_store(job.run)
    require_quorum(job.cluster.members)
    take.record_identity(job.run)
    try:
        taken = take_increment(job.cluster)
    except NeedsFull as reason:
        job.note(f"a full backup is needed: {reason}")
        return str(reason)
    job.note(taken.note)
    return taken


@step("Apply retention")
def prune_backups(job: Job, newest: str) -> list[str]:
    """Deletes this cluster's old backups by count and age, but none that a rollback needs."""
    deleted = retention.prune(job.cluster, newest, needed_backups(job.cluster.journal))
    job.note(f"deleted {', '.join(deleted)}" if deleted else "nothing to delete")
    return deleted


def _show(job: Job, manifest: Manifest) -> Manifest:
    job.note(f"{manifest.id}, {manifest.size / 1e6:.1f} MB, {'marked' if manifest.marks else 'proven'}")
    add_backup(job.result, BackupStore.of(job.cluster).url, manifest)
    return manifest
