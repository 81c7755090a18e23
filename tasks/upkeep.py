from etcdlift.base import each
from etcdlift.cluster import Member
from etcdlift.etcd.limits import format_size
from etcdlift.operations.upkeep import defrag, defrag_member, restart
from etcdlift.operations.upkeep.defrag_operation import DefragResult
from etcdlift.tasks.job import Job, engine_step, step

restart_member = engine_step("Restart {member.name}", restart.restart)
raise_quota = engine_step("Raise the quota of {member.name}", defrag.raise_quota)


@step("Discard the history")
def compact(job: Job) -> int:
    revision = defrag.compact(job.run)
    job.note(f"before revision {revision}")
    return revision


@step("Defragment {member.name}")
def defragment(job: Job, member: Member, plan: defrag.DefragPlan) -> None:
    done = defrag_member.defragment(job.run, member, offline=member in plan.offline)
    job.note(f"from {format_size(done.before)} to {format_size(done.after)}")


@step("Clear the alarm, and prove a write")
def reopen(job: Job[DefragResult], plan: defrag.DefragPlan) -> None:
    disarmed = defrag.reopen(job.run)
    job.result.conclude(plan, each(defrag_member.measure, plan.spaces), disarmed)
