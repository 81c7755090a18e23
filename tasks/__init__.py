"""Prefect tasks. Those named here are public, and take the cluster that `etcdlift.open_cluster` yields."""

from etcdlift.tasks.handle import OpenCluster
from etcdlift.tasks.public import (
    backup,
    migrate,
    preflight,
    reattach_ttls,
    rewrite_config,
    upgrade_etcd,
    verify,
)

__all__ = [
    "OpenCluster",
    "backup",
    "migrate",
    "preflight",
    "reattach_ttls",
    "rewrite_config",
    "upgrade_etcd",
    "verify",
]
