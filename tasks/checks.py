"""The preflight of an operation that needs only a healthy cluster."""

from etcdlift.cluster import Findings
from etcdlift.cluster.checks import check_cluster
from etcdlift.etcd.v3 import Status
from etcdlift.tasks.job import Job, step


@step("Preflight")
def check_members(job: Job, *, any_count: bool = False) -> dict[str, Status]:
    """Refuses unless every host answers and every member is healthy."""
    findings = Findings(job.cluster.spec.waive)
    statuses = check_cluster(job.cluster, findings, any_count=any_count)
    findings.require_none()
    return statuses
