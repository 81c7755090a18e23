from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.drift.converge import ConfigOperation, ConfigResult
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.config import converge_etcd, converge_nodes
from etcdlift.tasks.job import Job, preflight
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(ConfigOperation)
def config(job: Job[ConfigResult], operation: ConfigOperation) -> None:
    resume_interrupted(job)
    plan = preflight(job, operation.plan)
    job.result.add_findings(plan.findings)
    if plan.drift.edits:
        job.approve(plan.words)
        back_up(job, reuse=True)
    converge_etcd(job, plan.drift)
    converge_nodes(job, plan.drift)
    job.result.summary = "The configs are converged." if job.run.changed else "No drift."
