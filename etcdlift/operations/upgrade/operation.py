"""The command `upgrade`, and the two that look ahead to it: `preflight` and `plan`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AwareDatetime

from etcdlift.cluster import Cluster
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.operation import Approved, ChangingOperation, Operation, Option, R
from etcdlift.operations.result import CheckedResult
from etcdlift.operations.upgrade.conclusion import UpgradeResult
from etcdlift.operations.upgrade.plan import Plan, check_unattended, make_plan
from etcdlift.operations.upgrade.plan_result import PlanResult
from etcdlift.operations.upgrade.reviewed import Reviewed, Target
from etcdlift.run.hook_commands import hook_parts, hooks_in_words
from etcdlift.spec.migration import Strategy

To = Annotated[
    str | None,
    Option(
        "The etcd to end on: a minor such as 3.4, or an exact release. By default the present one stays.", "V"
    ),
]
ChosenStrategy = Annotated[Strategy | None, Option("How v2 data moves to v3. The default is online.")]
PurgesV2 = Annotated[
    bool,
    Option("Also delete the migrated data from v2, as etcd 3.6 demands. A plain rollback cannot undo that."),
]
ReviewedPlan = Annotated[
    str | None,
    Option(
        "A file from `plan --out`. Any other plan is refused. It also gives the target.", "FILE", is_path=True
    ),
]


@dataclass(frozen=True)
class _LookAhead(Operation[R]):
    """Plans an upgrade with these parameters, and goes no further."""

    ALWAYS_LOOKS = True
    LOOK_TITLE = "Preflight"

    to: To = None
    strategy: ChosenStrategy = None
    purge_v2: PurgesV2 = False

    def _plan(self, cluster: Cluster, saved: Target | None = None) -> Plan:
        saved = saved or Target()
        strategy = self.strategy or saved.strategy
        return make_plan(cluster, self.to or saved.to, strategy, self.purge_v2 or saved.purge_v2)


@dataclass(frozen=True)
class PreflightOperation(_LookAhead[CheckedResult]):
    """Runs every check of an upgrade, and fails if one does. It changes nothing."""

    NAME = "preflight"

    plan: ReviewedPlan = None

    def look(self, cluster: Cluster) -> CheckedResult:
        reviewed = None if self.plan is None else Reviewed.read(self.plan)
        plan = self._plan(cluster, reviewed.target if reviewed else None)
        findings = plan.findings
        if reviewed and not findings.errors:
            reviewed.check(cluster, plan, findings)
        if cluster.observer.is_scheduled and cluster.spec.schedules.upgrade:
            check_unattended(cluster, plan)
        result = CheckedResult(summary=findings.summary)
        result.add_findings(findings)
        return result


@dataclass(frozen=True)
class PlanOperation(_LookAhead[PlanResult]):
    """Shows what an upgrade would do. It changes nothing."""

    NAME = "plan"

    out: Annotated[
        str | None,
        Option("Also save the plan, for `upgrade --plan`. It holds no secret.", "FILE", is_path=True),
    ] = None

    def look(self, cluster: Cluster) -> PlanResult:
        plan = self._plan(cluster)
        result = PlanResult()
        result.add_plan(plan)
        if result.ok and result.actions and cluster.spec.hooks.listed:
            result.hooks = hooks_in_words(cluster.spec)
            result.parts += hook_parts(cluster.spec)
        if self.out is not None and not result.ok:
            result.summary += " No plan was saved."
        elif self.out is not None:
            target = Target(to=self.to, strategy=self.strategy, purge_v2=self.purge_v2)
            reviewed = Reviewed.of(cluster, plan, target)
            reviewed.write(Path(self.out).expanduser())
            result.saved = self.out
            result.plan_id = reviewed.id
            result.summary += f" It is saved in {self.out}, with the id {reviewed.id}."
        return result


@dataclass(frozen=True)
class UpgradeOperation(ChangingOperation[UpgradeResult]):
    """Moves v2 data and its clients to v3, converges configs, and upgrades etcd. Run it again to resume."""

    NAME = "upgrade"
    POLICY = Policy(migrates=True, relies_on_backup=True, checks_store_later=True, destroys_no_write=True)

    to: To = None
    strategy: ChosenStrategy = None
    not_after: Annotated[
        AwareDatetime | None,
        Option(
            "The end of the maintenance window. No downtime and no restart begins after it.",
            in_terminal=False,
        ),
    ] = None
    approved: Approved = False
    purge_v2: PurgesV2 = False
    plan: ReviewedPlan = None

    def check(self) -> None:
        if self.plan is not None:
            Reviewed.read(self.plan)

    @property
    def target(self) -> dict[str, Any]:
        return {"to": self.to, "strategy": self.strategy, "purge_v2": self.purge_v2 or None}
