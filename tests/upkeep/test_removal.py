"""Removing a member, dead or alive."""

from contextlib import closing

import pytest

from etcdlift.spec.formats.yaml_text import read_yaml
from etcdlift.spec.load import load_cluster
from tests.harness.masters import await_writes
from tests.harness.members import member_ids
from tests.harness.stores import V2
from tests.harness.upkeep import SMALL_QUOTA, fill, leader

pytestmark = pytest.mark.slow


def listed(lab):
    return [host.name for host in load_cluster(lab.cluster_file).etcd_hosts]


def etcd_urls(host):
    return read_yaml(host.master_config.read_text(), "config")["etcdClientInfo"]["urls"]


def test_a_dead_member_leaves_a_full_cluster_which_is_then_defragmented(make_lab, lift):
    lab = make_lab(profile="openshift", keys=10, etcd_settings=SMALL_QUOTA)
    fill(lab)
    dead = lab.hosts.pop(0)
    dead.power_off()
    lab.wait_healthy()
    masters = [host.pid(host.master_services[0]) for host in lab.hosts]
    refusal = lift("defrag", lab.cluster_file, "--compact", "--yes", expect=2).err
    assert "`etcdlift remove-member CLUSTER etcd1`" in refusal
    assert "only 1 of the 2" in lift("remove-member", lab.cluster_file, "etcd2", "--yes", expect=2).err

    removed = lift("remove-member", lab.cluster_file, "etcd1", "--yes", "--json").json
    assert removed["out_of_space"] and "scale-up" in removed["left_to_you"][-1]
    assert sorted(member_ids(lab)) == listed(lab) == ["etcd2", "etcd3"]
    assert all(sorted(etcd_urls(host)) == [own.client_url for own in lab.hosts] for host in lab.hosts)
    assert [host.pid(host.master_services[0]) for host in lab.hosts] == masters

    assert lift("defrag", lab.cluster_file, "--compact", "--yes", "--json").json["alarm_cleared"]
    lab.etcdctl("put", "more", stdin=b"x" * 500_000)
    assert "Nothing is worth" in lift("defrag", lab.cluster_file, "--yes", "--above", "45").out


def test_a_member_stays_while_an_unlisted_client_is_connected_to_it_alone(make_lab, lift):
    lab = make_lab(keys=0, tls=False)
    with closing(lab.connect(lab.hosts[2])) as stranger:
        stranger.request("GET", "/v2/keys/absent?wait=true")
        said = lift("remove-member", lab.cluster_file, "etcd3", "--yes", expect=2).err
    assert "connected-clients:127.0.0.1" in said and len(member_ids(lab)) == 3


def test_a_live_leader_leaves_after_a_kill_and_then_the_last_but_one(make_lab, killer, lift):
    lab = make_lab(profile="openshift", keys=10, tls=False)
    leaver, masters = leader(lab), list(lab.hosts)
    assert (
        "no etcd host and no member"
        in lift("remove-member", lab.cluster_file, "etcd9", "--yes", expect=2).err
    )
    killer.kill("remove-member", lab.cluster_file, leaver.name, "--yes", at=["drop-member", 1, "during"])
    lift("remove-member", lab.cluster_file, leaver.name, "--yes")
    await_writes(lab, 2)
    lab.hosts.remove(leaver)
    assert leaver.pid() is None and (leaver.data_dir / "member/snap/db").exists()
    assert not any(leaver.client_url in etcd_urls(host) for host in masters)
    assert not lift("remove-member", lab.cluster_file, leaver.name, "--yes", "--json").json["changed"]

    second = leader(lab)
    lift("remove-member", lab.cluster_file, second.name, "--yes")
    lab.hosts.remove(second)
    assert list(member_ids(lab)) == listed(lab) == [lab.hosts[0].name] and second.pid() is None
    assert {write.key for host in masters for write in host.writes()} <= set(V2(lab).store())
