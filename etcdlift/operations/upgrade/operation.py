"""The command `upgrade`, and the two that look ahead to it: `preflight` and `plan`."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AwareDatetime

from etcdlift.cluster import Cluster
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.operation import Approved, Operation, Option, R
from etcdlift.operations.result import CheckedResult
from etcdlift.operations.upgrade.conclusion import UpgradeResult
from etcdlift.operations.upgrade.plan import Plan, make_plan
from etcdlift.operations.upgrade.plan_result import PlanResult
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
    bool, Option("Also delete the migrated data from v2, as etcd 3.6 demands. No rollback undoes that.")
]


@dataclass(frozen=True)
class _LookAhead(Operation[R]):
    """Plans an upgrade with these parameters, and goes no further."""

    ALWAYS_LOOKS = True
    LOOK_TITLE = "Preflight"

    to: To = None
    strategy: ChosenStrategy = None
    purge_v2: PurgesV2 = False

    def _plan(self, cluster: Cluster) -> Plan:
        return make_plan(cluster, self.to, self.strategy, self.purge_v2)


@dataclass(frozen=True)
class PreflightOperation(_LookAhead[CheckedResult]):
    """Runs every check of an upgrade, and fails if one does. It changes nothing."""

    NAME = "preflight"

    def look(self, cluster: Cluster) -> CheckedResult:
        findings = self._plan(cluster).findings
        result = CheckedResult(summary=findings.summary)
        result.add_findings(findings)
        return result


@dataclass(frozen=True)
class PlanOperation(_LookAhead[PlanResult]):
    """Shows what an upgrade would do. It changes nothing."""

    NAME = "plan"

    def look(self, cluster: Cluster) -> PlanResult:
        result = PlanResult()
        result.add_plan(self._plan(cluster))
        if result.ok and result.actions and cluster.spec.hooks.listed:
            result.hooks = hooks_in_words(cluster.spec)
            result.parts += hook_parts(cluster.spec)
        return result


@dataclass(frozen=True)
class UpgradeOperation(Operation[UpgradeResult]):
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

    @property
    def target(self) -> dict[str, Any]:
        return {"to": self.to, "strategy": self.strategy, "purge_v2": self.purge_v2 or None}
