"""What the flows and the public tasks return, and the records inside those results.

Each result is a pydantic model whose fields are those of `--json`. It holds plain data, and can be pickled.
"""

from etcdlift.cluster.access import Grant
from etcdlift.cluster.check_details import Answer as ReadinessAnswer
from etcdlift.cluster.check_details import AuthFacts, UnownedPrefix
from etcdlift.cluster.findings import Finding
from etcdlift.cluster.state.starts import Start as RunStart
from etcdlift.cluster.v2_traffic import Caller as V2Connection
from etcdlift.operations.backup.increments.chain import IncrementEntry
from etcdlift.operations.backup.manifest import BackupEntry
from etcdlift.operations.backup.operation import BackupResult
from etcdlift.operations.certificates.renew import RenewalResult, RenewedFile, ServedCertificate
from etcdlift.operations.drift.converge import ConfigResult
from etcdlift.operations.drift.find import ProgramVersion
from etcdlift.operations.fleet.rollout import RolledOut, RolloutResult
from etcdlift.operations.fleet.row import ClusterRow
from etcdlift.operations.fleet.survey import SurveyResult
from etcdlift.operations.health.metrics import MetricsResult
from etcdlift.operations.health.operation import HealthResult, MemberHealth, TargetHealth
from etcdlift.operations.keyspace.own_leases import RenewedLeases
from etcdlift.operations.membership.members import MemberEntry, MembersResult
from etcdlift.operations.migration.revisions import Raising as RevisionRaising
from etcdlift.operations.migration.words import Estimate, KeyCounts, RuleLeases, WaveClients
from etcdlift.operations.prefix.change import RestoredKeys
from etcdlift.operations.prefix.comparison import Group as PrefixDifference
from etcdlift.operations.prefix.show import Shown as BackupContents
from etcdlift.operations.prefix.show import ShownKey as BackupKey
from etcdlift.operations.prefix.show import ShownPrefix as BackupPrefix
from etcdlift.operations.recover.operation import RecoverResult
from etcdlift.operations.rehearsal.result import Fault as RehearsalFault
from etcdlift.operations.rehearsal.result import RehearsalReport, RehearseResult, ReleaseUsed
from etcdlift.operations.repair.purge_operation import Purged, PurgeResult, PurgeUndo
from etcdlift.operations.repair.reattach import ReattachResult
from etcdlift.operations.repair.reattach import RuleLeases as ReattachedLeases
from etcdlift.operations.restore.discards import Discards as DiscardedWrites
from etcdlift.operations.restore.restore import RestoreResult
from etcdlift.operations.result import CheckedResult, ClientDowntime, ConfigChange, DryRun, RunResult
from etcdlift.operations.rollback.operation import CopiedBack, Downgraded, RollbackResult
from etcdlift.operations.upgrade.binaries import BinariesResult, ReleaseOnTheWay
from etcdlift.operations.upgrade.conclusion import UpgradeResult
from etcdlift.operations.upgrade.plan_result import PlannedHop, PlanResult, PointOfNoReturn, StoppedService
from etcdlift.operations.upgrade.status import (
    MemberStatus,
    PrefixStatus,
    RunStatus,
    StatusResult,
    SurvivorStatus,
)
from etcdlift.operations.upgrade.task_results import MigrateResult, UpgradeEtcdResult
from etcdlift.operations.upkeep.defrag_operation import Database as MemberDatabase
from etcdlift.operations.upkeep.defrag_operation import DefragResult
from etcdlift.operations.upkeep.restart import RestartResult
from etcdlift.operations.usage.census import PrefixUse
from etcdlift.operations.usage.survey import MemberUse
from etcdlift.operations.usage.survey import Totals as UsageTotals
from etcdlift.operations.usage.survey import Usage as V2UsageResult
from etcdlift.operations.verification.audit import VerifyResult
from etcdlift.operations.versions.hop import HopDone
from etcdlift.report.outcome import Diff, Lines, Table
from etcdlift.report.result import Heading, Result
from etcdlift.spec.health import Condition as HealthCondition
from etcdlift.spec.health import HealthPolicy

PreflightResult = CheckedResult

__all__ = [
    "AuthFacts",
    "BackupContents",
    "BackupEntry",
    "BackupKey",
    "BackupPrefix",
    "BackupResult",
    "BinariesResult",
    "CheckedResult",
    "ClientDowntime",
    "ClusterRow",
    "ConfigChange",
    "ConfigResult",
    "CopiedBack",
    "DefragResult",
    "Diff",
    "DiscardedWrites",
    "Downgraded",
    "DryRun",
    "Estimate",
    "Finding",
    "Grant",
    "Heading",
    "HealthCondition",
    "HealthPolicy",
    "HealthResult",
    "HopDone",
    "IncrementEntry",
    "KeyCounts",
    "Lines",
    "MemberDatabase",
    "MemberEntry",
    "MemberHealth",
    "MemberStatus",
    "MemberUse",
    "MembersResult",
    "MetricsResult",
    "MigrateResult",
    "PlanResult",
    "PlannedHop",
    "PointOfNoReturn",
    "PrefixDifference",
    "PrefixStatus",
    "PrefixUse",
    "PreflightResult",
    "ProgramVersion",
    "PurgeResult",
    "PurgeUndo",
    "Purged",
    "ReadinessAnswer",
    "ReattachResult",
    "ReattachedLeases",
    "RecoverResult",
    "RehearsalFault",
    "RehearsalReport",
    "RehearseResult",
    "ReleaseOnTheWay",
    "ReleaseUsed",
    "RenewalResult",
    "RenewedFile",
    "RenewedLeases",
    "RestartResult",
    "RestoreResult",
    "RestoredKeys",
    "Result",
    "RevisionRaising",
    "RollbackResult",
    "RolledOut",
    "RolloutResult",
    "RuleLeases",
    "RunResult",
    "RunStart",
    "RunStatus",
    "ServedCertificate",
    "StatusResult",
    "StoppedService",
    "SurveyResult",
    "SurvivorStatus",
    "Table",
    "TargetHealth",
    "UnownedPrefix",
    "UpgradeEtcdResult",
    "UpgradeResult",
    "UsageTotals",
    "V2Connection",
    "V2UsageResult",
    "VerifyResult",
    "WaveClients",
]
