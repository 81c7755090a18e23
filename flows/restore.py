from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.restore.restore import RestoreOperation, RestoreResult
from etcdlift.tasks.job import Job
from etcdlift.tasks.prefix import restore_prefixes
from etcdlift.tasks.restore import (
    install_empty_hosts,
    plan_after_install,
    plan_restore,
    replace_data,
    restart_clients,
    stage_backup,
    verify_restore,
)
from etcdlift.tasks.resume import repair_earlier_swap


@cluster_flow(RestoreOperation)
def restore(job: Job[RestoreResult], operation: RestoreOperation) -> None:
    if operation.prefix is None:
        _restore_all(job, operation)
    else:
        restore_prefixes(job, operation.prefix, operation.old_keys(job.run))


def _restore_all(job: Job[RestoreResult], operation: RestoreOperation) -> None:
    if job.run.record.standing:
        repair_earlier_swap(job)
    plan = plan_restore(job, operation)
    if plan.new_hosts:
        job.approve(plan.words)
        install_empty_hosts(job, plan)
        plan = plan_after_install(job, plan.backup)
    job.approve(plan.words)
    stage_backup(job, plan.backup)
    job.run.checkpoint()
    with job.run.uninterrupted():
        replace_data(job, plan.backup)
        verify_restore(job, plan.backup)
        restart_clients(job)
    job.result.restored = plan.backup.manifest.id
    if plan.backup.notes:
        job.result.revision = plan.backup.manifest.v3_revision
    job.result.discarded_writes = plan.discards
    job.result.revision_bumped = True
    job.result.summary = plan.done
    job.result.add_downtime(job.run.downtimes)
