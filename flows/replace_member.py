from etcdlift.flows.wrapper import changing, cluster_flow
from etcdlift.operations.membership.join import others
from etcdlift.operations.membership.replace import ReplacementPlan, just_replaced
from etcdlift.operations.membership.words import replacement_proposal
from etcdlift.report.outcome import Outcome
from etcdlift.tasks import membership
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.job import Job
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow
def replace_member(cluster: str, host: str, approved: bool = False) -> Outcome:
    """Removes a member, sets its data aside, and adds it again. Run it again to resume."""
    with changing(cluster, "replace-member") as job:
        member = job.cluster.member(host)
        resume_interrupted(job, approved)
        if not just_replaced(job.cluster, member):
            plan = membership.plan_replacement(job, member)
            job.operator.approve(replacement_proposal(plan), approved)
            carry_out(job, plan)
        membership.clear_alarm(job)
        return membership.conclude(job, f"{host} has been replaced, and its content equals the others'.")


def carry_out(job: Job, plan: ReplacementPlan) -> None:
    healthy = others(job.cluster, plan.member)
    back_up(job, reuse=True, source=healthy[0])
    membership.snapshot_if_needed(job, healthy)
    membership.remove_member(job, plan)
    membership.join_member(job, plan.member, plan.edits)
