"""Deleting from v3 never takes a key that a client has written meanwhile."""

from dataclasses import replace

import pytest

from etcdlift.etcd.v3 import Rejected
from etcdlift.operations.keyspace.deletion import delete_from_v3
from tests.harness.engine import open_cluster
from tests.harness.stores import v3_store

pytestmark = pytest.mark.slow


def test_a_rejected_transaction_deletes_only_under_nospace_and_only_what_is_unchanged(make_lab):
    lab = make_lab(members=1, tls=False, keys=0)
    with open_cluster(lab.cluster_file) as cluster:
        v3, limits = cluster.members[0].api.v3, cluster.limits
        for number in range(130):
            lab.etcdctl("put", f"/key/{number}", "ours")
        seen = list(v3.scan(b"/key/", b"/key0", 0))
        lab.etcdctl("put", "/key/7", "a client's")

        with pytest.raises(Rejected, match="too many operations"):
            delete_from_v3(v3, seen, replace(limits, txn_ops=1000), list)
        assert len(v3_store(lab)) == 130

    lab.etcdctl("put", "big", stdin=b"x" * 500_000)
    host = lab.hosts[0]
    host.stop()
    host.etcd_config.write_text(f"{host.etcd_config.read_text()}ETCD_QUOTA_BACKEND_BYTES=100000\n")
    host.start()
    lab.wait_healthy()
    with open_cluster(lab.cluster_file) as cluster:
        delete_from_v3(cluster.members[0].api.v3, seen, limits, list)
    assert set(v3_store(lab)) == {"/key/7", "big"}
