from collections.abc import Sequence

from etcdlift.cluster import FileEdit, Member
from etcdlift.operations.drift.words import add_edits, changed_note
from etcdlift.operations.membership import (
    client_urls,
    cluster_file,
    endpoints,
    externalize,
    join,
    removal,
    replace,
    scale_up,
)
from etcdlift.operations.membership.odd_member import clear_corrupt_alarm
from etcdlift.operations.membership.words import members_outcome, removal_outcome, urls_to_add_by_hand
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.job import Job, engine_step, step

plan_replacement = engine_step("Preflight", replace.plan_replacement)
prepare_joiner = engine_step("Install {plan.member.name}, and test its peers", scale_up.prepare)
adopt_hosts = engine_step("List the new hosts as members", cluster_file.adopt_hosts)
remove_member = engine_step("Remove {plan.member.name}, and set its data aside", replace.remove_old)
prepare_etcd_host = engine_step("Install the etcd host, and test it from the master", externalize.prepare)
move_etcd = engine_step("Move etcd out of the master", externalize.move_etcd, retry=False)


@step("Preflight")
def plan_scale_up(job: Job) -> scale_up.ScaleUpPlan | None:
    return scale_up.plan_scale_up(job.cluster)


@step("Preflight")
def plan_externalize(job: Job) -> externalize.ExternalizePlan | None:
    return externalize.plan_externalize(job.cluster)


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
    done = [c.name for c in job.cluster.clients if client_urls.add_urls(job.run, c, plan.client_urls)]
    job.note(", ".join(done) or "nothing to do")
    if plan.by_hand or not job.cluster.clients:
        job.outcome.absorb(urls_to_add_by_hand(plan))


@step("List the members")
def conclude(job: Job, summary: str) -> Outcome:
    job.outcome.absorb(members_outcome(join.read_member_list(job.cluster.members), job.run.changed))
    job.outcome.summary = summary
    return job.outcome  # type: ignore[no-any-return]  # TEMPORARY


plan_removal = engine_step("Preflight", removal.plan_removal)


@step("Take its URLs from the clients")
def drop_client_urls(job: Job, plan: removal.RemovalPlan) -> None:
    """Restarts the clients one at a time, so that the others go on serving."""
    edits = [p.edit for p in plan.url_edits if endpoints.drop_urls(job.run, p, plan.takes_no_writes)]
    add_edits(job.outcome, edits)
    job.note(changed_note([edit.host.name for edit in edits]))


@step("Remove {plan.name}")
def remove_for_good(job: Job, plan: removal.RemovalPlan, cluster_file: str) -> None:
    job.outcome.absorb(removal_outcome(plan, removal.remove(job.run, plan, cluster_file)))
