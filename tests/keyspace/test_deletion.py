"""Deleting from v3 never takes a key that a client has written meanwhile."""

from dataclasses import replace

import pytest

from etcdlift.etcd.v3 import Rejected
from etcdlift.keyspace.deletion import delete_from_v3
from tests.harness.engine import open_cluster
from tests.harness.stores import v3_store
from tests.harness.upkeep import fill

pytestmark = pytest.mark.slow


def test_a_rejected_transaction_deletes_only_under_nospace_and_only_what_is_unchanged(make_lab):
    lab = make_lab(members=1, tls=False, keys=0, etcd_settings={"quota-backend-bytes": "2000000"})
    with open_cluster(lab.cluster_file) as cluster:
        v3, limits = cluster.members[0].api.v3, cluster.limits
        for number in range(130):
            lab.etcdctl("put", f"/key/{number}", "ours")
        seen = list(v3.scan(b"/key/", b"/key0", 0))
        lab.etcdctl("put", "/key/7", "a client's")

        with pytest.raises(Rejected, match="too many operations"):
            delete_from_v3(v3, seen, replace(limits, txn_ops=1000), list)
        assert len(v3_store(lab)) == 130

        fill(lab)
        delete_from_v3(v3, seen, limits, list)
        assert set(v3_store(lab)) == {"/key/7", "big"}
