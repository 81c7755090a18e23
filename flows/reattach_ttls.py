from etcdlift.base import counted
from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.repair.reattach import (
    ReattachResult,
    ReattachTtls,
    ReattachTtlsOperation,
    plan_words,
)
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.checks import check_members
from etcdlift.tasks.job import Job
from etcdlift.tasks.leases import count_late_keys, renew_late_leases
from etcdlift.tasks.repair import attach_leases, find_unleased


@cluster_flow(ReattachTtlsOperation)
def reattach_ttls(job: Job[ReattachResult], operation: ReattachTtlsOperation) -> None:
    check_members(job, any_count=True)
    repair = find_unleased(job, operation)
    summary = "Nothing to do: no key lacks a lease."
    if repair.counts.due or job.run.unfinished(ReattachTtls):
        job.approve(plan_words(repair))
        back_up(job, reuse=True)
        attach_leases(job, repair)
        if repair.counts.due:
            summary = f"Leased {counted(repair.leased, 'key')}."
    elif keys := count_late_keys(job):
        job.approve(Outcome(f"Give {counted(keys, 'key')} the deadlines back that an election has moved."))
        renew_late_leases(job)
        summary = "No key lacks a lease. The late leases were renewed."
    job.result.add_repair(repair)
    job.result.summary = summary
