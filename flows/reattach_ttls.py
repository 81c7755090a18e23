from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.repair.reattach import ReattachResult, ReattachTtlsOperation
from etcdlift.tasks.job import Job
from etcdlift.tasks.repair import reattach


@cluster_flow(ReattachTtlsOperation)
def reattach_ttls(job: Job[ReattachResult], operation: ReattachTtlsOperation) -> None:
    reattach(job, job.result)
