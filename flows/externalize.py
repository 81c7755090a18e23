from etcdlift.flows.wrapper import changing, cluster_flow
from etcdlift.operations.membership.words import externalize_proposal
from etcdlift.report.outcome import Outcome
from etcdlift.tasks import membership
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow
def externalize(cluster: str, approved: bool = False) -> Outcome:
    """Moves an OpenShift master's embedded etcd to the etcd host. Run it again to resume."""
    with changing(cluster, "externalize") as job:
        resume_interrupted(job, approved)
        if plan := membership.plan_externalize(job):
            job.operator.approve(externalize_proposal(plan), approved)
            membership.prepare_etcd_host(job, plan)
            back_up(job, source=plan.embedded.member, prover=plan.install.member)
            membership.move_etcd(job, plan)
        return membership.conclude(job, "etcd runs on its own host, and no master embeds it.")
