from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.upkeep.restart import RestartOperation, RestartResult
from etcdlift.run.members import leader_last
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.job import Job, preflight
from etcdlift.tasks.resume import resume_interrupted
from etcdlift.tasks.upkeep import restart_member


@cluster_flow(RestartOperation)
def restart(job: Job[RestartResult], operation: RestartOperation) -> None:
    resume_interrupted(job)
    plan = preflight(job, operation.plan)
    job.result.add_findings(plan.findings, show=False)
    job.approve(plan.words)
    back_up(job, reuse=True)
    for member in leader_last(plan.members):
        restart_member(job, member)
    job.result.restarted = [member.name for member in plan.members]
    job.result.summary = "Every member has been restarted."
