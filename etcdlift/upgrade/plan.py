"""Looks at the cluster and says what an upgrade would do. Nothing here changes anything."""

from dataclasses import dataclass, field

from etcdlift.cluster.drift import find_drift, hold_back_replaced
from etcdlift.cluster.session import Session
from etcdlift.etcd.v3 import Status
from etcdlift.preflight.cluster import check_cluster
from etcdlift.preflight.findings import Findings
from etcdlift.report.outcome import Outcome


@dataclass
class Plan:
    findings: Findings
    statuses: dict[str, Status]
    shown: Outcome = field(default_factory=Outcome)  # the plan's parts and JSON fields
    actions: list[str] = field(default_factory=list)  # one line for each thing to do, in order
    v2_stays: bool = False  # a prefix or a fence stays on v2
    v2_stored: bool = False  # v2 holds keys, migrated or not


def make_plan(session: Session, to: str | None, strategy: str | None) -> Plan:
    findings = Findings(session.spec.waive)
    plan = Plan(findings, check_cluster(session, findings))
    if len(plan.statuses) < len(session.members):
        return plan
    # PLACE migration
    _plan_config(session, plan)
    # PLACE hops
    return plan


def _plan_config(session: Session, plan: Plan) -> None:
    drift = find_drift(session, plan.findings)
    for host, why in hold_back_replaced(drift).items():
        plan.findings.warn("config", why, host)
    plan.actions += drift.actions
    plan.shown.absorb(drift.outcome())
