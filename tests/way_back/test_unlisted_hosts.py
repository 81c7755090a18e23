"""A rollback needs every host that its undo changes."""

import pytest

from tests.harness.cluster_file import editing

pytestmark = pytest.mark.slow


def test_a_rollback_that_must_restart_an_unlisted_master_is_refused_in_its_plan(make_lab, lift):
    lab = make_lab(members=1, spare=2, profile="openshift", tls=False, keys=5, writer_rate=1)
    lift("scale-up", lab.cluster_file, "--yes")
    with editing(lab) as document:
        del document["masters"]
    refused = lift("rollback", lab.cluster_file, "--yes", expect=2).err
    assert "has no master or client 'etcd1'" in refused
    assert "To undo" not in refused
    assert all(host.pid() for host in lab.all_hosts)
