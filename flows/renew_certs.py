from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.certificates.install import finish
from etcdlift.operations.certificates.renew import RenewalResult, RenewCertsOperation
from etcdlift.tasks import certificates
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.job import Job, preflight
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(RenewCertsOperation)
def renew_certs(job: Job[RenewalResult], operation: RenewCertsOperation) -> None:
    resume_interrupted(job)
    plan = preflight(job, operation.plan)
    job.result.add_findings(plan.findings)
    if plan.members:
        job.approve(plan.words(len(job.cluster.members)))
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
    job.result.summary = job.result.sum_up()
