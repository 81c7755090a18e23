"""Backups to a real S3-compatible server."""

import json
import socket
import subprocess

import pytest
import s3fs

from etcdlift.lab.binaries import conda_prefix
from etcdlift.lab.host import wait_for
from etcdlift.lab.lab import reserve_block
from tests.harness.cluster_file import configure
from tests.harness.stores import V2

pytestmark = pytest.mark.slow


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def s3(tmp_path, monkeypatch):
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "id", "secretKey": "key"}],
        "actions": ["Admin"],
    }
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with reserve_block() as guard:
        port = guard.getsockname()[1]
        command = [conda_prefix("seaweedfs==4.18") / "bin/weed", "server", "-s3", f"-dir={tmp_path}"]
        command += [
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            f"-s3.config={tmp_path}/s3.json",
            "-s3.port.iceberg=0",
        ]
        command += ["-master.volumeSizeLimitMB=16", "-master.telemetry=false", "-master.peers=none"]
        for number, part in enumerate(("s3", "master", "volume", "filer")):
            command += [f"-{part}.port={port + 1 + 2 * number}", f"-{part}.port.grpc={port + 2 + 2 * number}"]
        url = f"http://127.0.0.1:{port + 1}"
        for name, value in {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "key"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with (tmp_path / "log").open("w") as log:
            server = subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log)
        try:
            wait_for(
                lambda: "S3 API Server" in (tmp_path / "log").read_text() or server.poll(),
                "seaweedfs",
                timeout=90,
            )
            assert server.poll() is None, (tmp_path / "log").read_text()[-2000:]
            wait_for(lambda: listens(port + 1), "seaweedfs to listen")
            store = s3fs.S3FileSystem(use_listings_cache=False)
            store.mkdir("backups")
            yield store
        finally:
            server.kill()
            server.wait()


def test_backups_are_kept_pruned_checked_and_restored(s3, make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=100)
    cluster = configure(lab, backup={"url": "s3://backups/etcd", "keep": 1, "unencrypted": True})
    before = V2(lab).store()
    first, second = (lift("backup", cluster, "--json").json for _ in range(2))
    assert second["deleted"] == [first["backup"]["id"]]
    assert s3.du(first["backup"]["path"]) == 0 < s3.du(second["backup"]["path"])
    assert lift("backup", cluster, "--list", "--json").json["backups"] == [second["backup"]]
    assert not list((lab.folder / "state").rglob("db"))

    V2(lab).send("DELETE", "/lab", recursive="true")
    path = f"{second['backup']['path']}/data/member/snap/db"
    sound = s3.cat_file(path)
    s3.pipe_file(path, b"x" + sound[1:])
    assert "damaged" in lift("restore", cluster, "latest", "--yes", expect=2).err
    s3.pipe_file(path, sound)
    lift("restore", cluster, "latest", "--yes")
    assert V2(lab).store() == before
