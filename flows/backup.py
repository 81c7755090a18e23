from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.backup.increments.chain import IN_PLACE_OF_INCREMENT
from etcdlift.operations.backup.increments.take import Taken
from etcdlift.operations.backup.operation import BackupOperation, BackupResult, trouble
from etcdlift.tasks.backups import back_up_alone, back_up_changes, prune_backups
from etcdlift.tasks.job import Job


@cluster_flow(BackupOperation)
def backup(job: Job[BackupResult], operation: BackupOperation) -> None:
    if not operation.incremental:
        _back_up_fully(job, "backup")
        job.result.name_deleted()
        return
    taken = back_up_changes(job)
    if isinstance(taken, Taken):
        job.result.add_increment(taken, job.cluster)
        return
    _back_up_fully(job, IN_PLACE_OF_INCREMENT)
    job.result.full_because = taken
    job.result.summary += f" It is a full one: {taken}."
    job.result.name_deleted()


def _back_up_fully(job: Job[BackupResult], reason: str) -> None:
    manifest = back_up_alone(job, reason)
    cause, remedy = trouble(manifest, job.cluster.agreement)
    if cause:
        how = "but marked, so it is not `latest`" if manifest.marks else "with the majority's data"
        stored = f"Backup {manifest.id} is stored {how}."
        job.result.ok = False
        job.result.deleted = []
        job.result.next = remedy
        job.result.summary = f"{stored} Nothing was pruned: {cause}. Next: {remedy}."
    else:
        job.result.deleted = prune_backups(job, manifest.id)
        job.result.summary = f"Backup {manifest.id} is stored and proven."
