"""Rollbacks whose run was followed by a removal, and rollbacks that have raised the revision themselves."""

import pytest

from tests.harness.cluster_file import configure
from tests.harness.members import pids, running
from tests.harness.stores import V2, v3_store

pytestmark = pytest.mark.slow


def test_a_restore_is_not_undone_onto_data_that_waits_for_a_removed_member(make_lab, lift):
    lab = make_lab(members=2, etcd="3.3", keys=5, ttl_share=0, tls=False)
    cluster = configure(lab, health={"nodeStartupTimeout": "25s"})
    lift("backup", cluster)
    lift("restore", cluster, "latest", "--yes")
    lift("remove-member", cluster, "etcd2", "--yes")
    before = pids(lab)
    assert "etcd2 has been removed since" in lift("rollback", cluster, "--yes", expect=2).err
    assert pids(lab) == before


def test_a_scale_up_is_not_undone_once_the_first_member_is_gone(make_lab, lift):
    lab = make_lab(members=1, spare=2, etcd="3.3", keys=5, ttl_share=0, tls=False)
    cluster = configure(lab)
    lift("scale-up", cluster, "--yes")
    lift("remove-member", cluster, "etcd1", "--yes")
    assert "etcd1 has been removed since" in lift("rollback", cluster, "--yes", expect=2).err
    assert all(host.pid() for host in lab.spares)


def test_the_revisions_that_undoing_a_hop_skips_are_no_clients_writes(make_lab, lift):
    lab = make_lab(members=1, keys=5, ttl_share=0, tls=False)
    lab.offer("3.3")
    before = V2(lab).store()
    lift("upgrade", configure(lab), "--strategy", "rebuild", "--to", "3.3", "--yes")
    assert lift("rollback", lab.cluster_file, "--yes", "--json").json["discarded_writes"] == 0
    assert (running(lab), V2(lab).store(), v3_store(lab)) == (["3.2.21"], before, {})
