from pathlib import Path

import pytest

from etcdlift.cluster.topology import count_problems
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.load import load_cluster


def problems(hosts, **rest):
    return count_problems(ClusterSpec(name="c", etcd={"hosts": hosts}, **rest))


@pytest.mark.parametrize("count", [1, 3, 5])
def test_an_odd_count_up_to_five_is_fine(count):
    assert problems([f"e{n}" for n in range(count)]) == []


@pytest.mark.parametrize("count", [2, 4, 6, 7])
def test_a_bad_count_is_not_called_embedded(count):
    (message,) = problems([f"e{n}" for n in range(count)], masters={"hosts": ["m"]})
    assert f"{count} etcd hosts" in message and "1, 3 and 5" in message and "scale-up" in message
    assert "embedded" not in message


def test_no_etcd_group_is_embedded():
    (message,) = problems([], masters={"hosts": ["m"]})
    assert "embedded" in message and "externalize" in message


@pytest.mark.parametrize(
    ("hosts", "cause"),
    [
        (["a", "A"], "a is listed 2 times"),
        (["a", "b", {"name": "c", "address": "a"}], "a and c are the same host"),
    ],
)
def test_a_host_twice(hosts, cause):
    (message,) = problems(hosts)
    assert cause in message


@pytest.mark.parametrize("name", ["minimal", "openshift", "patroni"])
def test_the_example_cluster_files_load_and_have_a_valid_topology(name):
    assert count_problems(load_cluster(Path(__file__).parents[2] / f"deployments/{name}.yaml")) == []
