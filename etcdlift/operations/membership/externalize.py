# TEMPORARY
from etcdlift.cluster import Cluster
from etcdlift.operations.externalize.externalize import ExternalizePlan, move_etcd, prepare

__all__ = ["ExternalizePlan", "move_etcd", "prepare"]


def plan_externalize(cluster: Cluster) -> ExternalizePlan | None:
    raise NotImplementedError
