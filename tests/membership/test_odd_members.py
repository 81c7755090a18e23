"""Members that differ from the others, and member lists that differ from the cluster file."""

import pytest

from etcdlift.etcd.v3 import rpc
from etcdlift.lab.host import wait_for
from etcdlift.operations.membership.leave import CORRUPT
from tests.harness.applications import free_port
from tests.harness.cluster_file import configure, editing
from tests.harness.damage import SMALL_SNAPSHOTS, damage_v2, damage_v3
from tests.harness.engine import open_cluster
from tests.harness.health import REMEDIATE
from tests.harness.members import member_ids, ruin
from tests.harness.stores import V2, equal_v3
from tests.harness.upkeep import leader, status

pytestmark = pytest.mark.slow

AT_ONCE = {"unhealthyConditions": [{"type": "Ready", "status": "False", "timeout": "0s"}]}


def problems(lift, cluster):
    return lift("health", cluster, "--json", expect=3).json["problems"]


def raise_corrupt(lab, host):
    kinds = rpc.AlarmRequest
    request = kinds(action=kinds.ACTIVATE, memberID=member_ids(lab)[host.name], alarm=CORRUPT)
    with open_cluster(lab.cluster_file) as cluster:
        cluster.members[0].api.v3.call("Alarm", request)


def make_leader(lab, host):
    target = status(lab, host)["header"]["member_id"]
    lab.etcdctl("move-leader", f"{target:x}", host=leader(lab))


@pytest.fixture
def lab(make_lab):
    lab = make_lab(etcd="3.4", keys=5, tls=False, etcd_settings=SMALL_SNAPSHOTS)
    lab.etcdctl("put", "key", "sound-in-v3")
    return lab


def test_only_the_damaged_member_is_replaced_and_its_alarm_ends_with_it(lab, lift):
    damaged, cluster = lab.hosts[0], lab.cluster_file
    damage_v3(lab, damaged, "sound-in-v3", "rotten-data")
    make_leader(lab, damaged)
    ids = member_ids(lab)
    (problem,) = problems(lift, cluster)
    assert problem.startswith("etcd1 ")
    for command in ("replace-member", "remove-member"):
        assert "replace-member CLUSTER etcd1" in lift(command, cluster, "etcd2", "--yes", expect=2).err
    assert member_ids(lab) == ids

    raise_corrupt(lab, damaged)
    lift("replace-member", cluster, "etcd1", "--yes")
    assert not lab.etcdctl("alarm", "list").strip()
    assert equal_v3(lab)["key"]["value"] == b"sound-in-v3"
    lift("health", cluster)


def test_a_member_that_differs_in_v2_is_named_and_removed_with_its_alarm(lab, lift):
    damaged, cluster = lab.hosts[0], lab.cluster_file
    V2(lab).put("/key", "sound-in-v2")
    damage_v2(lab, damaged, "sound-in-v2", "rotten-data")
    (problem,) = problems(lift, cluster)
    assert problem.startswith("etcd1 ") and "v2" in problem

    raise_corrupt(lab, damaged)
    lift("remove-member", cluster, "etcd1", "--yes")
    lab.etcdctl("put", "takes", "writes", host=lab.hosts[1])


def test_no_member_gets_its_data_from_two_that_differ(lab, lift):
    damaged, lost = lab.hosts[0], lab.hosts[2]
    damage_v3(lab, damaged, "sound-in-v3", "rotten-data")
    make_leader(lab, damaged)
    ids = member_ids(lab)
    lost.stop()
    ruin(lost)
    assert "differ" in lift("replace-member", lab.cluster_file, lost.name, "--yes", expect=2).err
    ran = lift("health", configure(lab, health=AT_ONCE), *REMEDIATE, "--json", expect=3)
    assert "not replaced" in ran.json["actions"][0]
    assert member_ids(lab) == ids


def test_health_names_members_on_no_listed_host_and_brings_back_none_that_was_removed(lab, lift):
    url = f"http://127.0.0.1:{free_port()}"
    with editing(lab, lab.folder / "short.yaml") as document:
        del document["etcd"]["hosts"][1:]
    assert "etcd2" in " ".join(problems(lift, lab.folder / "short.yaml"))

    add = ("member", "add", "learner", "--learner", f"--peer-urls={url}")
    wait_for(lambda: "added" in lab.etcdctl(*add, check=False), "etcd to take a learner")
    (problem,) = problems(lift, lab.cluster_file)
    assert "never started" in problem and url in problem
    lift("remove-member", lab.cluster_file, f"{member_ids(lab)[None]:x}", "--yes")

    lab.hosts[2].stop()
    lab.etcdctl("member", "remove", f"{member_ids(lab)['etcd3']:x}")
    found = lift("health", configure(lab, health=AT_ONCE), *REMEDIATE, "--json", expect=3).json
    assert not found["actions"] and "etcd3 is no member" in found["targets"][2]["held"]
    assert sorted(member_ids(lab)) == ["etcd1", "etcd2"]


def test_a_member_that_is_registered_under_an_old_peer_url_is_named_before_a_scale_up(make_lab, lift):
    lab = make_lab(members=1, spare=2, keys=5, tls=False)
    member = f"{member_ids(lab)['etcd1']:x}"
    lab.etcdctl("member", "update", member, f"--peer-urls=http://127.0.0.1:{free_port()}")
    error = lift("scale-up", lab.cluster_file, "--yes", "--json", expect=2).json["error"]
    words = f"member update {member} --peer-urls={lab.hosts[0].peer_url}"
    assert f"etcdctl {words}`" in error and not lab.spares[0].binary.exists()

    lab.etcdctl(*words.split())
    assert "add --yes" in lift("scale-up", lab.cluster_file, expect=2).err
