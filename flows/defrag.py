from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.upkeep.defrag_operation import DefragOperation, DefragResult
from etcdlift.run.members import leader_last
from etcdlift.tasks import upkeep
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.job import Job, preflight
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(DefragOperation)
def defrag(job: Job[DefragResult], operation: DefragOperation) -> None:
    resume_interrupted(job)
    plan = preflight(job, operation.plan)
    if plan.members or plan.quota_edits:
        job.approve(plan.words)
        back_up(job, reuse=True)
    if plan.compact:
        job.result.compacted_to = upkeep.compact(job)
    for member in leader_last(plan.members):
        upkeep.defragment(job, member, plan)
    for member in leader_last(plan.quota_edits):
        upkeep.raise_quota(job, member, plan)
        job.result.add_edits(plan.quota_edits[member])
    upkeep.reopen(job, plan)
