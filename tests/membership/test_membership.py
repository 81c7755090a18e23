import socket

import pytest

from etcdlift.lab.provision import write_certificate
from etcdlift.spec.formats.certificates import Authority
from etcdlift.spec.load import load_cluster
from tests.harness.certificates import lab_authority
from tests.harness.interruptions import kill_at, script_begins_with
from tests.harness.members import convert_offline, member_ids
from tests.harness.stores import content
from tests.harness.upkeep import SMALL_QUOTA, fill, status

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("etcd", ["3.2", "3.4"])
@pytest.mark.parametrize("members", [1, 2])
def test_a_scale_up_killed_between_add_and_start_resumes(make_lab, lift, monkeypatch, etcd, members):
    # No one can log in without quorum, or at a learner.
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "unused")
    lab = make_lab(members=members, spare=3 - members, etcd=etcd, tls=etcd == "3.4")
    lab.etcdctl("put", "in-v3", "yes")
    before = content(lab, lab.hosts[0])

    kill_at(lab.spares[0], "start", "scale-up", lab.cluster_file)
    listed = lab.etcdctl("member", "list").splitlines()
    (added,) = [line for line in listed if "unstarted" in line]
    assert added.endswith("true") == (etcd == "3.4")  # a learner

    lift("scale-up", lab.cluster_file, "--yes")
    assert [content(lab, host) for host in lab.all_hosts] == [before] * 3
    assert f"{member_ids(lab)[lab.spares[0].name]:x}" in added
    assert "true" not in lab.etcdctl("member", "list")


def test_a_joiner_has_the_keys_of_an_offline_conversion_and_a_rollback_removes_it(make_lab, lift):
    lab = make_lab(members=1, spare=2, tls=False, etcd_settings={"snapshot-count": "3000"})
    first = lab.hosts[0]
    convert_offline(lab, first)
    before = content(lab, first)
    assert len(before[1]) >= 80 and not list(first.data_dir.glob("member/snap/*.snap"))

    lift("scale-up", lab.cluster_file, "--yes")
    assert [content(lab, host) for host in lab.all_hosts] == [before] * 3

    lift("rollback", lab.cluster_file, "--yes")
    assert (
        list(member_ids(lab))
        == [host.name for host in load_cluster(lab.cluster_file).etcd_hosts]
        == ["etcd1"]
    )
    assert content(lab, first) == before and not any(host.pid() for host in lab.spares)


def test_a_joiner_does_not_fill_up_with_history_that_the_others_have_discarded(make_lab, lift):
    lab = make_lab(
        members=1, spare=2, tls=False, keys=0, etcd_settings=SMALL_QUOTA | {"snapshot-count": "3000"}
    )
    fill(lab)
    lift("defrag", lab.cluster_file, "--compact", "--yes")
    assert not list(lab.hosts[0].data_dir.glob("member/snap/*.snap"))

    lift("scale-up", lab.cluster_file, "--yes")
    assert max(status(lab, host)["dbSize"] for host in lab.all_hosts) < 1 << 20
    assert lab.etcdctl("alarm", "list") == ""


def test_a_scale_up_killed_while_the_master_is_down_can_be_rolled_back(make_lab, lift):
    lab = make_lab(members=1, spare=2, profile="openshift", writer_rate=0, tls=False)
    master = lab.hosts[0]
    config = master.master_config.read_text()
    kill_at(master, "start", "scale-up", lab.cluster_file)
    lift("rollback", lab.cluster_file, "--yes")
    assert list(member_ids(lab)) == ["etcd1"]
    assert master.pid("origin-master") and master.master_config.read_text() == config


def test_a_host_that_cannot_join_never_stays_in_the_member_list(make_lab, lift):
    lab = make_lab(members=2, spare=1)
    spare, ids = lab.spares[0], member_ids(lab)

    def refused(cause):
        assert cause in lift("scale-up", lab.cluster_file, "--yes", expect=1).err
        assert member_ids(lab) == ids

    write_certificate(spare.etcd_config.parent / "peer", Authority.create("another CA"), spare.name)
    refused("etcd3: it cannot reach")
    write_certificate(spare.etcd_config.parent / "peer", lab_authority(lab), spare.name)
    own = (spare.etcd_config.parent / "peer.crt").read_bytes()
    with socket.create_server(("127.0.0.1", spare.peer_port)):
        refused("address already in use")
    with script_begins_with(spare.launcher("etcd"), "exit 1"):
        refused("etcd3 is out of the cluster again")

    lift("scale-up", lab.cluster_file, "--yes")
    assert len(member_ids(lab)) == 3 and (spare.etcd_config.parent / "peer.crt").read_bytes() == own


def test_a_second_member_that_will_not_start_is_said_to_cost_quorum_and_a_rerun_brings_it_back(
    make_lab, lift
):
    lab = make_lab(members=1, spare=2, tls=False)
    with script_begins_with(lab.spares[0].launcher("etcd"), "exit 1"):
        assert "NO QUORUM until etcd2 starts" in lift("scale-up", lab.cluster_file, "--yes", expect=1).err
    lift("scale-up", lab.cluster_file, "--yes")
    lift("upgrade", lab.cluster_file, "--yes")
    assert len(content(lab, lab.spares[1])[1]) >= 100


def test_a_killed_replacement_resumes_and_a_reinstalled_host_gets_its_files_back(make_lab, lift):
    lab = make_lab(etcd="3.4")
    before, ids, (_, second, third) = content(lab, lab.hosts[0]), member_ids(lab), lab.hosts

    convert_offline(lab, second)
    problems = lift("health", lab.cluster_file, "--json", expect=3).json["problems"]
    assert problems[0].startswith("etcd2 differs from etcd1 and etcd3")
    config = second.etcd_config.read_text()
    second.etcd_config.write_text(config.replace("ETCD_INITIAL_ADVERTISE", "#"))
    assert second.peer_url in lift("replace-member", lab.cluster_file, "etcd2", "--yes", expect=2).err
    second.etcd_config.write_text(config)
    kill_at(second, "start", "replace-member", lab.cluster_file, "etcd2")
    lift("replace-member", lab.cluster_file, "etcd2", "--yes")
    assert member_ids(lab)["etcd2"] != ids["etcd2"] and content(lab, second) == before
    assert list(second.data_dir.glob("member.etcdlift-*/wal/*.wal"))
    assert lift("replace-member", lab.cluster_file, "etcd2", "--yes", "--json").json["changed"] is False

    third.stop()
    for path in (third.data_dir, third.etcd_config.parent, third.binary):
        path.rename(f"{path}.lost")
    given = f"binary: {third.binary}\n"
    extra = {"data_dir": third.data_dir, "peer_url": third.peer_url, "client_url": third.client_url}
    more = "".join(f"    {name}: {value}\n" for name, value in extra.items())
    lab.cluster_file.write_text(lab.cluster_file.read_text().replace(given, given + more))
    lift("replace-member", lab.cluster_file, "etcd3", "--yes")
    assert len(member_ids(lab)) == 3 and content(lab, third) == before
