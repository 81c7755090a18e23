from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.externalize.commands import ExternalizeOperation
from etcdlift.operations.membership.words import externalize_proposal
from etcdlift.tasks import membership
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.job import Job
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(ExternalizeOperation)
def externalize(job: Job, operation: ExternalizeOperation) -> None:
    resume_interrupted(job)
    if plan := membership.plan_externalize(job):
        job.approve(externalize_proposal(plan))
        membership.prepare_etcd_host(job, plan)
        back_up(job, source=plan.embedded.member, prover=plan.install.member)
        membership.move_etcd(job, plan)
    job.outcome = membership.conclude(job, "etcd runs on its own host, and no master embeds it.")
