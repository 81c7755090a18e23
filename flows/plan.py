from etcdlift.flows.wrapper import cluster_flow, looking_at
from etcdlift.operations.upgrade.words import plan_outcome
from etcdlift.report.outcome import Outcome
from etcdlift.spec.migration import Strategy
from etcdlift.tasks.checks import check_upgrade


@cluster_flow
def plan(
    cluster: str, to: str | None = None, strategy: Strategy | None = None, purge_v2: bool = False
) -> Outcome:
    """Shows what an upgrade would do. It changes nothing."""
    with looking_at(cluster) as job:
        return plan_outcome(check_upgrade(job, to, strategy, purge_v2))
