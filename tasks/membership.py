from collections.abc import Sequence
from contextlib import nullcontext

from etcdlift.cluster import FileEdit, Member
from etcdlift.cluster.quorum import require_others_ready
from etcdlift.operations.membership import (
    client_urls,
    cluster_file,
    join,
    move,
    move_plan,
    removal,
    replace,
    scale_up,
)
from etcdlift.operations.membership.leave import clear_corrupt_alarm
from etcdlift.operations.membership.members import MembersResult, read_member_list
from etcdlift.run import hooks
from etcdlift.tasks.config import changed_note
from etcdlift.tasks.job import Job, engine_step, step

plan_replacement = engine_step("Preflight", replace.plan_replacement)
prepare_joiner = engine_step("Install {plan.member.name}, and test its peers", scale_up.prepare)
adopt_hosts = engine_step("List the new hosts as members", cluster_file.adopt_hosts)
issue_ahead = engine_step("Issue certificates for the other new hosts", move.issue_ahead)


@step("Remove {plan.member.name}, and set its data aside")
def remove_old(job: Job, plan: replace.ReplacementPlan) -> None:
    """The member's hooks go round this step and its join."""
    if hooks.before(job.run, plan.member):
        require_others_ready(job.cluster.members, plan.member)
    replace.remove_old(job.run, plan)


@step("Make sure that a joiner gets every key")
def snapshot_if_needed(job: Job, members: list[Member]) -> None:
    if reason := join.snapshot_if_needed(members):
        job.note(f"{reason}, so the members were made to take a snapshot")


@step("Join {member.name}")
def join_member(job: Job, member: Member, edits: Sequence[FileEdit] = ()) -> None:
    join.join(job.run, member, edits)
    job.note("its content equals the cluster's")


@step("Look for a CORRUPT alarm")
def clear_alarm(job: Job) -> None:
    if clear_corrupt_alarm(job.cluster.members):
        job.run.changed = True
        job.note("disarmed, since the members are equal")


@step("Give the clients the new URLs")
def add_client_urls(job: Job, plan: scale_up.ScaleUpPlan) -> None:
    """Restarts the clients one at a time, so that the others go on serving."""
    done = []
    for client in job.cluster.clients:
        planned = client_urls.plan_addition(client, plan.client_urls)  # anew, since the joins take long
        if planned and planned.apply(job.run):
            done.append(client.name)
    job.note(", ".join(done) or "nothing to do")
    if plan.by_hand or not job.cluster.clients:
        whom = ", ".join(plan.by_hand) or "etcd's clients"
        job.result.leave_to_operator([f"add {', '.join(plan.client_urls)} to the etcd endpoints of {whom}"])


@step("Take its URLs from the clients")
def drop_client_urls(job: Job, plan: removal.RemovalPlan) -> None:
    """Restarts the clients one at a time, so that the others go on serving."""
    edits = [planned.edit for planned in plan.url_edits if planned.apply(job.run)]
    job.result.add_edits(edits)
    job.note(changed_note([edit.host.name for edit in edits]))


@step("Remove {plan.name}")
def remove_for_good(job: Job, plan: removal.RemovalPlan, cluster_file: str) -> None:
    with hooks.around(job.run, plan.host, ending="removed") if plan.host else nullcontext():
        unlisted = removal.remove(job.run, plan, cluster_file)
    job.result.leave_to_operator(plan.left_to_operator(unlisted))
    job.result.add_findings(plan.findings, show=False)


@step("Lead the clients away from {plan.name}")
def lead_clients_away(job: Job, plan: move_plan.MovePlan) -> None:
    job.result.add_edits(move.lead_clients_away(job.run, plan))


@step("Point the clients at {plan.joiner.name}")
def move_clients(job: Job, plan: move_plan.MovePlan) -> None:
    """Restarts the clients one at a time, so that the others go on serving."""
    edits = move.move_clients(job.run, plan)
    job.result.add_edits(edits)
    job.note(changed_note([edit.host.name for edit in edits]))


@step("Remove {plan.name}")
def remove_moved(job: Job, plan: move_plan.MovePlan) -> None:
    listed = [spec for spec in job.cluster.spec.etcd_hosts if spec.name == plan.name]
    old = plan.host or next(map(job.cluster.member_on, listed), None)
    with hooks.around(job.run, old, ending="removed") if old else nullcontext():
        move.remove_old(job.run, plan)


@step("Retire {plan.name}, and list {plan.joiner.name}")
def finish_move(job: Job, plan: move_plan.MovePlan, cluster_file: str) -> None:
    todo = move.retire(job.run, plan)
    todo += move.relist(job.run, plan, cluster_file)
    job.result.leave_to_operator([*todo, *plan.left_to_operator()])
    job.result.add_findings(plan.findings, show=False)


@step("List the members")
def conclude(job: Job[MembersResult], summary: str) -> None:
    job.result.add_members(read_member_list(job.cluster.members))
    job.result.changed = job.run.changed
    job.result.summary = summary
