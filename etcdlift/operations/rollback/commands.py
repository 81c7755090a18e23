"""The `rollback` command."""

from dataclasses import dataclass
from typing import Annotated

from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.operation import Approved, Operation, Option
from etcdlift.operations.result import RunResult


@dataclass(frozen=True)
class RollbackOperation(Operation[RunResult]):
    """Undoes the open or last run, from wherever it stands. Run it again to resume."""

    NAME = "rollback"
    POLICY = Policy(starts_beside_open_run=True, undoes_runs=True, tolerates_joined_hosts=True)

    discard_writes: Annotated[
        bool, Option("Go on although the writes that clients have made since will be lost.")
    ] = False
    approved: Approved = False
    keep_writes: Annotated[
        bool, Option("Carry the writes that clients have made since back, to v2 or to the older etcd.")
    ] = False
    wave: Annotated[
        int | None,
        Option(
            "When writes are kept: take only this wave back to v2, and leave etcd's release and configs.", "N"
        ),
    ] = None
