from etcdlift.base import each
from etcdlift.cluster import Member
from etcdlift.etcd.limits import format_size
from etcdlift.operations.drift.words import add_edits, changed_note
from etcdlift.operations.membership import endpoints, removal
from etcdlift.operations.upkeep import defrag, defrag_member, restart, space
from etcdlift.operations.upkeep.words import defrag_outcome, removal_outcome
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.job import Job, engine_step, step

restart_member = engine_step("Restart {member.name}", restart.restart)
plan_defrag = engine_step("Preflight", defrag.plan_defrag)
plan_removal = engine_step("Preflight", removal.plan_removal)


@step("Discard the history")
def compact(job: Job) -> None:
    job.outcome.data["compacted_to"] = revision = defrag.compact(job.run)
    job.note(f"before revision {revision}")


@step("Defragment {member.name}")
def defragment(job: Job, member: Member, plan: defrag.DefragPlan) -> None:
    done = defrag_member.defragment(job.run, member, offline=member in plan.offline)
    job.note(f"from {format_size(done.before)} to {format_size(done.after)}")


@step("Raise the quota of {member.name}")
def raise_quota(job: Job, member: Member, plan: defrag.DefragPlan) -> None:
    defrag.raise_quota(job.run, member, plan)
    add_edits(job.outcome, plan.quota_edits[member])


@step("Clear the alarm, and prove a write")
def reopen(job: Job, plan: defrag.DefragPlan) -> Outcome:
    disarmed = defrag.reopen(job.run)
    result = defrag_outcome(plan, each(space.measure, plan.spaces), disarmed)
    job.outcome.absorb(result)
    job.outcome.summary = result.summary
    return job.outcome  # type: ignore[no-any-return]  # TEMPORARY


@step("Take its URLs from the clients")
def drop_client_urls(job: Job, plan: removal.RemovalPlan) -> None:
    """Restarts the clients one at a time, so that the others go on serving."""
    edits = [p.edit for p in plan.url_edits if endpoints.drop_urls(job.run, p, plan.takes_no_writes)]
    add_edits(job.outcome, edits)
    job.note(changed_note([edit.host.name for edit in edits]))


@step("Remove {plan.name}")
def remove_member(job: Job, plan: removal.RemovalPlan, cluster_file: str) -> None:
    job.outcome.absorb(removal_outcome(plan, removal.remove(job.run, plan, cluster_file)))
