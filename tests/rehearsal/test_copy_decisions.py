"""What a copy is given, and what it is not. Nothing here starts etcd."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.base import LiftError, Refused, Release
from etcdlift.etcd import records, snap
from etcdlift.etcd.config.settings import SETTINGS
from etcdlift.etcd.wal import Decoder, WalWriter
from etcdlift.lab.host import LabHost, wait_for
from etcdlift.operations.backup.member_settings import read_settings
from etcdlift.operations.rehearsal import place
from etcdlift.operations.rehearsal.programs import NotToBeHad, obtain, on_the_way
from etcdlift.operations.rehearsal.result import Rehearsal
from etcdlift.operations.rehearsal.settings import harmless_settings, left_out, settings_of_copy
from etcdlift.operations.rehearsal.source import disconnect
from etcdlift.operations.rehearsal.stand_ins import offline_profile
from etcdlift.operations.versions.planner import Target
from etcdlift.run.scratch import WAL
from etcdlift.spec.binaries import BinarySource
from etcdlift.spec.cluster import PROFILE_NAMES, ClusterSpec

HOST = LabHost("copy0", Path("/copy"), "member", "https", 1000)


@pytest.mark.parametrize("value", ["https://real:2379", "real:4317", "/var/real", "a real", "$(real)"])
def test_no_setting_brings_an_address_or_a_path_along(value):
    real = dict.fromkeys([*SETTINGS, "unknown"], value) | {"experimental-enable-v2v3": "/v2"}
    assert "real" not in str(settings_of_copy(real, Release(3, 3), HOST, [HOST]))


def test_limits_and_timing_are_carried_over_and_the_rest_is_named():
    kept = {"quota-backend-bytes": "1", "heartbeat-interval": "500", "feature-gates": "A=true,B=false"}
    named = {"discovery-srv": "example.com", "enable-distributed-tracing": "true", "wal-dir": "wal", "x": "1"}
    named |= {"auto-tls": "true", "peer-cert-allowed-cn": "etcd", "config-file": "etcd.yaml"}
    real = kept | named | {"name": "etcd1", "cert-file": "a.crt", "initial-cluster-token": "token"}
    assert (harmless_settings(real), left_out(real)) == (kept, set(named))


@pytest.mark.parametrize(
    ("real", "minor", "old"),
    [
        ({}, 2, False),
        ({"trusted-ca-file": "/a", "client-cert-auth": "false"}, 2, False),
        ({"ca-file": "/a"}, 3, True),
        ({"ca-file": "/a"}, 4, False),  # where it no longer demands anything
    ],
)
def test_both_ports_always_demand_a_certificate(real, minor, old):
    own = settings_of_copy(real, Release(3, minor), HOST, [HOST])
    assert ("ca-file" in own) == old != (own.get("client-cert-auth") == "true" and "trusted-ca-file" in own)
    assert own["peer-client-cert-auth"] == "true" and own["peer-trusted-ca-file"] == "/copy/etc/etcd/ca.crt"


@pytest.mark.parametrize("name", PROFILE_NAMES)
def test_a_stand_in_has_no_function_that_could_follow_an_address(name):
    profile = offline_profile(name)
    kept = {field.name for field in dataclasses.fields(profile) if callable(getattr(profile, field.name))}
    assert "layout" in kept and kept <= {"layout", "to_v3", "to_json", "to_protobuf", "merge_parts"}


HOSTS = st.sampled_from(["http://a", "https://[2001:db8::1]", "https://etcd-1.example.com", "unixs://a"])


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.lists(st.builds("{}:{}".format, HOSTS, st.integers(1, 65535)), min_size=1, max_size=7, unique=True))
def test_the_members_urls_leave_snapshot_and_log_and_stored_values_keep_theirs(tmp_path_factory, urls):
    data, member = tmp_path_factory.mktemp("data"), json.dumps({"peerURLs": urls}, separators=(",", ":"))
    nodes = {name: {"Path": f"/{name}", "Value": member} for name in "01"}
    file = data / "member/snap/1.snap"
    for path in (file, data / WAL):
        path.parent.mkdir(parents=True)
    file.write_bytes(snap.join(json.dumps(nodes, separators=(",", ":")).encode(), b"raft"))
    with (data / WAL).open("wb") as log:
        writer = WalWriter(log)
        for kind in (1, records.NORMAL):
            writer.write(records.ENTRY, records.Entry(type=kind, data=member.encode()))

    disconnect(data)
    store, metadata = snap.split(file.read_bytes())
    logged = [
        records.Entry.FromString(r.data).data.decode() for r in Decoder().feed((data / WAL).read_bytes())
    ]
    for membership, value in ([node["Value"] for node in json.loads(store).values()], logged[1:]):
        new = json.loads(membership)["peerURLs"]
        assert len(set(new)) == len(urls) and all(url.startswith("unix://x:") for url in new)
        assert (len(membership), value, metadata) == (len(member), member, b"raft")


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        ("3.2", "3.2.32"),
        ("3.4", "3.2.32 3.3.20 3.4.16"),
        ("3.4.9", "3.2.32 3.3.20 3.4.9"),
        ("3.4.10", "3.2.32 3.3.20"),  # so the copy's preflight says that it is not on offer
        ("3.1", ""),
    ],
)
def test_only_the_releases_on_the_way_are_fetched(to, expected):
    offered = set(map(Release.parse, ["3.1.12", "3.2.32", "3.3.20", "3.3.21", "3.4.9", "3.4.16", "3.5.16"]))
    assert " ".join(map(str, on_the_way(offered, Release(3, 2, 21), Target.parse(to)))) == expected


def test_a_build_that_does_not_run_here_and_has_no_substitute_is_refused(tmp_path):
    (folder := tmp_path / "offered/3.6.5").mkdir(parents=True)
    for name in ("etcd", "etcdctl"):
        (folder / name).write_bytes(b"\x7fELF for another processor")
    with pytest.raises(NotToBeHad, match=r"neither etcd 3\.6\.5 nor another 3\.6"):
        obtain(BinarySource(folder=str(folder.parent)), Release(3, 6, 5), tmp_path / "own")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("etcd.conf", '\ufeffETCD_DATA_DIR="/d"\r\nETCD_MAX_WALS=7\r\n'),
        ("etcd.yml", "data-dir: /d\nmax-wals: 7\n"),
    ],
)
def test_an_earlier_backup_gives_the_settings_in_its_config_files(tmp_path, name, text):
    (folder := tmp_path / "configs/etcd1/etc").mkdir(parents=True)
    (folder / name).write_bytes(text.encode())
    (folder / "etcd.service").write_text("[Service]\nExecStart=/usr/bin/etcd\n")
    (folder / "patroni.yml").write_text("name: db1\nscope: pg\n")
    found = read_settings(tmp_path, "etcd1")
    assert found.running == {"data-dir": "/d", "max-wals": "7"} and found.from_files_alone
    assert read_settings(tmp_path, "etcd2") is None


@pytest.mark.parametrize(("own", "joint"), [("", ""), ("mend it", "mend it. Otherwise ")])
def test_a_fault_loses_the_advice_that_holds_only_for_the_copy(own, joint):
    result, advice = Rehearsal(), "run `etcdlift upgrade` again to resume, or `etcdlift rollback` to undo it"
    error = LiftError("it broke", advice=joint + advice)
    error.remedy = own
    result.add_error("upgrade", error)
    assert [fault.advice for fault in result.faults] == [own]


class TestTheFolder:
    def test_it_goes_when_its_owner_is_killed(self, tmp_path):
        script = f"""from etcdlift.operations.rehearsal.place import *
with private_folder(ClusterSpec(name="a", state_dir={str(tmp_path)!r})) as folder:
    (folder / "secret").touch(); print(flush=True); input()"""
        with subprocess.Popen(
            [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as owner:
            owner.stdout.readline()
            assert (tmp_path / ".rehearsal/secret").exists()
            owner.kill()
        wait_for(lambda: not (tmp_path / ".rehearsal").exists(), "the folder to go", 10)

    def test_one_rehearsal_has_it_and_what_a_power_cut_left_is_deleted(self, tmp_path, monkeypatch):
        monkeypatch.setattr(place, "_CLEANING", 0)
        spec = ClusterSpec(name="a", state_dir=str(tmp_path))
        (tmp_path / ".rehearsal/left").mkdir(parents=True)
        with place.private_folder(spec) as folder:
            assert list(folder.iterdir()) == []
            (folder / "own").touch()
            with pytest.raises(Refused, match="another rehearsal"), place.private_folder(spec):
                pass
            assert (folder / "own").exists()
        assert not folder.exists()
