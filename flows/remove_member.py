from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.membership.members import MembersResult
from etcdlift.operations.membership.removal import RemoveMemberOperation
from etcdlift.tasks import membership
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.job import Job, preflight
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(RemoveMemberOperation)
def remove_member(job: Job[MembersResult], operation: RemoveMemberOperation) -> None:
    resume_interrupted(job)
    plan = preflight(job, operation.plan)
    if not plan:
        membership.conclude(job, f"Nothing to do: {operation.host} has been removed already.")
        return
    job.approve(plan.words)
    back_up(job, reuse=True)
    membership.drop_client_urls(job, plan)
    membership.remove_for_good(job, plan, operation.cluster)
    membership.clear_alarm(job)
    membership.conclude(job, f"{operation.host} has been removed from the cluster.")
