"""How a command that only looks reaches a cluster: directly, without a flow."""

from collections.abc import Callable
from pathlib import Path

from etcdlift.base import LiftError
from etcdlift.cli.prefect_server import prefect_api
from etcdlift.cluster import Cluster
from etcdlift.cluster.profiles import load_profile
from etcdlift.operations import catalog  # noqa: F401  (for the journal)
from etcdlift.operations.operation import Operation, R
from etcdlift.operations.result import heading_of
from etcdlift.report.console import TerminalOperator
from etcdlift.run.explain import explain
from etcdlift.run.run import Run
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.credentials import Credentials
from etcdlift.spec.load import is_block_name, load_cluster, uses_blocks


def read_cluster(
    cluster: str, connect: Callable[[], object] = lambda: None
) -> tuple[ClusterSpec, Credentials]:
    """Returns a cluster's settings and secrets. It imports Prefect only if there is a block to read.

    `connect` is called before that, and may start a server that outlasts this call.
    """
    if not is_block_name(cluster) and not uses_blocks(spec := load_cluster(Path(cluster))):
        return spec, Credentials()
    connect()
    from etcdlift.blocks.cluster import resolve_cluster

    with prefect_api():
        return resolve_cluster(cluster)


def look(operation: Operation[R]) -> R:
    """Runs an operation that only looks."""
    spec, credentials = read_cluster(operation.cluster)
    with Cluster(spec, load_profile, credentials, TerminalOperator()) as cluster:
        try:
            result = operation.look(cluster)
        except LiftError as error:
            explain(Run(cluster), error)
            raise
    result.heading = heading_of(spec)
    return result
