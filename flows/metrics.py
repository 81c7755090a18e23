from etcdlift.flows.wrapper import cluster_flow, looking_at
from etcdlift.operations.health.metrics import text_file
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.health import write_metrics


@cluster_flow
def metrics(cluster: str, output: str | None = None) -> Outcome:
    """Reads health, backups, certificates, quota, drift and v2 writes, as Prometheus metrics."""
    file = text_file(output)
    with looking_at(cluster) as job:
        return write_metrics(job, file)
