from etcdlift.flows.frame import changing
from etcdlift.flows.wrapper import cluster_flow
from etcdlift.report.outcome import Outcome
from etcdlift.tasks import membership
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow
def scale_up(cluster: str, approved: bool = False) -> Outcome:
    """Joins the hosts under `etcd.new_hosts`, one at a time. Run it again to resume."""
    with changing(cluster, "scale-up") as session:
        resume_interrupted(session, approved)
        growth = membership.plan_growth(session)
        if not growth:
            return membership.conclude(session, "Nothing to do: there is no host under `etcd.new_hosts`.")
        session.operator.approve(growth.shown, approved)
        if growth.installs:
            back_up(session, reuse=True)
            membership.complete_history(session, session.members)
        for plan in growth.installs:
            membership.prepare_joiner(session, plan)
            membership.join_member(session, plan.member)
        membership.add_client_urls(session, growth)
        listed = membership.adopt_hosts(session, cluster)
        return membership.conclude(session, f"The new hosts have joined. {listed}")
