"""Opens a lab's cluster as a flow does, for tests that call the engine directly."""

from contextlib import contextmanager

from etcdlift.cluster import Cluster
from etcdlift.cluster.profiles import load_profile
from etcdlift.run.run import Run
from etcdlift.spec.load import load_cluster


def open_cluster(cluster_file):
    spec = load_cluster(cluster_file)
    return Cluster(spec, load_profile)


@contextmanager
def open_run(cluster_file):
    with open_cluster(cluster_file) as cluster:
        yield Run(cluster)
