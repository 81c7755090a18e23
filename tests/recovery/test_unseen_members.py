"""`restore` and `recover` beside members, auth and backups that the listed hosts know nothing of."""

import shutil

import pytest

from etcdlift.lab.host import wait_for
from tests.harness.auth import PASSWORD, ROOT
from tests.harness.cluster_file import configure, editing
from tests.harness.members import pids
from tests.harness.stores import v3_store

pytestmark = pytest.mark.slow


def test_a_file_with_as_many_hosts_as_members_but_other_ones_splits_nothing(make_lab, lift):
    lab = make_lab(etcd="3.4", spare=2, tls=False, keys=0)
    stale = configure(lab, lab.cluster_file.with_name("stale.yaml"))
    lift("scale-up", configure(lab), "--yes")
    for host in lab.hosts[:2]:
        lift("remove-member", lab.cluster_file, host.name, "--yes")
    lab.hosts[2].stop()
    err = " ".join(lift("restore", stale, "latest", "--yes", expect=2).err.split())
    assert "etcd runs on etcd4, etcd5" in err
    assert pids(lab) == [None] * 3


def test_a_majority_whose_peers_make_their_own_certificates_is_not_taken_for_lost(make_lab, lift):
    lab = make_lab(etcd="3.4", tls=False, keys=0)
    for host in lab.hosts:
        host.stop()
        config = host.etcd_config.read_text()
        for each in lab.hosts:
            config = config.replace(each.peer_url, each.peer_url.replace("http:", "https:"))
        host.etcd_config.write_text(f"{config}\nETCD_PEER_AUTO_TLS=true\n")
        shutil.rmtree(host.data_dir / "member")
    for host in lab.hosts:
        host.start()
    lab.wait_healthy()
    configure(lab)
    with editing(lab) as document:
        del document["etcd"]["hosts"][1:]
    lab.hosts[0].stop()
    assert "etcd still runs on" in lift("recover", lab.cluster_file, "--from", "etcd1", "--yes", expect=2).err


def test_a_survivor_that_missed_auth_being_turned_on_does_not_open_the_cluster(make_lab, lift, monkeypatch):
    lab = make_lab(etcd="3.4", tls=False, keys=0)
    survivor, *lost = lab.hosts
    survivor.stop()
    wait_for(lambda: lab.healthy(lost[0]), "a leader")
    for words in (["user", "add", ROOT], ["user", "grant-role", "root", "root"], ["auth", "enable"]):
        lab.etcdctl(*words, host=lost[0])
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)
    for host in lost:
        host.power_off()
    assert "auth-off" in lift("recover", configure(lab), "--from", "etcd1", "--yes", expect=None).err
    assert not survivor.pid()
    lift("recover", configure(lab, waive=["auth-off"]), "--from", "etcd1", "--yes")


def test_a_restore_that_was_given_up_does_not_hide_a_later_backup(make_lab, lift, killer):
    lab = make_lab(members=1, tls=False, keys=0)
    lift("backup", configure(lab))
    killer.kill("restore", lab.cluster_file, "latest", "--yes", at=("stage-data", 1, "after"))
    lab.etcdctl("put", "/later", "1")
    later = lift("backup", lab.cluster_file, "--json").json["backup"]["id"]
    assert later in lift("restore", lab.cluster_file, "latest", "--yes", expect=2).err
    lift("restore", lab.cluster_file, later, "--yes")
    assert "/later" in v3_store(lab)
