from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.membership.commands import RemoveMemberOperation
from etcdlift.operations.membership.words import removal_proposal
from etcdlift.tasks import membership
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.job import Job
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(RemoveMemberOperation)
def remove_member(job: Job, operation: RemoveMemberOperation) -> None:
    resume_interrupted(job)
    plan = membership.plan_removal(job, operation.host)
    if not plan:
        job.outcome = membership.conclude(job, f"Nothing to do: {operation.host} has been removed already.")
        return
    job.approve(removal_proposal(plan))
    back_up(job, reuse=True)
    membership.drop_client_urls(job, plan)
    membership.remove_for_good(job, plan, operation.cluster)
    membership.clear_alarm(job)
    job.outcome = membership.conclude(job, f"{operation.host} has been removed from the cluster.")
