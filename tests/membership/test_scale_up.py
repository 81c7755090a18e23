import pytest

from etcdlift.base import Refused
from etcdlift.lab.host import wait_for
from etcdlift.operations.membership.template import place_of, template_from
from etcdlift.spec.load import load_cluster
from tests.harness.engine import open_cluster
from tests.harness.members import member_ids
from tests.harness.stores import content

pytestmark = pytest.mark.slow


def test_one_member_grows_to_three_with_issued_certificates_and_the_master_learns_of_them(make_lab, lift):
    lab = make_lab(members=1, spare=2, profile="openshift", writer_rate=2)
    master, (second, third) = lab.hosts[0], lab.spares
    lab.etcdctl("put", "in-v3", "yes")

    assert "add --yes" in lift("scale-up", lab.cluster_file, expect=2).err
    key = master.etcd_config.parent / "ca/ca.key"
    hidden = key.rename(lab.folder / "elsewhere.key")
    assert "etcd.ca_key" in lift("scale-up", lab.cluster_file, "--yes", expect=2).err
    assert not second.binary.exists() and len(member_ids(lab)) == 1
    lab.cluster_file.write_text(
        lab.cluster_file.read_text().replace("\netcd:\n", f"\netcd:\n  ca_key: {hidden}\n")
    )

    ran = lift("scale-up", lab.cluster_file, "--yes", "--json")
    assert [member["name"] for member in ran.json["members"]] == ["etcd1", "etcd2", "etcd3"]
    assert "PRIVATE KEY" not in ran.out + ran.err
    assert (second.etcd_config.parent / "peer.key").stat().st_mode & 0o777 == 0o600
    assert [host.name for host in load_cluster(lab.cluster_file).etcd_hosts] == ["etcd1", "etcd2", "etcd3"]
    wait_for(lambda: third.client_url in master.log("origin-master"), "the master to use the new URLs")
    assert lift("scale-up", lab.cluster_file, "--yes", "--json").json["changed"] is False

    master.stop("origin-master")
    assert content(lab, master) == content(lab, second) == content(lab, third)
    assert {write.key for write in lab.writes()} <= {key for key, *_ in content(lab, third)[0]}


def test_a_member_that_serves_only_loopback_is_not_repeated_on_the_network(make_lab):
    lab = make_lab(members=1, spare=2, tls=False, keys=0)
    with open_cluster(lab.cluster_file) as cluster:
        remote = {"address": "192.0.2.4", "client_url": None, "peer_url": None}
        joiner = cluster.member_on(cluster.spec.new_etcd_hosts[0])
        joiner.spec = joiner.spec.model_copy(update=remote)  # only its URLs are worked out
        with pytest.raises(Refused, match=r"http://192\.0\.2\.4:\d+ would open it"):
            place_of(joiner, template_from(cluster.members))
