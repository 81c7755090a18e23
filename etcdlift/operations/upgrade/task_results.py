"""The results of the public tasks that no command has."""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import AfterValidator, Field

from etcdlift.base import counted
from etcdlift.operations.migration.words import MigrationFields
from etcdlift.operations.repair.purge_operation import Purged
from etcdlift.operations.result import ClientDowntime
from etcdlift.operations.upgrade.conclusion import UpgradeResult
from etcdlift.operations.versions.hop import HopDone
from etcdlift.report.result import Result


class _KeyCount(int):
    """A number that can be a model's field `keys`. Prefect calls dict() on results, and dict() calls that."""

    def __call__(self) -> Iterable[str]:
        return MigrateResult.model_fields


class MigrateResult(MigrationFields, Result):
    keys: Annotated[int, AfterValidator(_KeyCount)] = _KeyCount(0)  # copied to v3 and verified
    downtime: ClientDowntime | None = None

    def __getitem__(self, name: str) -> object:
        return getattr(self, name)

    @classmethod
    def of(cls, upgrade: UpgradeResult) -> Self:
        keys = upgrade.migration.keys if upgrade.migration else 0
        return cls(
            summary=f"{counted(keys, 'key')} copied to v3 and verified.",
            keys=keys,
            migration=upgrade.migration,
            leases=upgrade.leases,
            downtime=upgrade.downtime,
        )


class UpgradeEtcdResult(Result):
    hops: list[HopDone] = Field(default_factory=list)
    purge: Purged | None = None
