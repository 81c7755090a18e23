"""The `config` command."""

from dataclasses import dataclass
from typing import Annotated

from etcdlift.cluster import Cluster
from etcdlift.cluster.drift import inspect_configs
from etcdlift.cluster.listed import require_listed
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.drift.words import drift_outcome
from etcdlift.operations.operation import Approved, Operation, Option
from etcdlift.operations.result import RunResult


@dataclass(frozen=True)
class ConfigOperation(Operation[RunResult]):
    """Fails if an etcd or node config differs from a fresh host's. With `apply`, removes the difference."""

    NAME = "config"
    POLICY = Policy(only_restarts=True)
    LOOK_TITLE = "Look for config drift"

    apply: Annotated[bool, Option("Remove the drift, with rolling restarts, and not only show it.")] = False
    approved: Approved = False

    @property
    def only_looks(self) -> bool:
        return not self.apply

    def look(self, cluster: Cluster) -> RunResult:
        require_listed(cluster)
        return RunResult.of(drift_outcome(*inspect_configs(cluster)))
