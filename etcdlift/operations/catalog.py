"""Every operation. A journal can be read in full only once this module has been imported."""

import importlib
import pkgutil
from typing import Any

from etcdlift import operations
from etcdlift.operations.backup.commands import BackupOperation
from etcdlift.operations.certificates.commands import RenewCertsOperation
from etcdlift.operations.drift.commands import ConfigOperation
from etcdlift.operations.externalize.commands import ExternalizeOperation
from etcdlift.operations.health.commands import HealthOperation, MetricsOperation
from etcdlift.operations.membership.commands import (
    RemoveMemberOperation,
    ReplaceMemberOperation,
    ScaleUpOperation,
)
from etcdlift.operations.operation import Operation
from etcdlift.operations.rehearsal.commands import RehearseOperation
from etcdlift.operations.repair.commands import PurgeV2Operation, ReattachTtlsOperation
from etcdlift.operations.restore.commands import RestoreOperation
from etcdlift.operations.rollback.commands import RollbackOperation
from etcdlift.operations.upgrade.commands import (
    PlanOperation,
    PreflightOperation,
    StatusOperation,
    UpgradeOperation,
    VerifyOperation,
)
from etcdlift.operations.upkeep.commands import DefragOperation
from etcdlift.operations.upkeep.restart import RestartOperation
from etcdlift.operations.usage.commands import V2UsageOperation

# In the order of `--help`.
_ALL: list[type[Operation[Any]]] = [
    PreflightOperation,
    PlanOperation,
    UpgradeOperation,
    RehearseOperation,
    StatusOperation,
    VerifyOperation,
    V2UsageOperation,
    ReattachTtlsOperation,
    PurgeV2Operation,
    BackupOperation,
    RestoreOperation,
    RollbackOperation,
    ConfigOperation,
    HealthOperation,
    RestartOperation,
    DefragOperation,
    ScaleUpOperation,
    ReplaceMemberOperation,
    RemoveMemberOperation,
    RenewCertsOperation,
    ExternalizeOperation,
    MetricsOperation,
]
OPERATIONS = {operation.NAME: operation for operation in _ALL}

# A kind of change becomes known as its module is imported. An unknown one could not be resumed or undone.
for _module in pkgutil.walk_packages(operations.__path__, f"{operations.__name__}."):
    importlib.import_module(_module.name)
