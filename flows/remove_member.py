from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.membership.commands import RemoveMemberOperation
from etcdlift.operations.upkeep.words import removal_proposal
from etcdlift.tasks import membership, upkeep
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.job import Job
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(RemoveMemberOperation)
def remove_member(job: Job, operation: RemoveMemberOperation) -> None:
    resume_interrupted(job)
    plan = upkeep.plan_removal(job, operation.host)
    if not plan:
        job.outcome = membership.conclude(job, f"Nothing to do: {operation.host} has been removed already.")
        return
    job.approve(removal_proposal(plan))
    back_up(job, reuse=True)
    upkeep.drop_client_urls(job, plan)
    upkeep.remove_member(job, plan, operation.cluster)
    membership.clear_alarm(job)
    job.outcome = membership.conclude(job, f"{operation.host} has been removed from the cluster.")
