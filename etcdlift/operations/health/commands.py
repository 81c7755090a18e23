"""The commands that monitor a cluster."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from etcdlift.base import Refused
from etcdlift.cluster import Cluster
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.health.diagnosis import diagnose
from etcdlift.operations.health.health_pass import run_pass
from etcdlift.operations.health.manifest import policy_from
from etcdlift.operations.health.metrics import MetricsResult, publish, take_readings
from etcdlift.operations.health.words import HealthResult, health_result
from etcdlift.operations.operation import Approved, Operation, Option
from etcdlift.spec.health import HealthPolicy


@dataclass(frozen=True)
class HealthOperation(Operation[HealthResult]):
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

    def apply_policy(self, cluster: Cluster) -> None:
        """Replaces the cluster's thresholds with those of the manifest, if one is given."""
        if self.policy:
            health = policy_from(Path(self.policy), cluster.spec.health, cluster.observer.say)
            cluster.spec = cluster.spec.model_copy(update={"health": health})

    def look(self, cluster: Cluster) -> HealthResult:
        self.apply_policy(cluster)
        return health_result(diagnose(cluster, run_pass(cluster)))


@dataclass(frozen=True)
class MetricsOperation(Operation[MetricsResult]):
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
        if self.output and not self.output.endswith(".prom"):  # node_exporter reads no other
            raise Refused(f"{self.output} does not end in .prom", advice="give a file such as etcdlift.prom")

    def look(self, cluster: Cluster) -> MetricsResult:
        file = Path(self.output).expanduser().absolute() if self.output else None
        return publish(take_readings(cluster), file)
