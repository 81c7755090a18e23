from etcdlift.flows.frame import changing
from etcdlift.flows.wrapper import cluster_flow
from etcdlift.report.outcome import Outcome
from etcdlift.spec.migration import Strategy
from etcdlift.tasks.config import converge_etcd, converge_nodes
from etcdlift.tasks.preflight import plan_upgrade
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow
def upgrade(
    cluster: str, to: str | None = None, strategy: Strategy | None = None, approved: bool = False
) -> Outcome:
    """Moves v2 data and its clients to v3, converges configs, and upgrades etcd. Run it again to resume."""
    with changing(cluster, "upgrade", to=to, strategy=strategy) as session:
        resume_interrupted(session, approved)
        plan = plan_upgrade(session)
        if plan.actions:
            session.operator.approve(plan.shown, approved)
            # PLACE stage binaries
            # PLACE backup
        # PLACE migration
        converge_etcd(session)
        converge_nodes(session)
        # PLACE hops
        return session.outcome
