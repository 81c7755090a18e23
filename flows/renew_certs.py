from etcdlift.flows.wrapper import changing, cluster_flow
from etcdlift.operations.certificates.install import finish
from etcdlift.operations.certificates.plan import require_valid_request
from etcdlift.operations.certificates.words import renewal_proposal, renewal_summary
from etcdlift.report.outcome import Outcome
from etcdlift.tasks import certificates
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow
def renew_certs(
    cluster: str,
    days: int | None = None,
    if_due: bool = False,
    folder: str | None = None,
    approved: bool = False,
) -> Outcome:
    """Renews the members' certificates and our own, and proves what is served. Run it again to resume."""
    require_valid_request(days, if_due, folder)
    with changing(cluster, "renew-certs", days=days, if_due=if_due or None, folder=folder or None) as job:
        resume_interrupted(job, approved)
        plan = certificates.plan(job)
        if plan.members:
            job.operator.approve(renewal_proposal(plan, len(job.cluster.members)), approved)
            if plan.has_quorum:
                back_up(job, reuse=True)
        for batch in plan.batches:
            for member in batch:
                certificates.replace_files(job, member, plan)
            for member in plan.starts:
                certificates.start_stopped(job, member)
            for member in batch:
                certificates.put_to_use(job, member)
            for member in batch:
                certificates.prove(job, member)
        finish(job.run, plan.unreached, plan.ending_cas)
        job.outcome.summary = renewal_summary(job.outcome)
        return job.outcome
