"""The commands for what is left to do after a migration."""

from dataclasses import dataclass
from typing import Annotated, Any

from etcdlift.operations.operation import Approved, Operation, Option
from etcdlift.operations.result import RunResult


@dataclass(frozen=True)
class ReattachTtlsOperation(Operation[RunResult]):
    """Leases the keys that should expire on a cluster that another tool migrated. Clients keep running."""

    NAME = "reattach-ttls"

    approved: Approved = False


@dataclass(frozen=True)
class PurgeV2Operation(Operation[RunResult]):
    """Deletes migrated data from v2 and fences it, after a verification and a fresh backup."""

    NAME = "purge-v2"

    fence: Annotated[
        bool, Option("Leave fences in v2 even though its users are removed. Otherwise they are left anyway.")
    ] = False
    users: Annotated[bool, Option("Also remove v2's users and roles, which etcd 3.6 refuses.")] = False
    approved: Approved = False
    wave: Annotated[
        int | None,
        Option("Purge only the wave with this number, as `status` shows it. By default all are purged.", "N"),
    ] = None

    @property
    def target(self) -> dict[str, Any]:
        return {"fence": self.fence or None, "users": self.users or None, "wave": self.wave}
