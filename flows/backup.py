from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.backup.commands import BackupOperation
from etcdlift.operations.backup.words import stored_in_trouble, trouble
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.backup import back_up_alone, prune_backups
from etcdlift.tasks.job import Job


@cluster_flow(BackupOperation)
def backup(job: Job, operation: BackupOperation) -> None:
    manifest = back_up_alone(job)
    cause, remedy = trouble(manifest, job.cluster.agreement)
    if cause:
        job.outcome.absorb(Outcome(ok=False, data={"deleted": [], "next": remedy}))
        job.outcome.summary = stored_in_trouble(manifest, cause, remedy)
    else:
        prune_backups(job, manifest.id)
        job.outcome.summary = f"Backup {manifest.id} is stored and proven."
