"""The `externalize` command."""

from dataclasses import dataclass

from etcdlift.operations.operation import Approved, Operation
from etcdlift.operations.result import RunResult


@dataclass(frozen=True)
class ExternalizeOperation(Operation[RunResult]):
    """Moves an OpenShift master's embedded etcd to the etcd host. Run it again to resume."""

    NAME = "externalize"

    approved: Approved = False
