from etcdlift.flows.wrapper import changing, cluster_flow
from etcdlift.operations.membership.words import scale_up_proposal
from etcdlift.report.outcome import Outcome
from etcdlift.tasks import membership
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow
def scale_up(cluster: str, approved: bool = False) -> Outcome:
    """Joins the hosts under `etcd.new_hosts`, one at a time. Run it again to resume."""
    with changing(cluster, "scale-up") as job:
        resume_interrupted(job, approved)
        plan = membership.plan_scale_up(job)
        if not plan:
            return membership.conclude(job, "Nothing to do: there is no host under `etcd.new_hosts`.")
        job.operator.approve(scale_up_proposal(plan), approved)
        if plan.installs:
            back_up(job, reuse=True)
            membership.snapshot_if_needed(job, job.cluster.members)
        for install in plan.installs:
            membership.prepare_joiner(job, install)
            membership.join_member(job, install.member)
        membership.add_client_urls(job, plan)
        listed = membership.adopt_hosts(job, cluster)
        return membership.conclude(job, f"The new hosts have joined. {listed}")
