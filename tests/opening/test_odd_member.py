"""One member is not the cluster: every command compares the members before it believes one."""

import pytest

from tests.harness.cluster_file import configure
from tests.harness.damage import SMALL_SNAPSHOTS, damage_v2, damage_v3
from tests.harness.members import pids, running
from tests.harness.stores import V2, v3_store

pytestmark = pytest.mark.slow


def small_lab(make_lab):
    lab = make_lab(keys=0, tls=False, etcd_settings=SMALL_SNAPSHOTS)
    configure(lab)
    return lab


def test_no_change_begins_while_the_first_host_has_another_v3_value(make_lab, lift):
    lab = small_lab(make_lab)
    odd, *good = lab.hosts
    lab.offer("3.3")
    lab.etcdctl("put", "/key", "the-true-value")
    damage_v3(lab, odd, "the-true-value", "the-evil-value")
    before = pids(lab)
    named = f"{odd.name} differs from {good[0].name} and {good[1].name} in v3 at /key"
    for command in ("upgrade --to 3.3", "restart", "config --apply", "defrag", "reattach-ttls", "purge-v2"):
        name, *flags = command.split()
        err = lift(name, lab.cluster_file, *flags, "--yes", expect=2).err
        assert named in err and f"replace-member CLUSTER {odd.name}" in err, command
        assert "evil" not in err
    assert named in lift("preflight", lab.cluster_file, expect=2).out
    assert pids(lab) == before

    lift("replace-member", lab.cluster_file, odd.name, "--yes")
    lift("upgrade", lab.cluster_file, "--to", "3.3", "--yes")
    assert running(lab) == ["3.3.15"] * 3
    assert {v3_store(lab, host)["/key"]["value"] for host in lab.hosts} == {b"the-true-value"}


@pytest.mark.parametrize("key", ["/app/key", "/app/_hidden/key"])
def test_nothing_is_migrated_while_a_member_has_another_v2_value(make_lab, lift, key):
    lab = small_lab(make_lab)
    V2(lab).put(key, "the-true-value")
    V2(lab).put("/app/expiring", "x", ttl=900)
    odd = lab.hosts[1]
    damage_v2(lab, odd, "the-true-value", "the-evil-value")
    err = lift("upgrade", lab.cluster_file, "--yes", expect=2).err
    assert f"{odd.name} differs from" in err and f"in v2 at {key}" in err
    assert v3_store(lab) == {}


def test_without_a_majority_no_member_is_blamed(make_lab, lift):
    lab = small_lab(make_lab)
    lab.etcdctl("put", "/key", "the-true-value")
    damage_v3(lab, lab.hosts[0], "the-true-value", "the-evil-value")
    damage_v3(lab, lab.hosts[1], "the-true-value", "the-dark-value")
    err = lift("restart", lab.cluster_file, "--yes", expect=2).err
    assert "no majority" in err and "replace-member" not in err and "restore" in err


def test_a_member_with_other_permissions_is_named(make_lab, lift):
    lab = small_lab(make_lab)
    lab.etcdctl("role", "add", "reader")
    lab.etcdctl("role", "grant-permission", "reader", "read", "/the-true-key")
    damage_v3(lab, lab.hosts[2], "the-true-key", "the-evil-key")
    err = lift("restart", lab.cluster_file, "--yes", expect=2).err
    assert f"{lab.hosts[2].name} differs from" in err and "in auth" in err
