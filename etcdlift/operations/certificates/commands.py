"""The `renew-certs` command."""

from dataclasses import dataclass
from typing import Annotated, Any

from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.certificates.plan import require_valid_request
from etcdlift.operations.operation import Approved, Operation, Option
from etcdlift.operations.result import RunResult


@dataclass(frozen=True)
class RenewCertsOperation(Operation[RunResult]):
    """Renews the members' certificates and our own, and proves what is served. Run it again to resume."""

    NAME = "renew-certs"
    POLICY = Policy(
        starts_beside_open_run=True,
        is_routine=True,
        only_restarts=True,
        tolerates_odd_member=True,
        tolerates_closed_api=True,
    )

    days: Annotated[
        int | None, Option("How long the new certificates last. The default is five years.", "N")
    ] = None
    if_due: Annotated[
        bool, Option("Renew only certificates that expire within 30 days, or that a newer etcd would reject.")
    ] = False
    folder: Annotated[
        str | None,
        Option(
            "Install the certificates in this folder, which were made elsewhere, as HOST/peer.crt and so on.",
            "FOLDER",
            flags=("--from",),
            is_path=True,
        ),
    ] = None
    approved: Approved = False

    def check(self) -> None:
        require_valid_request(self.days, self.if_due, self.folder)

    @property
    def target(self) -> dict[str, Any]:
        return {"days": self.days, "if_due": self.if_due or None, "folder": self.folder or None}
