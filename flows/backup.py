from etcdlift.flows.wrapper import changing, cluster_flow
from etcdlift.operations.backup.words import stored_in_trouble, trouble
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.backup import back_up_alone, prune_backups


@cluster_flow
def backup(cluster: str) -> Outcome:
    """Backs up both stores and the configs, proves the backup by starting it, then applies retention."""
    with changing(cluster, "backup") as job:
        manifest = back_up_alone(job)
        cause, remedy = trouble(manifest, job.cluster.agreement)
        if cause:
            job.outcome.absorb(Outcome(ok=False, data={"deleted": [], "next": remedy}))
            job.outcome.summary = stored_in_trouble(manifest, cause, remedy)
        else:
            prune_backups(job, manifest.id)
            job.outcome.summary = f"Backup {manifest.id} is stored and proven."
        return job.outcome
