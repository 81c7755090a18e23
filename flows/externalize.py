from etcdlift.flows.frame import changing
from etcdlift.flows.wrapper import cluster_flow
from etcdlift.report.outcome import Outcome
from etcdlift.tasks import membership
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow
def externalize(cluster: str, approved: bool = False) -> Outcome:
    """Moves an OpenShift master's embedded etcd to the etcd host. Run it again to resume."""
    with changing(cluster, "externalize") as session:
        resume_interrupted(session, approved)
        if move := membership.plan_move(session):
            session.operator.approve(move.shown(), approved)
            membership.prepare_etcd_host(session, move)
            back_up(session, source=move.embedded.member, prover=move.install.member)
            membership.move_etcd(session, move)
        return membership.conclude(session, "etcd runs on its own host, and no master embeds it.")
