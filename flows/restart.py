from etcdlift.flows.wrapper import changing, cluster_flow
from etcdlift.operations.upkeep.restart import leader_last
from etcdlift.operations.upkeep.words import restart_proposal
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.resume import resume_interrupted
from etcdlift.tasks.upkeep import plan_restart, restart_member


@cluster_flow
def restart(cluster: str, approved: bool = False) -> Outcome:
    """Restarts the members one at a time, the leader last. Run it again to resume."""
    with changing(cluster, "restart") as job:
        resume_interrupted(job, approved)
        plan = plan_restart(job)
        job.outcome.data |= plan.findings.to_json()
        job.operator.approve(restart_proposal(plan), approved)
        back_up(job, reuse=True)
        for member in leader_last(plan.members):
            restart_member(job, member)
        job.outcome.data["restarted"] = [member.name for member in plan.members]
        job.outcome.summary = "Every member has been restarted."
        return job.outcome
