from etcdlift.base import counted
from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.repair.commands import ReattachTtlsOperation
from etcdlift.operations.repair.reattach import ReattachTtls
from etcdlift.operations.repair.words import reattach_outcome
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.checks import check_members
from etcdlift.tasks.job import Job
from etcdlift.tasks.leases import count_late_keys, renew_late_leases
from etcdlift.tasks.repair import attach_leases, find_unleased


@cluster_flow(ReattachTtlsOperation)
def reattach_ttls(job: Job, operation: ReattachTtlsOperation) -> None:
    check_members(job, any_count=True)
    repair = find_unleased(job)
    if repair.counts.due or job.run.unfinished(ReattachTtls):
        job.approve(reattach_outcome(repair, done=False))
        back_up(job, reuse=True)
        attach_leases(job, repair)
    elif keys := count_late_keys(job):
        question = f"Give {counted(keys, 'key')} the deadlines back that an election has moved."
        job.approve(Outcome(question))
        renew_late_leases(job)
        job.outcome.absorb(reattach_outcome(repair, done=True))
        job.outcome.summary = "No key lacks a lease. The late leases were renewed."
        return
    result = reattach_outcome(repair, done=True)
    job.outcome.absorb(result)
    job.outcome.summary = result.summary
