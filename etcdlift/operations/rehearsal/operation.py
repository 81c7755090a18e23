"""The `rehearse` command."""

from dataclasses import dataclass
from typing import Annotated

from etcdlift.operations.operation import Operation, Option
from etcdlift.operations.rehearsal.result import RehearseResult
from etcdlift.operations.upgrade.operation import ChosenStrategy, PurgesV2, To
from etcdlift.operations.versions import planner


@dataclass(frozen=True)
class RehearseOperation(Operation[RehearseResult]):
    """Runs the upgrade, its verification and its rollback on a private copy, made from a backup."""

    NAME = "rehearse"

    to: To = None
    strategy: ChosenStrategy = None
    purge_v2: PurgesV2 = False
    backup: Annotated[
        str | None,
        Option("Copy this backup and take no new one: an id, `latest`, or a backup's folder or URL.", "ID"),
    ] = None
    keep_writes: Annotated[
        bool, Option("Go back by `rollback --keep-writes`, and not by the rollback that discards writes.")
    ] = False

    def check(self) -> None:
        if self.to is not None:
            planner.Target.parse(self.to)
