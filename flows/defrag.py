from etcdlift.flows.wrapper import changing, cluster_flow
from etcdlift.operations.upkeep.defrag import read_request
from etcdlift.operations.upkeep.restart import leader_last
from etcdlift.operations.upkeep.words import defrag_proposal
from etcdlift.report.outcome import Outcome
from etcdlift.tasks import upkeep
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow
def defrag(
    cluster: str,
    compact: bool = False,
    quota: str | None = None,
    above: int | None = None,
    approved: bool = False,
) -> Outcome:
    """Defragments one member at a time, clears NOSPACE and proves a write. Run it again to resume."""
    size = read_request(compact, quota, above)
    with changing(cluster, "defrag", compact=compact or None, quota=size) as job:
        resume_interrupted(job, approved)
        plan = upkeep.plan_defrag(job, above)
        if plan.members or plan.quota_edits:
            job.operator.approve(defrag_proposal(plan), approved)
            back_up(job, reuse=True)
        if plan.compact:
            upkeep.compact(job)
        for member in leader_last(plan.members):
            upkeep.defragment(job, member, plan)
        for member in leader_last(list(plan.quota_edits)):
            upkeep.raise_quota(job, member, plan)
        return upkeep.reopen(job, plan)
