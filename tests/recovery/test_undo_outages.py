"""A rollback's plan says what each undo stops."""

import pytest

from etcdlift.operations.externalize.externalize import MoveEtcd
from etcdlift.operations.membership.client_urls import AddEtcdUrls
from etcdlift.run.node_restart import ConfigureNodes

MOVE = MoveEtcd(host="master1", data_dir="/data", peer_urls=[], series=[3, 2])


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (MOVE, "etcd is down, and master1 with it, while the data is copied back."),
        (AddEtcdUrls(host="db1", running=["patroni"]), "The client on db1 is restarted on its old config."),
        (AddEtcdUrls(host="db1"), ""),
        (ConfigureNodes(running={"node1": "origin-node"}), "The nodes are restarted on their old configs."),
        (ConfigureNodes(), ""),
    ],
)
def test_an_undo_says_what_it_stops(change, said):
    assert change.outage(run=None) == said
