"""The `restore` command."""

from dataclasses import dataclass
from typing import Annotated

from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.operation import Approved, Operation, Option
from etcdlift.operations.result import RunResult


@dataclass(frozen=True)
class RestoreOperation(Operation[RunResult]):
    """Rebuilds every member from a backup, also when quorum or all data is gone. Run it again to resume."""

    NAME = "restore"
    POLICY = Policy(starts_beside_open_run=True, restores_backup=True, tolerates_odd_member=True)

    backup: Annotated[
        str, Option("The id of a backup, `latest`, or a backup's folder or URL.", "BACKUP", positional=True)
    ] = "latest"
    approved: Approved = False
