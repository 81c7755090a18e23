"""What a backup must be before a run relies on it, and what a backup that cannot be taken says."""

import time
from pathlib import Path
from uuid import uuid4

import fsspec
import pyrage
import pytest

from etcdlift.base import LiftError, Transient
from etcdlift.cluster.state.envelope import encode
from etcdlift.operations.backup.manifest import StoredFile
from etcdlift.operations.backup.store import BackupStore
from etcdlift.operations.backup.take import config_name
from etcdlift.spec.credentials import IDENTITY_VARIABLE
from tests.harness.cluster_file import configure, set_section
from tests.harness.engine import open_cluster
from tests.harness.members import config_files, pids
from tests.harness.stores import v3_store

pytestmark = pytest.mark.slow
PUBLIC = str(pyrage.x25519.Identity.generate().to_public())


def test_a_backup_leaves_the_machine_only_encrypted_unless_the_file_says_otherwise(make_lab, lift):
    from etcdlift import blocks

    lab = make_lab(members=1, tls=False, keys=5)
    name, before = uuid4().hex, pids(lab)
    cluster = configure(lab, backup={"url": f"memory://{name}"})
    for command in (["backup"], ["rehearse"], ["upgrade", "--yes"], ["restart", "--yes"], ["preflight"]):
        ran = lift(*command, cluster, expect=2)
        assert "[backup-encryption]" in ran.out + ran.err
    blocks.BackupStore(url=f"memory://{name}").save(f"t-{name}")
    set_section(lab, backup={"store": f"t-{name}"}, waive=["backup-encryption"])
    assert "unencrypted: true" in lift("backup", cluster, expect=2).err
    assert not fsspec.filesystem("memory").exists(name) and pids(lab) == before

    for allowed in ({"unencrypted": True}, {"recipients": [PUBLIC]}):
        set_section(lab, backup={"url": f"memory://{name}", **allowed})
        lift("backup", cluster)


def test_no_point_of_no_return_is_passed_on_a_backup_that_cannot_be_opened(make_lab, lift, monkeypatch):
    monkeypatch.delenv(IDENTITY_VARIABLE, raising=False)
    lab = make_lab(members=1, tls=False, keys=5)
    cluster = configure(lab, backup={"recipients": [PUBLIC]})
    assert "[backup-identity]" in lift("upgrade", cluster, "--yes", expect=2).err
    assert not v3_store(lab)
    lift("restart", cluster, "--yes")  # which deletes nothing

    lift("upgrade", configure(lab, waive=["backup-identity"]), "--yes")
    lab.etcdctl("put", "/lab/late", "x")
    configure(lab, waive=[])
    for command in (["purge-v2"], ["rollback", "--discard-writes"]):
        assert "[backup-identity]" in lift(*command, cluster, "--yes", expect=2).err
    assert "/lab/late" in v3_store(lab)


@pytest.mark.usefixtures("short_watch")
def test_no_point_of_no_return_is_passed_on_a_backup_that_lacks_configs(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=5, profile="openshift", writer_rate=1)
    cluster = configure(lab)
    lift("upgrade", cluster, "--yes")
    lab.hosts[0].node_config.unlink()
    lab.hosts[0].node_config.mkdir()  # which cannot be read, even by root

    assert lab.hosts[0].name in lift("backup", cluster, "--json").json["backup"]["lacks"][0]
    assert "[backup-configs]" in lift("purge-v2", cluster, "--yes", expect=2).err
    lift("purge-v2", configure(lab, waive=["backup-configs"]), "--yes")


def test_a_backup_in_an_interrupted_downtime_has_the_configs_that_go_with_its_data(make_lab, lift, killer):
    lab = make_lab(members=1, tls=False, keys=5, profile="openshift", writer_rate=1)
    cluster, master = configure(lab), lab.hosts[0].master_config
    on_v2 = config_files(lab)[master]
    killer.kill("upgrade", cluster, "--yes", at=("client-config", 1, "after"))
    assert master.read_bytes() != on_v2
    backup = lift("backup", cluster, "--json").json["backup"]
    lift("upgrade", cluster, "--yes")

    lift("restore", cluster, backup["id"], "--yes")
    assert master.read_bytes() == on_v2


def test_a_stored_backup_whose_config_names_v3_before_the_cut_over_is_not_believed(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=5, profile="openshift", writer_rate=1)
    cluster, host = configure(lab), lab.hosts[0]
    on_v2 = host.master_config.read_bytes()
    folder = Path(lift("upgrade", cluster, "--yes", "--json").json["backup"]["path"])
    manifest = BackupStore(str(folder.parent), {}).manifest(folder.name)
    name = config_name(host.name, str(host.master_config))
    (folder / name).write_bytes(host.master_config.read_bytes())
    manifest.files[name] = StoredFile.of(folder / name)
    (folder / "manifest.json").write_bytes(encode(manifest, 1))

    assert "at v2 yourself" in lift("restore", cluster, folder.name, "--yes", expect=2).err
    host.master_config.write_bytes(on_v2)
    lift("restore", cluster, folder.name, "--yes")
    assert host.master_config.read_bytes() == on_v2


def test_a_backup_in_an_interrupted_rebuild_is_marked(make_lab, lift, killer):
    lab = make_lab(members=1, tls=False, keys=5, profile="openshift", writer_rate=1)
    cluster = configure(lab)
    killer.kill("upgrade", cluster, "--yes", "--strategy", "rebuild", at=("start-etcd", 1, "after"))
    assert "rebuild" in lift("backup", cluster, "--json", expect=3).json["backup"]["marks"][0]


def test_the_json_of_an_upgrade_names_its_first_backup_and_lists_all(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=5)
    lab.offer("3.3")
    result = lift("upgrade", configure(lab), "--to", "3.3", "--yes", "--json").json
    assert result["backup"]["reason"] == "before upgrade"
    assert result["backups"][0] == result["backup"] and len(result["backups"]) == 2
    assert all(Path(backup["path"]).is_dir() for backup in result["backups"])

    lab.offer("3.4")
    result = lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes", "--json").json
    assert len(result["backups"]) == 1, "a hop that comes first needs no second backup"
    lift("rollback", lab.cluster_file, "--yes")
    assert lab.get_json("/version")["etcdserver"].startswith("3.3")


@pytest.mark.parametrize("etcd", ["3.2", "3.5"])
def test_a_user_without_the_root_role_is_told_so(make_lab, lift, monkeypatch, etcd):
    lab = make_lab(members=1, tls=False, keys=0, etcd=etcd)
    for words in (
        "user add root:secret",
        "role add root",
        "user grant-role root root",
        "user add app:secret",
        "role add app",
        "role grant-permission app readwrite --prefix /app",
        "user grant-role app app",
        "auth enable",
    ):
        lab.etcdctl(*words.split())
    monkeypatch.setenv("ETCDLIFT_ETCD_USER", "app")
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "secret")
    assert "root role" in lift("backup", lab.cluster_file, "--json", expect=2).json["next"]

    lab.etcdctl("--user", "root:secret", "role", "grant-permission", "app", "read", "--from-key", "")
    assert "root role" in lift("backup", lab.cluster_file, "--json", expect=2).json["next"]


def test_a_backup_without_quorum_says_so_at_once(make_lab, lift):
    lab = make_lab(members=3, tls=False, keys=0)
    for host in lab.hosts[1:]:
        host.stop()
    began = time.monotonic()
    refusal = lift("backup", lab.cluster_file, "--json", expect=2).json
    assert "quorum" in refusal["error"] and lab.hosts[1].name in refusal["error"]
    assert "etcdlift restore" in refusal["next"] and time.monotonic() - began < 60


def test_a_full_disk_on_the_control_machine_is_not_taken_for_a_fault_of_ssh(make_lab):
    lab = make_lab(members=1, tls=False, keys=0)
    with (
        open_cluster(lab.cluster_file) as cluster,
        pytest.raises(LiftError, match=r"control machine.*No space") as failure,
        cluster.members[0].host.open("echo data", "read", 10) as channel,
        open("/dev/full", "wb", buffering=0) as full,
    ):
        full.write(channel.recv(100))
    assert not isinstance(failure.value, Transient)
