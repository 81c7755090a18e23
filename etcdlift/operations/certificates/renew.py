"""The `renew-certs` command, and its result: what was written, and what is served."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from etcdlift.base import Refused, some
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.certificates.held import Port
from etcdlift.operations.certificates.plan import Renewal, plan_renewal, table_of
from etcdlift.operations.certificates.successors import Replacement
from etcdlift.operations.operation import Approved, ChangingOperation, Option
from etcdlift.operations.result import RunResult
from etcdlift.report.result import Fields
from etcdlift.run.run import Run

_MOST_DAYS = 100 * 365


class RenewedFile(Fields):
    host: str
    path: str
    roles: list[str]
    old_expiry: str
    expires: str
    serial: str
    added: list[str]  # SANs and extended key usages


class ServedCertificate(Fields):
    host: str
    role: str
    serial: str
    expires: str


class RenewalResult(RunResult):
    renewed: list[RenewedFile] = Field(default_factory=list)
    restarted: list[str] = Field(default_factory=list)
    served: list[ServedCertificate] = Field(default_factory=list)

    def add_renewed(self, replacements: Sequence[Replacement]) -> None:
        self.renewed += [
            RenewedFile(
                host=one.old.host,
                path=one.old.path,
                roles=list(one.old.roles),
                old_expiry=one.old.leaf.expiry.isoformat(),
                expires=one.leaf.expiry.isoformat(),
                serial=one.leaf.serial,
                added=one.gained,
            )
            for one in replacements
        ]
        if replacements:
            self.parts.append(table_of(replacements))

    def add_served(self, host: str, ports: Sequence[Port]) -> None:
        for port in ports:
            expires = port.on_disk.expiry.isoformat()
            served = ServedCertificate(host=host, role=port.role, serial=port.on_disk.serial, expires=expires)
            self.served.append(served)

    def sum_up(self) -> str:
        if not (self.served or self.renewed):
            return "No certificate needs renewing."
        restarts = f"after a restart of {some(self.restarted)}" if self.restarted else "with no restart"
        return f"Certificates renewed: {len(self.renewed)}. etcd serves those on its disks, {restarts}."


@dataclass(frozen=True)
class RenewCertsOperation(ChangingOperation[RenewalResult]):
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
        if self.days is not None and not 1 <= self.days <= _MOST_DAYS:
            raise Refused(f"--days is {self.days}", advice=f"give a number from 1 to {_MOST_DAYS}")
        if self.folder and (self.days or self.if_due):
            advice = "leave out --days and --if-due"
            raise Refused("--from installs certificates as they are", advice=advice)

    @property
    def target(self) -> dict[str, Any]:
        return {"days": self.days, "if_due": self.if_due or None, "folder": self.folder or None}

    def plan(self, run: Run) -> Renewal:
        return plan_renewal(run)
