from etcdlift.flows.wrapper import changing, cluster_flow, looking_at
from etcdlift.operations.drift.words import drift_proposal
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.checks import check_drift
from etcdlift.tasks.config import converge_etcd, converge_nodes, plan_config
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow
def config(cluster: str, apply: bool = False, approved: bool = False) -> Outcome:
    """Fails if an etcd or node config differs from a fresh host's. With `apply`, removes the difference."""
    if not apply:
        with looking_at(cluster) as job:
            return check_drift(job)
    with changing(cluster, "config") as job:
        resume_interrupted(job, approved)
        drift = plan_config(job)
        if drift.edits:
            job.operator.approve(drift_proposal(drift, len(job.cluster.members)), approved)
            back_up(job, reuse=True)
        converge_etcd(job)
        converge_nodes(job)
        job.outcome.summary = "The configs are converged." if job.run.changed else "No drift."
        return job.outcome
