"""Backups of a cluster in trouble: they push no good backup out, and `latest` does not choose them."""

import shutil

import pytest

from etcdlift.etcd.v3 import rpc
from etcdlift.operations.backup.take import take_backup
from tests.harness.cluster_file import configure
from tests.harness.damage import damage_v3
from tests.harness.engine import open_cluster, open_run
from tests.harness.stores import V2, v3_store

pytestmark = pytest.mark.slow


def raise_corrupt_alarm(lab):
    with open_cluster(lab.cluster_file) as cluster:
        v3 = cluster.members[0].api.v3
        v3.call("Alarm", rpc.AlarmRequest(action=rpc.AlarmRequest.ACTIVATE, memberID=1, alarm=2))


def start_empty(lab):
    host = lab.hosts[0]
    host.stop()
    shutil.rmtree(host.data_dir)
    host.start()
    lab.wait_healthy(host)


def test_a_backup_under_a_corrupt_alarm_prunes_nothing_and_is_not_the_latest(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0, etcd="3.4")
    cluster = configure(lab, backup={"keep": 1})
    lab.etcdctl("put", "/key", "good")
    good = lift("backup", cluster, "--json").json["backup"]["id"]
    raise_corrupt_alarm(lab)

    marked = lift("backup", cluster, "--json", expect=3).json
    assert marked["deleted"] == [] and "CORRUPT" in marked["summary"]
    assert "CORRUPT" in marked["backup"]["marks"][0]
    ran = lift("restore", cluster, "latest", "--yes", "--json")
    assert ran.json["restored"] == good
    assert "CORRUPT" not in lab.etcdctl("alarm", "list") and v3_store(lab)["/key"]["value"] == b"good"


def test_data_that_went_back_fails_the_backup_unless_we_restored_it(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=10, ttl_share=0)
    cluster, before = configure(lab, backup={"keep": 1}), V2(lab).store()
    good = lift("backup", cluster, "--json").json["backup"]["id"]
    start_empty(lab)

    for _ in range(2):
        marked = lift("backup", cluster, "--json", expect=3).json
        assert marked["deleted"] == [] and good in marked["summary"]
    assert "[backup-history]" in lift("restart", cluster, "--yes", expect=2).err
    assert "[backup-marked]" in lift("restore", cluster, marked["backup"]["id"], "--yes", expect=2).err
    assert lift("restore", cluster, "latest", "--yes", "--json").json["restored"] == good
    assert V2(lab).store() == before
    restored = lift("backup", cluster, "--json").json
    assert good in restored["deleted"]

    start_empty(lab)  # under the cluster id from before the restore
    assert lift("backup", cluster, "--json", expect=3).json["deleted"] == []
    configure(lab, waive=["backup-history"])
    assert lift("backup", cluster, "--json").json["backup"]["marks"] == []


def test_hosts_that_have_lost_data_and_journal_are_not_taken_for_a_new_cluster_unasked(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=10)
    cluster = configure(lab, backup={"keep": 1, "url": str(lab.folder / "store")})
    good = lift("backup", cluster, "--json").json["backup"]["id"]
    start_empty(lab)
    shutil.rmtree(lab.hosts[0].state_dir)
    shutil.rmtree(lab.folder / "state")

    assert good in lift("backup", cluster, expect=2).err
    assert lift("backup", configure(lab, waive=["backup-history"]), "--json").json["deleted"] == []


def test_a_backup_is_taken_from_the_majority_and_names_the_odd_member(make_lab, lift):
    lab = make_lab(members=3, tls=False, keys=0)
    cluster = configure(lab, backup={"keep": 1})
    lab.etcdctl("put", "/key", "good-value")
    first = lift("backup", cluster, "--json").json["backup"]["id"]
    damage_v3(lab, lab.hosts[0], "good-value", "evil-value")

    taken = lift("backup", cluster, "--json", expect=3).json
    assert taken["deleted"] == [] and lab.hosts[0].name in taken["summary"] and not taken["backup"]["marks"]
    with open(f"{taken['backup']['path']}/data/member/snap/db", "rb") as file:
        assert b"good-value" in file.read()

    with open_run(cluster) as run:  # as a flow that names its source does
        run.begin("backup")
        assert take_backup(run, "backup", run.members[0]).source != lab.hosts[0].name

    damage_v3(lab, lab.hosts[1], "good-value", "also-wrong")
    marked = lift("backup", cluster, "--json", expect=3).json
    assert marked["deleted"] == [] and "majority" in marked["backup"]["marks"][0]
    assert first in lift("backup", cluster, "--list").out
