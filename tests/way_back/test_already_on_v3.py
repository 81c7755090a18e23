"""A listed master that was on v3 before the wave that took it in."""

import pytest

from tests.harness.cluster_file import editing
from tests.harness.stores import V2, v3_store
from tests.way_back.sites import DISCARD, KEEP, apis, list_client, shop, values

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture
def lab(make_lab):
    return shop(make_lab, profile="openshift", writer_rate=0)


def move_by_hand(lab):
    """Returns the master's new config."""
    config = lab.hosts[0].master_config
    arguments = "  apiServerArguments:\n"
    on_v3 = config.read_text().replace(arguments, f"{arguments}    storage-backend:\n    - etcd3\n")
    config.write_text(on_v3)
    lab.etcdctl("put", "/kubernetes.io/configmaps/old", "x")
    return on_v3


def test_it_stays_there_in_each_rollback_and_in_a_restore(lab, lift):
    on_v3 = move_by_hand(lab)
    for flags in (DISCARD, KEEP):
        lift("upgrade", lab.cluster_file, "--yes")
        key = f"/kubernetes.io/configmaps/{flags[0]}"
        lab.etcdctl("put", key, "x")
        lift("rollback", lab.cluster_file, *flags)
        assert key in v3_store(lab) and list(V2(lab).store()) == ["/shop/item"]

    backup = lift("upgrade", lab.cluster_file, "--yes", "--json").json["backup"]["id"]
    lift("restore", lab.cluster_file, backup, "--yes")
    assert lab.hosts[0].master_config.read_text() == on_v3 and apis(lab)[-1] == "v2"


def test_a_backup_from_before_its_own_move_puts_it_back_on_v2(lab, lift):
    on_v2 = lab.hosts[0].master_config.read_text()
    backup = lift("backup", lab.cluster_file, "--json").json["backup"]["id"]
    move_by_hand(lab)
    lift("upgrade", lab.cluster_file, "--yes")
    lift("restore", lab.cluster_file, backup, "--yes")
    assert lab.hosts[0].master_config.read_text() == on_v2


def test_its_switch_command_never_takes_it_to_v2_without_its_keys(lab, lift):
    move_by_hand(lab)
    with editing(lab) as document:
        switch = {f"to_{api}": f"echo {api} >> {lab.folder}/master.api" for api in ("v2", "v3")}
        document["masters"]["hosts"][0]["switch"] = switch
    lift("upgrade", lab.cluster_file, "--yes")
    assert "added-clients" in lift("rollback", lab.cluster_file, *KEEP, expect=2).out
    assert apis(lab, "master") == ["v3"]


def test_a_client_that_shares_its_prefix_gets_its_own_writes_back(lab, lift):
    move_by_hand(lab)
    list_client(lab, "addon", "/kubernetes.io/addon")
    lift("upgrade", lab.cluster_file, "--yes")
    lab.etcdctl("put", "/kubernetes.io/addon/new", "kept")
    lift("rollback", lab.cluster_file, *KEEP)
    assert apis(lab, "addon")[-1] == "v2"
    assert values(V2(lab).store()).get("/kubernetes.io/addon/new") == "kept"
