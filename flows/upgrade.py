from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.upgrade.conclusion import UpgradeResult
from etcdlift.operations.upgrade.operation import UpgradeOperation
from etcdlift.tasks import (
    OpenCluster,
    backup,
    migrate,
    preflight,
    reattach_ttls,
    rewrite_config,
    upgrade_etcd,
    verify,
)
from etcdlift.tasks.job import Job


@cluster_flow(UpgradeOperation)
def upgrade(job: Job[UpgradeResult], operation: UpgradeOperation) -> None:
    with OpenCluster(job, operation) as cluster:
        if preflight(cluster, operation.to, operation.strategy, operation.purge_v2 or None).has_work:
            cluster.approve()
            backup(cluster)
        migrate(cluster)
        rewrite_config(cluster)
        upgrade_etcd(cluster)
        reattach_ttls(cluster, by_rules=False)
        verify(cluster, every_key=False)
