"""The cluster file is compared with etcd's member list, and with the journal where no member answers."""

import pytest

from etcdlift.lab.host import wait_for
from tests.harness.cluster_file import configure, editing
from tests.harness.engine import open_cluster
from tests.harness.members import pids
from tests.harness.stores import equal_v3

pytestmark = pytest.mark.slow


def listing_one(lab, **top):
    with editing(lab, lab.cluster_file.with_name("one.yaml")) as document:
        del document["etcd"]["hosts"][1:]
        document.update(top)
    return lab.cluster_file.with_name("one.yaml")


def test_a_file_that_lists_one_of_three_members_splits_nothing(make_lab, lift):
    lab = make_lab(keys=5, tls=False)
    first, *others = lab.hosts
    lift("backup", configure(lab))
    lab.etcdctl("put", "/later", "x")
    before = pids(lab)
    one = listing_one(lab, waive=["unlisted-members"])  # which cannot cover members that run
    for command in (
        "restore latest --yes",
        "backup",
        "rollback --yes",
        "renew-certs --yes",
        "v2-usage",
        "config",
    ):
        name, *flags = command.split()
        err = lift(name, one, *flags, expect=2).err
        assert all(f"{host.name} (" in err for host in others), command
    for command in ("health", "verify", "status"):
        ran = lift(command, one, expect=None)
        assert ran.status and others[0].name in ran.out + ran.err, command
    assert pids(lab) == before

    first.stop()
    err = lift("restore", listing_one(lab), "latest", "--yes", expect=2).err
    assert "journal" in err and others[0].name in err
    for journal in lab.folder.rglob("journal*.json"):
        journal.unlink()
    assert "initial-cluster" in lift("restore", listing_one(lab), "latest", "--yes", expect=2).err
    first.start()
    lab.wait_healthy()
    assert "/later" in equal_v3(lab)


def test_a_survivor_is_restored_alone_once_the_others_are_vouched_for(make_lab, lift):
    lab = make_lab(keys=5, tls=False)
    lift("backup", configure(lab))
    for host in lab.hosts[1:]:
        host.power_off()
    with open_cluster(lab.cluster_file) as cluster:
        survivor = cluster.members[0].api.v3
        wait_for(lambda: not survivor.status().leader_id, "the survivor to miss its leader")
    assert "unlisted-members" in lift("restore", listing_one(lab), "latest", "--yes", expect=2).err
    lift("restore", listing_one(lab, waive=["unlisted-members"]), "latest", "--yes")
    lift("backup", listing_one(lab))


def test_an_older_file_does_not_bring_a_removed_member_back(make_lab, lift):
    lab = make_lab(keys=5, tls=False)
    older = configure(lab, lab.cluster_file.with_name("older.yaml"))
    gone = lab.hosts[2]
    lift("remove-member", lab.cluster_file, gone.name, "--yes")
    assert f"{gone.name} is no member" in lift("restore", older, "latest", "--yes", expect=2).err
    assert gone.pid() is None


def test_new_hosts_do_not_stand_in_for_members_that_the_file_lacks(make_lab, lift):
    lab = make_lab(keys=5, tls=False, spare=2)
    lift("backup", configure(lab))
    lift("restore", lab.cluster_file, "latest", "--yes")
    before = pids(lab)
    beside_empty_hosts = listing_one(lab)
    as_before_a_scale_up = lab.cluster_file.with_name("older.yaml")
    with editing(lab, as_before_a_scale_up) as document:
        first, *others = document["etcd"]["hosts"]
        document["etcd"].update(hosts=[first], new_hosts=others)
    for file in (beside_empty_hosts, as_before_a_scale_up):
        err = lift("rollback", file, "--discard-writes", "--yes", expect=2).err
        assert all(f"{host.name} (" in err for host in lab.hosts[1:])
    assert "no listed host" in lift("backup", beside_empty_hosts, expect=2).err
    assert pids(lab) == before
