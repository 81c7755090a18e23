from etcdlift.flows.wrapper import changing, cluster_flow
from etcdlift.operations.rollback.words import restore_proposal
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.restore import plan_restore, replace_data, restart_clients, stage_backup, verify_restore
from etcdlift.tasks.resume import repair_earlier_swap


@cluster_flow
def restore(cluster: str, backup: str = "latest", approved: bool = False) -> Outcome:
    """Rebuilds every member from a backup, also when quorum or all data is gone. Run it again to resume."""
    with changing(cluster, "restore") as job:
        if job.run.record.standing:
            repair_earlier_swap(job, approved)
        plan = plan_restore(job, backup)
        job.operator.approve(restore_proposal(plan), approved)
        stage_backup(job, plan.backup)
        job.run.checkpoint()
        with job.run.uninterrupted():
            replace_data(job, plan.backup)
            verify_restore(job, plan.backup)
            restart_clients(job, plan.backup)
        return job.outcome
