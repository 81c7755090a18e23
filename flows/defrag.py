from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.upkeep.commands import DefragOperation
from etcdlift.operations.upkeep.restart import leader_last
from etcdlift.operations.upkeep.words import defrag_proposal
from etcdlift.tasks import upkeep
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.job import Job
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(DefragOperation)
def defrag(job: Job, operation: DefragOperation) -> None:
    resume_interrupted(job)
    plan = upkeep.plan_defrag(job, operation.above)
    if plan.members or plan.quota_edits:
        job.approve(defrag_proposal(plan))
        back_up(job, reuse=True)
    if plan.compact:
        upkeep.compact(job)
    for member in leader_last(plan.members):
        upkeep.defragment(job, member, plan)
    for member in leader_last(list(plan.quota_edits)):
        upkeep.raise_quota(job, member, plan)
    job.outcome = upkeep.reopen(job, plan)
