from etcdlift.flows.frame import changing, looking_at
from etcdlift.flows.wrapper import cluster_flow
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.config import converge_etcd, converge_nodes, plan_config
from etcdlift.tasks.looking import check_drift
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow
def config(cluster: str, apply: bool = False, approved: bool = False) -> Outcome:
    """Fails if an etcd or node config differs from a fresh host's. With `apply`, removes the difference."""
    if not apply:
        with looking_at(cluster) as session:
            return check_drift(session)
    with changing(cluster, "config") as session:
        resume_interrupted(session, approved)
        drift = plan_config(session)
        if drift.actions:
            session.operator.approve(drift.proposal(), approved)
            back_up(session, reuse=True)
        converge_etcd(session)
        converge_nodes(session)
        session.outcome.summary = "The configs are converged." if session.changed else "No drift."
        return session.outcome
