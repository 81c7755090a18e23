"""Rehearsals, in which a lab is the real cluster."""

import json
import os
import select
import signal
import socket
import ssl
from contextlib import ExitStack, suppress
from pathlib import Path

import pyrage
import pytest

from etcdlift.lab.host import wait_for
from tests.harness.auth import PASSWORD, ROOT
from tests.harness.cluster_file import configure, set_section
from tests.harness.members import config_files, pids, running
from tests.harness.releases import offer_script, release
from tests.harness.stores import V2, content
from tests.harness.writers import write_until_snapshot

pytestmark = pytest.mark.slow
PASSED = dict.fromkeys(("restore", "upgrade", "verify", "rollback"), "passed")


def copy_folder(lab):
    return lab.folder / "state/.rehearsal"


def copy_processes(lab):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str(copy_folder(lab)) in f"{(process / 'cwd').readlink()} {(process / 'cmdline').read_text()}":
                found.append(process)
    return found


def as_it_stands(lab):
    masters = [host.pid(service) for host in lab.hosts for service in host.master_services]
    return pids(lab), masters, running(lab), config_files(lab), content(lab, lab.hosts[0])


def test_a_copy_is_migrated_upgraded_verified_and_rolled_back_and_the_cluster_is_as_it_was(make_lab, lift):
    settings = {"snapshot-count": "5000", "cors": "http://127.0.0.1:1"}
    lab = make_lab(profile="openshift", writer_rate=0, ttl_share=0, etcd_settings=settings)
    configure(lab)
    lab.offer("3.3")
    V2(lab).put("/kubernetes.io/_hidden", "a stored secret", ttl=3000)
    before, planned = as_it_stands(lab), lift("plan", lab.cluster_file, "--to", "3.3", "--json").json

    ran = lift("rehearse", lab.cluster_file, "--to", "3.3", "--json")
    result = ran.json
    assert result["rehearsal"]["stages"] == PASSED and result["rehearsal"]["members"] == 3
    assert [found["used"] for found in result["rehearsal"]["releases"]] == ["3.2.21", "3.3.15"]
    assert result["release"] == "3.3.15" and result["migration"] == planned["migration"]
    assert result["client_changes"] == planned["client_changes"] != []
    for own, expected in zip(result["leases"], planned["leases"], strict=True):
        assert own | {"leased": None} == expected and own["leased"] == own["must_expire"]
    assert "+ETCD_TRUSTED_CA_FILE=/etc/etcd/ca.crt" in result["config_drift"][0]["diff"]
    assert 0 < result["downtime"]["seconds"] < result["rehearsal"]["seconds"]["upgrade"]
    assert any(line.endswith("a secret: cors") for line in result["rehearsal"]["not_shown"])
    report = Path(result["report"]).read_text()
    assert "What a copy cannot show" in report and "Copy: Cut over" in report
    for text in (ran.out, ran.err, report):
        assert "a stored secret" not in text and ".rehearsal" not in text

    assert as_it_stands(lab) == before
    assert lift("status", lab.cluster_file, "--json").json["runs"] == []
    assert not copy_folder(lab).exists() and copy_processes(lab) == []


def test_it_finds_the_faults_that_the_upgrade_then_meets(make_lab, lift):
    lab = make_lab(members=1, etcd="3.3", keys=20, etcd_settings={"max-request-bytes": "100000"})
    configure(lab)
    offer_script(lab, "3.4", "echo 'panic: a planted fault' >&2; exit 2")
    V2(lab).put("/large", "x" * 200_000)
    before = as_it_stands(lab)

    found = lift("rehearse", lab.cluster_file, "--to", "3.4", "--json", expect=3).json["rehearsal"]
    assert [(fault["check"], "/large" in fault["what"]) for fault in found["faults"]] == [
        ("value-size", True)
    ]
    assert found["stages"] == PASSED | {"upgrade": "failed", "verify": "not run", "rollback": "not run"}
    assert as_it_stands(lab) == before
    assert "[value-size]" in lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes", expect=2).err

    V2(lab).send("DELETE", "/large")  # the next rehearsal must not go by the last one's backup
    before = as_it_stands(lab)
    ran = lift("rehearse", lab.cluster_file, "--to", "3.4", expect=3)
    assert "Upgrade: etcd1: " in ran.out and "panic: a planted fault" in ran.out
    assert "Leases" in ran.out and "again to resume" not in ran.out
    assert "ok  Copy: Undo the cut-over" in ran.err
    assert pids(lab) == before[0] and config_files(lab) == before[3]
    assert "a planted fault" in lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes", expect=1).err


def test_the_copy_admits_no_one_else_and_is_gone_after_a_kill_and_a_second_run_goes_on(
    make_lab, lift, killer
):
    lab = make_lab(members=1, tls=False, keys=20)
    configure(lab)
    lab.offer("3.3")
    child = killer.freeze("rehearse", lab.cluster_file, "--to", "3.3", at=["cut-over", 1, "before"])

    assert copy_folder(lab).stat().st_mode & 0o777 == 0o700
    config = (copy_folder(lab) / "hosts/0/etc/etcd/etcd.conf").read_text()
    urls = [line.partition("=")[2] for line in config.splitlines() if line.startswith("ETCD_LISTEN")]
    assert len(urls) == 2 and all(url.startswith("https://127.0.0.1:") for url in urls)
    for url in urls:
        stranger = ssl.create_default_context(cafile=copy_folder(lab) / "hosts/0/etc/etcd/ca.crt")
        with (
            socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 5) as plain,
            pytest.raises(ssl.SSLError, match=r"(?i)bad.certificate"),
        ):
            stranger.wrap_socket(plain, server_hostname="127.0.0.1").recv(1)
    assert lift("status", lab.cluster_file, "--json").json["lock"] is None

    assert copy_processes(lab)
    os.kill(child.pid, signal.SIGKILL)
    child.wait(-signal.SIGKILL)
    wait_for(lambda: not (copy_folder(lab).exists() or copy_processes(lab)), "the copy to go", 20)

    result = lift("rehearse", lab.cluster_file, "--json").json
    assert (result["release"], result["rehearsal"]["stages"]) == ("3.3.15", PASSED)
    backups = lift("backup", lab.cluster_file, "--list", "--json").json["backups"]
    assert [(b["id"], b["reason"]) for b in backups] == [(result["rehearsal"]["backup"], "rehearsal")]


@pytest.mark.parametrize("members_are_in", ["the log", "a snapshot"])
def test_a_stored_backup_is_rehearsed_with_no_connection_to_the_cluster(make_lab, lift, members_are_in):
    lab = make_lab(keys=20, etcd_settings={"snapshot-count": "100"})
    if members_are_in == "a snapshot":
        write_until_snapshot(lab)
    installs = {"install": f"touch {lab.folder}/ran {{version}}", "stage": f"touch {lab.folder}/ran"}
    configure(lab)
    set_section(lab, binaries=installs | {"releases": ["3.3.999"]})
    backup = lift("backup", lab.cluster_file, "--json").json["backup"]
    assert any(Path(backup["path"]).glob("data/member/snap/*.snap")) == (members_are_in == "a snapshot")
    lab.down()

    with ExitStack() as stack:
        ports = [port for host in lab.hosts for port in (host.ssh_port, host.client_port, host.peer_port)]
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", port))) for port in ports]
        target = ["--to", "3.3.999"] if members_are_in == "the log" else []
        result = lift("rehearse", lab.cluster_file, "--backup", backup["id"], *target, "--json").json
        assert select.select(listeners, [], [], 0)[0] == []
    assert result["rehearsal"]["stages"] == PASSED and not (lab.folder / "ran").exists()
    assert (f"etcd {release('3.3')} for 3.3.999" in result["summary"]) == bool(target)


def test_a_drill_restores_the_latest_encrypted_backup_of_a_moved_cluster_with_auth(
    make_lab, lift, monkeypatch, tmp_path
):
    lab, key = make_lab(members=1, etcd="3.4", keys=20), pyrage.x25519.Identity.generate()
    configure(lab, backup={"recipients": [str(key.to_public())]}, waive=["backup-identity"])
    lift("upgrade", lab.cluster_file, "--yes")
    for words in (("user", "add", ROOT), ("role", "add", "root"), ("user", "grant-role", "root", "root")):
        lab.etcdctl(*words)
    lab.etcdctl("auth", "enable")
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)
    backup = lift("backup", lab.cluster_file, "--json").json["backup"]

    for words in ([], ["--backup", "latest"]):
        assert "no identity is given" in lift("rehearse", lab.cluster_file, *words, expect=2).err
    (tmp_path / "key").write_text(str(key))
    monkeypatch.setenv("ETCDLIFT_BACKUP_IDENTITY", str(tmp_path / "key"))
    result = lift("rehearse", lab.cluster_file, "--backup", "latest", "--json").json
    assert result["rehearsal"]["backup"] == backup["id"] and "nothing to do" in result["summary"]
    assert result["rehearsal"]["stages"] == PASSED | {"rollback": "not run"}
    assert PASSWORD not in json.dumps(result, ensure_ascii=False)

    Path(backup["path"], "data/member/snap/db.age").write_bytes(b"cut short")
    assert "is damaged" in lift("rehearse", lab.cluster_file, "--backup", "latest", expect=2).err
    assert not copy_folder(lab).exists()
