"""The cluster as a saved block, and the lookup of a cluster by file or block name."""

from pathlib import Path

from etcdlift.credentials import Credentials
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.load import load_cluster


def resolve_cluster(cluster: str) -> tuple[ClusterSpec, Credentials]:
    return load_cluster(Path(cluster)), Credentials()
