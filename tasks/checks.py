"""The steps that check: preflight, the last look at a changed cluster, and the read-only commands."""

from contextlib import suppress

from etcdlift.cluster import Findings
from etcdlift.cluster.checks import check_cluster
from etcdlift.cluster.drift import inspect_configs
from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.cluster.findings import PassingFault
from etcdlift.cluster.listed import require_listed
from etcdlift.etcd.v3 import Status
from etcdlift.operations.drift.words import drift_outcome
from etcdlift.operations.upgrade.plan import Plan, make_plan
from etcdlift.operations.upgrade.status import status
from etcdlift.operations.upgrade.status_words import audit_outcome, status_outcome
from etcdlift.operations.verification.audit import audit
from etcdlift.report.outcome import Outcome
from etcdlift.spec.migration import Strategy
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


@step("Look for config drift")
def check_drift(job: Job) -> Outcome:
    require_listed(job.cluster)
    return drift_outcome(*inspect_configs(job.cluster))


def check_upgrade(job: Job, to: str | None, strategy: Strategy | None, purge_v2: bool) -> Plan:
    """Returns the plan with its findings. A fault that may pass is a finding only after the last try."""
    plans: list[Plan] = []
    with suppress(PassingFault):
        _try_plan(job, plans, to, strategy, purge_v2)
    return plans[-1]


@step("Preflight")
def _try_plan(job: Job, plans: list[Plan], to: str | None, strategy: Strategy | None, purge_v2: bool) -> None:
    plans.append(make_plan(job.cluster, to, strategy, purge_v2))
    if plans[-1].findings.may_pass:
        plans[-1].findings.require_none()


@step("Read the status")
def read_status(job: Job) -> Outcome:
    return status_outcome(status(job.cluster))


@step("Verify")
def check_data(job: Job) -> Outcome:
    return audit_outcome(audit(job.cluster))
