"""The preflight steps."""

from etcdlift.cluster import Findings
from etcdlift.cluster.checks import check_cluster
from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.etcd.v3 import Status
from etcdlift.operations.upgrade.plan import Plan, make_plan
from etcdlift.tasks.job import Job, step


@step("Preflight")
def check_members(job: Job, *, any_count: bool = False) -> dict[str, Status]:
    """Refuses unless every host answers and every member is healthy."""
    findings = Findings(job.cluster.spec.waive)
    statuses = check_cluster(job.cluster, findings, any_count=any_count)
    findings.require_none()
    return statuses


@step("Preflight")
def plan_upgrade(job: Job) -> Plan:
    """Runs every check, and refuses with all findings at once."""
    target = job.run.record.target
    plan = make_plan(job.cluster, target.get("to"), target.get("strategy"), bool(target.get("purge_v2")))
    plan.findings.require_none()
    job.note(f"{len(plan.findings.checked)} checks passed")
    job.outcome.absorb(findings_outcome(plan.findings))
    return plan
