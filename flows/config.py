from prefect import flow

from etcdlift.flows.frame import changing
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.config import converge_etcd, converge_nodes, plan_config
from etcdlift.tasks.resume import resume_interrupted


@flow(persist_result=False)
def config(cluster: str, approved: bool = False) -> Outcome:
    """Makes each etcd and node config equal to a fresh host's. Run it again to resume."""
    with changing(cluster, "config") as session:
        resume_interrupted(session, approved)
        drift = plan_config(session)
        if drift.actions:
            session.operator.approve(drift.proposal(), approved)
        converge_etcd(session)
        converge_nodes(session)
        session.outcome.summary = "The configs are converged." if session.changed else "No drift."
        return session.outcome
