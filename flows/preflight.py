from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.flows.wrapper import cluster_flow, looking_at
from etcdlift.report.outcome import Outcome
from etcdlift.spec.migration import Strategy
from etcdlift.tasks.checks import check_upgrade


@cluster_flow
def preflight(
    cluster: str, to: str | None = None, strategy: Strategy | None = None, purge_v2: bool = False
) -> Outcome:
    """Runs every check of an upgrade, and fails if one does. It changes nothing."""
    with looking_at(cluster) as job:
        return findings_outcome(check_upgrade(job, to, strategy, purge_v2).findings)
