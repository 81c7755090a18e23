"""Rollbacks after the cluster file, the clients or the members have changed."""

from pathlib import Path

import pytest

from tests.harness.cluster_file import configure, editing, leave_on_v2
from tests.harness.masters import await_writes
from tests.harness.members import ruin, running
from tests.harness.releases import release
from tests.harness.stores import V2, equal_v3, v3_store
from tests.way_back.sites import DISCARD, KEEP, add_application, apis, list_client, shop, values

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_a_wave_goes_back_although_its_leave_has_been_put_back(make_lab, lift):
    lab = shop(make_lab)
    add_application(lab, "billing")
    V2(lab).put("/billing/paid/old", "x")
    leave_on_v2(lab, "/billing")
    lift("upgrade", lab.cluster_file, "--yes")
    for left in ("/billing", "/billing/paid"):
        leave_on_v2(lab)
        lift("upgrade", lab.cluster_file, "--yes")
        lab.etcdctl("put", "/billing/item", left)
        lab.etcdctl("put", "/billing/paid/new", left)
        leave_on_v2(lab, left)
        lift("rollback", lab.cluster_file, *KEEP)
        carried = {"/billing/item": left, "/billing/paid/new": left, "/billing/paid/old": "x"}
        assert values(V2(lab).store()) == {"/shop/item": "old", **carried}
        assert list(v3_store(lab)) == ["/shop/item"] and apis(lab, "billing")[-1] == "v2"


def test_a_transform_is_reversed_although_the_file_no_longer_has_it(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    V2(lab).put("/secrets/core/.keyring", "YQ==")
    transform = {"prefix": "/secrets", "policy": "transform", "transform": "vault"}
    for flags, kept in ((DISCARD, "YQ=="), (KEEP, "Yg==")):
        lift("upgrade", configure(lab, migration={"prefixes": [transform]}), "--yes")
        lab.etcdctl("put", "/secrets/core/keyring", "b")
        leave_on_v2(lab)
        lift("verify", lab.cluster_file)
        lift("rollback", lab.cluster_file, *flags)
        assert values(V2(lab).store()) == {"/secrets/core/.keyring": kept} and v3_store(lab) == {}


@pytest.mark.parametrize("flags", [KEEP, DISCARD], ids=["keep", "discard"])
def test_a_client_that_was_added_goes_back_too_and_one_that_was_taken_out_is_missed(make_lab, lift, flags):
    lab = shop(make_lab)
    lift("upgrade", lab.cluster_file, "--yes")
    list_client(lab, "added", "/shop")
    with editing(lab, lab.folder / "without.yaml") as document:
        del document["applications"][0]

    refused = lift("rollback", lab.folder / "without.yaml", *flags, expect=2).json["error"]
    assert "[missing-clients] shop:" in refused and list(v3_store(lab)) == ["/shop/item"]
    refused = lift("restore", lab.folder / "without.yaml", "latest", "--yes", expect=2).err
    assert "[missing-clients] shop:" in refused and list(v3_store(lab)) == ["/shop/item"]

    lift("rollback", lab.cluster_file, *flags)
    assert apis(lab, "added") == ["v2"] and lab.hosts[0].pid("added")
    assert apis(lab) == ["v3", "v2"] and lab.hosts[0].pid("shop")


def test_a_master_that_was_added_on_v3_needs_a_config_for_v2(make_lab, lift):
    lab = make_lab(profile="openshift", members=1, tls=False, keys=10)
    file, config = configure(lab, migration={"keep_json": True}), lab.hosts[0].master_config
    on_v2 = config.read_text()
    lift("upgrade", file, "--yes")
    list_client(lab, "added", "/kubernetes.io")
    added = config.with_name("added.yaml")
    added.write_text(config.read_text())
    with editing(lab) as document:
        application = document["applications"][0]
        del application["switch"], application["prefixes"]
        application["profile"] = "openshift"
        application["hosts"][0]["config"] = str(added)

    for flags in (KEEP, DISCARD):
        assert "[added-clients] added:" in lift("rollback", file, *flags, expect=2).json["error"]
    added.write_text(on_v2)
    before = lab.hosts[0].pid("added")
    lift("rollback", file, *DISCARD)
    assert lab.hosts[0].pid("added") not in (None, before)
    await_writes(lab, 2)


def test_a_hop_goes_back_after_a_member_was_replaced_or_removed(make_lab, lift):
    lab = make_lab(etcd="3.3", keys=0, tls=False)
    lab.offer("3.4")
    file, first = configure(lab), lab.hosts[0]
    lift("upgrade", file, "--to", "3.4", "--yes")
    lab.etcdctl("put", "/since", "x")
    first.stop()
    ruin(first)
    assert "replace-member" in lift("rollback", file, *KEEP, expect=2).out
    lift("replace-member", file, first.name, "--yes")
    assert "--keep-writes" in lift("rollback", file, "--yes", expect=2).err
    lift("rollback", file, *KEEP)
    assert running(lab) == [release("3.3")] * 3 and list(equal_v3(lab)) == ["/since"]

    lift("upgrade", file, "--to", "3.4", "--yes")
    gone = lab.hosts.pop()
    gone.stop()
    lift("remove-member", file, gone.name, "--yes")
    lift("rollback", file, *KEEP)
    assert running(lab) == [release("3.3")] * 2 and list(equal_v3(lab)) == ["/since"]


def test_a_hop_goes_back_after_a_host_was_installed_anew(make_lab, lift):
    lab = make_lab(etcd="3.3", keys=0, tls=False)
    lab.offer("3.4")
    file, lost = configure(lab), lab.hosts[2]
    lab.etcdctl("put", "/key", "x")
    lift("upgrade", file, "--to", "3.4", "--yes")
    lost.stop()
    with editing(lab) as document:
        listed = document["etcd"]["hosts"][2]
        listed.update(data_dir=str(lost.data_dir), peer_url=lost.peer_url, client_url=lost.client_url)
    for path in (lost.data_dir, lost.etcd_config.parent, lost.binary, Path(listed["state_dir"])):
        path.rename(f"{path}.lost")
    lift("replace-member", file, lost.name, "--yes")
    lift("rollback", file, *KEEP)
    assert running(lab) == [release("3.3")] * 3 and list(equal_v3(lab)) == ["/key"]
    assert lift("rollback", file, *KEEP).json["rolled_back"] is None


def test_a_hop_goes_back_after_a_new_quota_and_keeps_that(make_lab, lift):
    lab = make_lab(members=1, etcd="3.3", keys=5, ttl_share=0, tls=False)
    lab.offer("3.4")
    file, config = configure(lab), lab.hosts[0].etcd_config
    before = config.read_text()
    lift("upgrade", file, "--to", "3.4", "--yes")
    lift("defrag", file, "--quota", "3GiB", "--yes")
    lift("rollback", file, *KEEP)
    assert running(lab) == [release("3.3")]
    added = [line for line in config.read_text().splitlines() if line not in before.splitlines()]
    assert len(added) == 1 and str(3 << 30) in added[0]


def test_keeping_writes_undoes_the_upgrade_and_not_a_later_scale_up(make_lab, lift):
    lab = make_lab(members=1, spare=2, etcd="3.3", keys=5, ttl_share=0, tls=False)
    lab.offer("3.4")
    file = configure(lab)
    lift("upgrade", file, "--to", "3.4", "--yes")
    lift("scale-up", file, "--yes")
    assert "[joined-since] etcd2:" in lift("rollback", file, *KEEP, expect=2).json["error"]
    for host in lab.spares:
        lift("remove-member", file, host.name, "--yes")
    lift("rollback", file, *KEEP)
    assert running(lab) == [release("3.3")] and v3_store(lab) == {}
    assert lift("rollback", file, *KEEP).json["rolled_back"] is None
