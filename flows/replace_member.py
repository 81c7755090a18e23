from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.membership.members import MembersResult, others
from etcdlift.operations.membership.replace import ReplaceMemberOperation, ReplacementPlan, just_replaced
from etcdlift.tasks import membership
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.job import Job, preflight
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(ReplaceMemberOperation)
def replace_member(job: Job[MembersResult], operation: ReplaceMemberOperation) -> None:
    member = job.cluster.member(operation.host)
    resume_interrupted(job)
    if not just_replaced(job.cluster, member):
        plan = preflight(job, operation.plan)
        job.approve(plan.words)
        carry_out(job, plan)
    membership.clear_alarm(job)
    membership.conclude(job, f"{operation.host} has been replaced, and its content equals the others'.")


def carry_out(job: Job, plan: ReplacementPlan) -> None:
    healthy = others(job.cluster, plan.member)
    back_up(job, reuse=True, source=healthy[0])
    membership.snapshot_if_needed(job, healthy)
    membership.remove_old(job, plan)
    membership.join_member(job, plan.member, plan.edits)
