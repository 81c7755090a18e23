from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.backup.operation import BackupOperation, BackupResult, trouble
from etcdlift.tasks.backups import back_up_alone, prune_backups
from etcdlift.tasks.job import Job


@cluster_flow(BackupOperation)
def backup(job: Job[BackupResult], operation: BackupOperation) -> None:
    manifest = back_up_alone(job)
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
