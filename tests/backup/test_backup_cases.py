"""Backups of a cluster that is full or busy, and those that a way back needs."""

import base64
import http.client
import json
import threading
import time
from pathlib import Path

import pytest

from etcdlift.etcd.snap import newest_snap
from etcdlift.run.scratch import DUMPING, scratch_etcd, write_v2_store
from tests.harness.cluster_file import configure
from tests.harness.engine import open_run
from tests.harness.releases import offer_script
from tests.harness.stores import V2, v3_store

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("short_watch")
def test_retention_keeps_the_ways_back_and_prunes_the_rest(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=5)
    cluster, before = configure(lab, backup={"keep": 1}), V2(lab).store()
    on_v2 = lift("upgrade", cluster, "--yes", "--json").json["backup"]["id"]
    unpurged = lift("purge-v2", cluster, "--yes", "--json").json["backup"]["id"]
    plain = lift("backup", cluster, "--json").json
    assert plain["deleted"] == []
    assert lift("backup", cluster, "--json").json["deleted"] == [plain["backup"]["id"]]
    assert {on_v2, unpurged} <= set(lift("backup", cluster, "--list", "--json").json["kept"])
    lift("restore", cluster, on_v2, "--yes")
    assert V2(lab).store() == before
    assert unpurged in lift("backup", cluster, "--json").json["deleted"]


def test_a_resumed_rollback_backs_up_what_was_written_meanwhile(make_lab, lift, killer):
    lab = make_lab(members=1, tls=False, keys=5)
    cluster, key = configure(lab), next(lab.seeded()).key
    lift("upgrade", cluster, "--yes")
    lab.etcdctl("put", key, "early")
    killer.kill("rollback", cluster, "--yes", "--discard-writes", at=("undo", 1, "after"))
    lab.etcdctl("put", key, "late")
    lift("rollback", cluster, "--yes")
    assert key not in v3_store(lab)
    lift("restore", cluster, "latest", "--yes")
    assert v3_store(lab)[key]["value"] == b"late"


def test_a_resumed_run_does_not_rely_on_a_backup_that_is_damaged(make_lab, lift, killer):
    lab = make_lab(members=1, tls=False, keys=5)
    cluster = configure(lab)
    killer.kill("upgrade", cluster, "--yes", at=("copy first", 1, "before"))
    (first,) = lift("backup", cluster, "--list", "--json").json["backups"]
    Path(first["path"], "data/member/snap/db").write_bytes(b"damaged")
    assert lift("upgrade", cluster, "--yes", "--json").json["backup"]["id"] != first["id"]


@pytest.mark.parametrize("etcd", ["3.2", "3.5"])
def test_a_backup_under_nospace_works_and_names_the_alarm(make_lab, lift, etcd):
    lab = make_lab(members=1, tls=False, keys=0, etcd=etcd, etcd_settings={"quota-backend-bytes": "300000"})
    for number in range(40):
        if "OK" not in lab.etcdctl("put", f"/{number}", stdin=b"x" * 50_000, check=False):
            break
    assert "NOSPACE" in lab.etcdctl("alarm", "list")
    backup = lift("backup", lab.cluster_file, "--json").json["backup"]
    assert backup["v3_keys"] == len(v3_store(lab)) > 0
    assert backup["alarms"] == ["NOSPACE"]
    assert "NOSPACE" in lift("backup", lab.cluster_file, "--list").out


def test_compactions_do_not_fail_a_backup(make_lab, lift):
    lab, over = make_lab(members=1, tls=False, keys=5), threading.Event()
    connection = http.client.HTTPConnection("127.0.0.1", lab.hosts[0].client_port, timeout=20)

    def call(method, **request):
        connection.request("POST", f"/v3alpha/kv/{method}", json.dumps(request))
        return json.load(connection.getresponse())["header"]["revision"]

    def put_and_compact():
        number = 0
        while not over.wait(0.005):
            number += 1
            call("compaction", revision=call("put", key=base64.b64encode(b"/%d" % number).decode()))

    thread = threading.Thread(target=put_and_compact)
    thread.start()
    try:
        backup = lift("backup", lab.cluster_file, "--json").json["backup"]
        assert thread.is_alive()
    finally:
        over.set()
        thread.join()
    assert backup["v3_keys"] == backup["v3_revision"] - 1  # each revision has added one key
    lift("restore", lab.cluster_file, "latest", "--yes")
    assert len(v3_store(lab)) >= backup["v3_keys"] > 0


def test_a_scratch_etcd_that_dies_is_quoted_by_its_panic(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=1)
    broken = offer_script(lab, "3.2", "echo 'panic: the cause'; seq -f 'stack frame %g' 40; exit 2") / "etcd"
    broken.chmod(0o755)
    broken.replace(lab.hosts[0].binary)
    said = lift("backup", lab.cluster_file, expect=None).err
    assert "panic: the cause" in said and "stack frame" not in said


def test_the_etcd_that_writes_out_v2_takes_no_snapshot_after_snapshot(make_lab, lift, tmp_path):
    """With a million keys, of which some expire, a restore would never get its answer."""
    lab = make_lab(members=1, tls=False, keys=20)
    backup = Path(lift("backup", lab.cluster_file, "--json").json["backup"]["path"].removeprefix("file://"))
    with open_run(lab.cluster_file) as run:
        run.begin("restore")
        with scratch_etcd(member := run.members[0], backup / "data", DUMPING) as scratch:
            write_v2_store(member, scratch, scratch.api.v3.status().raft_index, tmp_path / "v2.json")
            written = newest_snap(member.host, scratch.snap_dir).index
            time.sleep(3)
            assert newest_snap(member.host, scratch.snap_dir).index == written
    assert b"/lab/sessions" in (tmp_path / "v2.json").read_bytes()
