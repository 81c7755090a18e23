"""The commands that monitor a cluster."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from etcdlift.cluster import Cluster
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.health.diagnosis import diagnose
from etcdlift.operations.health.health_pass import run_pass
from etcdlift.operations.health.manifest import apply_policy, policy_from
from etcdlift.operations.health.metrics import publish, text_file
from etcdlift.operations.health.readings import take_readings
from etcdlift.operations.health.words import health_outcome
from etcdlift.operations.operation import Approved, Operation, Option
from etcdlift.operations.result import RunResult
from etcdlift.report.result import Result
from etcdlift.spec.health import HealthPolicy


@dataclass(frozen=True)
class HealthOperation(Operation[RunResult]):
    """One pass over members, masters and nodes. With `remediate`, it mends at most one of them."""

    NAME = "health"
    POLICY = Policy(starts_beside_open_run=True, is_routine=True, is_frequent=True)
    LOOK_TITLE = "Look at members, masters and nodes"

    remediate: Annotated[
        bool, Option("Restart or replace one target that has been unhealthy for too long.")
    ] = False
    policy: Annotated[
        str | None,
        Option(
            "A MachineHealthCheck manifest to judge by. By default the cluster's own policy is used.",
            "FILE",
            is_path=True,
        ),
    ] = None
    approved: Approved = False

    @property
    def only_looks(self) -> bool:
        return not self.remediate

    def check(self) -> None:
        if self.policy:
            policy_from(Path(self.policy), HealthPolicy())

    def look(self, cluster: Cluster) -> RunResult:
        apply_policy(cluster, self.policy)
        return RunResult.of(health_outcome(diagnose(cluster, run_pass(cluster))))


@dataclass(frozen=True)
class MetricsOperation(Operation[Result]):
    """Reads health, backups, certificates, quota, drift and v2 writes, as Prometheus metrics."""

    NAME = "metrics"
    ALWAYS_LOOKS = True
    LOOK_TITLE = "Read the metrics"

    output: Annotated[
        str | None,
        Option(
            "A .prom file for node_exporter's textfile collector. It is replaced in one step.",
            "FILE",
            flags=("--output", "-o"),
        ),
    ] = None

    def check(self) -> None:
        text_file(self.output)

    def look(self, cluster: Cluster) -> Result:
        return Result.of(publish(take_readings(cluster), text_file(self.output)))
