from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.membership import move, move_plan
from etcdlift.operations.membership.members import MembersResult, others
from etcdlift.operations.membership.replace import ReplaceMemberOperation, ReplacementPlan, just_replaced
from etcdlift.tasks import membership
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.job import Job, preflight
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(ReplaceMemberOperation)
def replace_member(job: Job[MembersResult], operation: ReplaceMemberOperation) -> None:
    if operation.new_host:
        _move(job, operation.host, operation.new_host, operation.cluster)
        return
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


def _move(job: Job[MembersResult], old: str, new: str, cluster_file: str) -> None:
    resume_interrupted(job)
    is_listed = any(host.name == old for host in job.cluster.spec.etcd.hosts)
    if move_plan.is_done(job.run, old, new):
        job.result.leave_to_operator([move.relist_by_hand(old, new)] if is_listed else [])
        membership.conclude(job, f"Nothing to do: the member on {old} has moved to {new} already.")
        return
    plan = preflight(job, lambda run: move_plan.plan_move(run, old, new))
    job.approve(plan.words)
    if plan.install:
        back_up(job, reuse=True)
        membership.snapshot_if_needed(job, job.cluster.members)
        membership.prepare_joiner(job, plan.install, plan.entry if plan.removes_first else None)
    if plan.ca_key.later:
        membership.issue_ahead(job, plan)
    with move.moving(job.run, plan):
        if plan.diverted:
            membership.lead_clients_away(job, plan)
        if plan.removes_first:
            membership.remove_moved(job, plan)
        if not plan.has_joined:
            membership.join_member(job, plan.joiner)
        membership.clear_alarm(job)
        membership.move_clients(job, plan)
        if not plan.removes_first:
            membership.remove_moved(job, plan)
        membership.finish_move(job, plan, cluster_file)
    membership.conclude(job, f"The member on {old} has moved to {new}, and its content equals the others'.")
