from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.drift.commands import ConfigOperation
from etcdlift.operations.drift.words import drift_proposal
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.config import converge_etcd, converge_nodes, plan_config
from etcdlift.tasks.job import Job
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(ConfigOperation)
def config(job: Job, operation: ConfigOperation) -> None:
    resume_interrupted(job)
    drift = plan_config(job)
    if drift.edits:
        job.approve(drift_proposal(drift, len(job.cluster.members)))
        back_up(job, reuse=True)
    converge_etcd(job)
    converge_nodes(job)
    job.outcome.summary = "The configs are converged." if job.run.changed else "No drift."
