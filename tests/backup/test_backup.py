import math
import shutil
import ssl
import tarfile
import urllib.request
from pathlib import Path

import pytest

from etcdlift.lab.host import wait_for
from tests.harness.cluster_file import configure
from tests.harness.processes import kill_with_watchdog
from tests.harness.stores import V2, equal_v3, lease

pytestmark = pytest.mark.live

SAMPLES = Path(__file__).parents[1] / "samples"
ANY_SERVER = urllib.request.HTTPSHandler(context=ssl._create_unverified_context())


def test_after_every_data_directory_is_destroyed_a_restore_brings_back_both_stores(make_lab, lift, killer):
    lab = make_lab(keys=300, etcd_settings={"snapshot-count": "120"})
    cluster, v2 = lab.cluster_file, V2(lab)
    v2.put("/_hidden/key", "x", ttl=5000)
    number = lab.etcdctl("lease", "grant", "700").split()[1]
    lab.etcdctl("put", "leased", "y", f"--lease={number}")
    lab.etcdctl("put", "/plain", "z")
    before = v2.store(["/_hidden"]), equal_v3(lab)
    terms = [host.log().count("became") for host in lab.hosts]

    folder = Path(lift("backup", cluster, "--json").json["backup"]["path"])

    assert [host.log().count("became") for host in lab.hosts] == terms  # the scratch etcd disturbed no one
    assert not [path for host in lab.hosts for path in host.state_dir.glob("scratch/*")]
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
    assert len(files) == 10  # each member's config and settings, the v2 snapshot, log, v3 file and manifest
    pids = [host.pid() for host in lab.hosts]
    for path in files:
        sound = path.read_bytes()
        path.write_bytes(sound[:200] + bytes([sound[200] ^ 1]) + sound[201:])
        assert "damaged" in lift("restore", cluster, "latest", "--yes", expect=2).err
        path.write_bytes(sound)
    assert [host.pid() for host in lab.hosts] == pids

    v2.put("/later", "not in the backup")
    for host in lab.hosts:
        host.power_off()
        shutil.rmtree(host.data_dir)
        host.start("sshd")
    killer.kill("restore", cluster, "latest", "--yes", at=("swap-data", 1, "during"))
    lift("restore", cluster, "latest", "--yes")
    for host in lab.hosts:
        assert V2(lab, host).store(["/_hidden"]) == before[0]
    assert equal_v3(lab) == before[1]
    assert lease(lab, int(number, 16))[0] == 700
    assert "no earlier data" in lift("rollback", cluster, "--yes", expect=2).err


def test_retention_spares_what_an_open_run_needs(make_lab, lift, killer):
    lab = make_lab(members=1, tls=False, keys=5)
    cluster = configure(lab, backup={"keep": 1, "url": str(lab.folder / "kept")})
    killer.kill("upgrade", cluster, "--yes", at=("copy first", 1, "before"))

    def listed():
        return [backup["id"] for backup in lift("backup", cluster, "--list", "--json").json["backups"]]

    (needed,) = listed()
    first, second = (lift("backup", cluster, "--json").json for _ in range(2))
    assert second["deleted"] == [first["backup"]["id"]]
    assert second["summary"].endswith(f"Retention deleted 1 older backup: {first['backup']['id']}.")
    assert "Retention" not in first["summary"]
    assert listed() == [needed, second["backup"]["id"]]


def test_a_scratch_etcd_admits_no_one_else_and_ends_with_a_killed_run(make_lab, killer):
    lab = make_lab(members=1, tls=False, keys=5)
    run = killer.freeze(
        "upgrade", configure(lab), "--yes", "--strategy", "rebuild", at=("copy first", 1, "after")
    )
    (pid_file,) = lab.hosts[0].state_dir.glob("scratch/*/pid")
    process = Path("/proc", pid_file.read_text().strip())
    (url,) = (
        w.partition("=")[2] for w in (process / "cmdline").read_text().split("\0") if "listen-client" in w
    )
    with pytest.raises(OSError, match="certificate"):
        urllib.request.build_opener(urllib.request.ProxyHandler({}), ANY_SERVER).open(f"{url}/version")
    kill_with_watchdog(run.pid)
    wait_for(lambda: not process.exists() and not pid_file.parent.exists(), "the scratch etcd to end")


def test_a_backup_of_format_1_restores(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    with tarfile.open(SAMPLES / "backup-format-1.tar.gz") as archive:
        archive.extractall(lab.folder / "old", filter="data")
    (folder,) = (lab.folder / "old").iterdir()
    given = f"binary: {lab.hosts[0].binary}\n"  # the sample's host had another port
    text = lab.cluster_file.read_text().replace(given, f"{given}    peer_url: {lab.hosts[0].peer_url}\n")
    lab.cluster_file.write_text(text)
    lift("restore", lab.cluster_file, folder, "--yes")
    assert V2(lab).store(["/_hidden"]) == {"/plain": ("v2", math.inf), "/_hidden": ("v2", math.inf)}
    assert equal_v3(lab)["/native"]["value"] == b"v3"


def test_a_restore_refuses_a_doubtful_peer_url_and_a_store_that_would_not_be_served(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=5, etcd="3.4")
    host, cluster = lab.hosts[0], configure(lab)
    lab.etcdctl("put", "native", "x")
    lift("upgrade", cluster, "--yes")
    config = host.etcd_config.read_text()
    for old, new, refusal in (
        (host.peer_url, "http://127.0.0.1:1", f"was {host.peer_url} in the backup"),
        ("ENABLE_V2=true", "ENABLE_V2=false", "would not serve"),
    ):
        host.etcd_config.write_text(config.replace(old, new))
        assert refusal in lift("restore", cluster, "latest", "--yes", expect=2).err
