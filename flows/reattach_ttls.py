from etcdlift.base import counted
from etcdlift.flows.wrapper import changing, cluster_flow
from etcdlift.operations.repair.reattach import ReattachTtls
from etcdlift.operations.repair.words import reattach_outcome
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.checks import check_members
from etcdlift.tasks.leases import count_late_keys, renew_late_leases
from etcdlift.tasks.repair import attach_leases, find_unleased


@cluster_flow
def reattach_ttls(cluster: str, approved: bool = False) -> Outcome:
    """Leases the keys that should expire on a cluster that another tool migrated. Clients keep running."""
    with changing(cluster, "reattach-ttls") as job:
        check_members(job, any_count=True)
        repair = find_unleased(job)
        if repair.counts.due or job.run.unfinished(ReattachTtls):
            job.operator.approve(reattach_outcome(repair, done=False), approved)
            back_up(job, reuse=True)
            attach_leases(job, repair)
        elif keys := count_late_keys(job):
            question = f"Give {counted(keys, 'key')} the deadlines back that an election has moved."
            job.operator.approve(Outcome(question), approved)
            renew_late_leases(job)
            job.outcome.absorb(reattach_outcome(repair, done=True))
            job.outcome.summary = "No key lacks a lease. The late leases were renewed."
            return job.outcome
        result = reattach_outcome(repair, done=True)
        job.outcome.absorb(result)
        job.outcome.summary = result.summary
        return job.outcome
