"""Two clusters with one name and one backup store, as when a cluster file is copied for a drill."""

import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from etcdlift.cluster.state.envelope import decode, encode
from etcdlift.cluster.state.journal import Journal
from etcdlift.operations.backup.manifest import Manifest
from tests.harness.cluster_file import configure
from tests.harness.old_documents import as_released
from tests.harness.processes import kill_with_watchdog
from tests.harness.stores import V2

pytestmark = pytest.mark.slow


@pytest.fixture
def pair(make_lab, tmp_path):
    """They also share the control machine's state folder, which goes by the name."""
    labs = [make_lab(members=1, tls=False, keys=0) for _ in range(2)]
    for lab, word in zip(labs, ("real", "drill"), strict=True):
        configure(lab, state_dir=str(tmp_path / "state"), backup={"url": str(tmp_path / "store"), "keep": 1})
        V2(lab).put("/whose", word)
    return labs


def whose(lab):
    return V2(lab).store()["/whose"][0]


def reinstall(lab):
    for host in lab.hosts:
        host.stop()
        shutil.rmtree(host.data_dir)
        shutil.rmtree(host.state_dir, ignore_errors=True)


def owners(lift, lab):
    return {b["id"]: b["owner"] for b in lift("backup", lab.cluster_file, "--list", "--json").json["backups"]}


def test_a_drill_neither_prunes_nor_chooses_the_real_clusters_backups(pair, lift, tmp_path):
    real, drill = pair
    drills = lift("backup", drill.cluster_file, "--json").json["backup"]
    reals = lift("backup", real.cluster_file, "--json").json
    assert reals["deleted"] == []
    reals = reals["backup"]
    assert owners(lift, drill) == {drills["id"]: "this", reals["id"]: "other"}
    assert lift("restore", drill.cluster_file, "latest", "--yes", "--json").json["restored"] == drills["id"]

    reinstall(drill)
    shutil.rmtree(drills["path"])
    (own_journal,) = (tmp_path / "state").glob("journal.json")
    own_journal.unlink()  # which leaves only the real cluster's
    assert reals["id"] in lift("restore", drill.cluster_file, "latest", "--yes", expect=2).err
    document = YAML().load(drill.cluster_file)
    configure(drill, etcd={"hosts": [{**document["etcd"]["hosts"][0], "peer_url": drill.hosts[0].peer_url}]})
    ran = lift("restore", drill.cluster_file, reals["id"], "--yes")
    assert "another cluster" in ran.out + ran.err and whose(drill) == "real"
    assert lift("backup", drill.cluster_file, "--json").json["deleted"] == []
    assert lift("backup", real.cluster_file, "--json").json["deleted"] == [reals["id"]]


def test_with_hosts_reinstalled_and_no_journal_the_cluster_finds_its_own_backups(pair, lift, tmp_path):
    real, drill = pair
    reals = lift("backup", real.cluster_file, "--json").json["backup"]
    drills = lift("backup", drill.cluster_file, "--json").json["backup"]
    reinstall(real)
    shutil.rmtree(tmp_path / "state")
    lift("restore", real.cluster_file, "latest", "--yes")
    assert whose(real) == "real"
    newest = lift("backup", real.cluster_file, "--json").json
    assert newest["deleted"] == [reals["id"]]

    shutil.rmtree(tmp_path / "state")  # and now the journal alone is lost
    shutil.rmtree(real.hosts[0].state_dir)
    assert lift("backup", real.cluster_file, "--json").json["deleted"] == [newest["backup"]["id"]]
    assert Path(drills["path"]).exists()


def test_backups_and_a_journal_of_the_first_release_are_told_apart_too(pair, lift, tmp_path):
    real, drill = pair
    drills, reals = (lift("backup", lab.cluster_file, "--json").json["backup"] for lab in (drill, real))
    for backup in (drills, reals):
        as_released(Path(backup["path"], "manifest.json"))
    for journal in (*tmp_path.glob("state/journal*"), real.hosts[0].state_dir / "journal.json"):
        journal.unlink()
    manifest = decode(Manifest, Path(reals["path"], "manifest.json").read_bytes(), "")
    local = tmp_path / "state/journal.json"
    local.write_bytes(encode(Journal(cluster_ids=[manifest.cluster_id], sequence=5)))
    as_released(local)

    reinstall(drill)
    assert lift("restore", drill.cluster_file, "latest", "--yes", "--json").json["restored"] == drills["id"]
    assert lift("backup", drill.cluster_file, "--json").json["deleted"] == [drills["id"]]
    assert lift("backup", real.cluster_file, "--json").json["deleted"] == [reals["id"]]


def test_a_backup_under_way_keeps_its_folder_and_a_killed_one_is_cleared_away(pair, lift, killer, tmp_path):
    real, drill = pair
    run = killer.freeze("upgrade", real.cluster_file, "--yes", at=("backup", 1, "during"))
    (folder,) = tmp_path.glob("store/*/.work-*")
    lift("backup", drill.cluster_file)
    assert folder.exists()
    kill_with_watchdog(run.pid)
    run.wait()
    lift("backup", real.cluster_file)
    assert not folder.exists()
