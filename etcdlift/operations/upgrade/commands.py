"""The commands that upgrade a cluster, and those that show how far that has come."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AwareDatetime

from etcdlift.cluster import Cluster
from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.operation import Approved, Operation, Option
from etcdlift.operations.result import CheckedResult, RunResult
from etcdlift.operations.upgrade.plan import make_plan
from etcdlift.operations.upgrade.status import status
from etcdlift.operations.upgrade.status_words import audit_outcome, status_outcome
from etcdlift.operations.upgrade.words import plan_outcome
from etcdlift.operations.verification.audit import audit
from etcdlift.report.result import Result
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
class PreflightOperation(Operation[CheckedResult]):
    """Runs every check of an upgrade, and fails if one does. It changes nothing."""

    NAME = "preflight"
    ALWAYS_LOOKS = True
    LOOK_TITLE = "Preflight"

    to: To = None
    strategy: ChosenStrategy = None
    purge_v2: PurgesV2 = False

    def look(self, cluster: Cluster) -> CheckedResult:
        plan = make_plan(cluster, self.to, self.strategy, self.purge_v2)
        result = CheckedResult.of(findings_outcome(plan.findings))
        result.may_pass = plan.findings.may_pass
        return result


@dataclass(frozen=True)
class PlanOperation(Operation[CheckedResult]):
    """Shows what an upgrade would do. It changes nothing."""

    NAME = "plan"
    ALWAYS_LOOKS = True
    LOOK_TITLE = "Preflight"

    to: To = None
    strategy: ChosenStrategy = None
    purge_v2: PurgesV2 = False

    def look(self, cluster: Cluster) -> CheckedResult:
        plan = make_plan(cluster, self.to, self.strategy, self.purge_v2)
        result = CheckedResult.of(plan_outcome(plan))
        result.may_pass = plan.findings.may_pass
        return result


@dataclass(frozen=True)
class UpgradeOperation(Operation[RunResult]):
    """Moves v2 data and its clients to v3, converges configs, and upgrades etcd. Run it again to resume."""

    NAME = "upgrade"
    POLICY = Policy(migrates=True)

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


@dataclass(frozen=True)
class StatusOperation(Operation[Result]):
    """Shows the members, the lock and the last runs."""

    NAME = "status"
    ALWAYS_LOOKS = True
    LOOK_TITLE = "Read the status"

    def look(self, cluster: Cluster) -> Result:
        return Result.of(status_outcome(status(cluster)))


@dataclass(frozen=True)
class VerifyOperation(Operation[Result]):
    """Compares v3 with v2 and the members with each other, and fails on a mismatch."""

    NAME = "verify"
    ALWAYS_LOOKS = True
    LOOK_TITLE = "Verify"

    def look(self, cluster: Cluster) -> Result:
        return Result.of(audit_outcome(audit(cluster)))
