"""`restore` from a file that `etcdctl snapshot save` has written."""

import gzip
import hashlib
import os
import random

import pytest

from etcdlift.base import Refused
from etcdlift.cluster.state.journal import Migration, StoreDigest
from etcdlift.operations.restore.snapshot import missed_waves, owner_by_urls
from etcdlift.operations.restore.snapshot_file import copy_checked
from tests.harness.cluster_file import configure
from tests.harness.masters import await_writes
from tests.harness.members import pids
from tests.harness.stores import V2, equal_v3, revision, v3_store


@pytest.mark.parametrize(
    ("theirs", "ours", "owner"),
    [
        ({"https://a:2380", "https://b:2380"}, {"https://b:2380", "https://c:2380"}, "this"),
        ({"https://a:2380"}, {"https://b:2380"}, "other"),
        (set(), {"https://b:2380"}, "other"),
        ({"http://localhost:2380"}, {"http://localhost:2380"}, "unknown"),
    ],
)
def test_whose_a_snapshot_is(theirs, ours, owner):
    assert owner_by_urls(theirs, ours) == owner


@pytest.mark.parametrize(
    ("marked", "at", "missed"),
    [((), 99, [1, 2]), ((), 100, [2]), ((1,), 5, [2]), ((1, 2), 5, []), ((), 200, [])],
)
def test_the_waves_that_a_snapshot_is_from_before(marked, at, missed):
    first = Migration(strategy="online", seal=StoreDigest(revision=100, keys=1, digest=""))
    second = Migration(strategy="online", seal=StoreDigest(revision=200, keys=1, digest=""), previous=first)
    assert [wave.number for wave in missed_waves(second.waves, marked, at)] == missed


def saved(lab, path):
    lab.etcdctl("snapshot", "save", str(path))
    return path


def values(lab):
    return {key: kv["value"] for key, kv in equal_v3(lab).items()}


@pytest.fixture(scope="module")
def small(make_module_lab):
    lab = make_module_lab(members=1, keys=0, tls=False)
    lab.etcdctl("put", "/a/one", "1")
    return lab


@pytest.mark.live
def test_each_bad_file_is_named_for_what_it_is(small, tmp_path):
    whole = saved(small, tmp_path / "whole.db").read_bytes()
    no_buckets = whole[:8192] + bytes(len(whole) - 8192 - 32)
    cases = [
        ("is empty", b""),
        ("no etcd v3 snapshot", b"name: a cluster file\n" * 9),
        ("is compressed", gzip.compress(whole)),
        ("is encrypted", b"age-encryption.org/v1\n"),
        ("cut short", whole[:8192]),
        ("cut short", whole[:-1]),
        ("has no SHA-256", whole[:-32]),
        ("has no SHA-256", (small.hosts[0].data_dir / "member/snap/db").read_bytes()),
        ("fails its SHA-256", whole + b"\n"),
        ("not one of etcd", no_buckets + hashlib.sha256(no_buckets).digest()),
    ]
    draw = random.Random(1)
    for at in [*range(0, 80, 3), *(draw.randrange(len(whole)) for _ in range(60))]:
        cases += [("bad.db", whole[:at]), ("bad.db", whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])]
    for words, content in cases:
        (tmp_path / "bad.db").write_bytes(content)
        with pytest.raises(Refused, match=words):
            copy_checked(tmp_path / "bad.db", tmp_path / "copy", lambda: None)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(Refused, match="no regular file"):
        copy_checked(tmp_path / "pipe", tmp_path / "copy", lambda: None)

    contents = copy_checked(tmp_path / "whole.db", tmp_path / "copy", lambda: None)
    assert (contents.revision, contents.release.series) == (revision(small), (3, 2))
    assert list(contents.peer_urls.values()) == [[small.hosts[0].peer_url]]


@pytest.mark.slow
def test_what_is_refused_before_anything_changes(small, make_lab, lift, tmp_path, monkeypatch):
    def refusal(name):
        return lift("restore", small.cluster_file, name, "--yes", expect=2).err

    before = pids(small)
    other = make_lab(members=1, etcd="3.3", keys=0, tls=False)
    said = refusal(saved(other, tmp_path / "other.db"))
    assert "[snapshot-owner]" in said and other.hosts[0].peer_url in said
    assert "from etcd 3.3" in said and "cannot read" in said

    assert str(tmp_path / "none.db") in refusal(tmp_path / "none.db")
    monkeypatch.chdir(tmp_path)
    saved(small, "latest")
    assert "./latest" in refusal("latest")

    for words in ("user add root:secret", "role add root", "user grant-role root root", "auth enable"):
        small.etcdctl(*words.split())
    small.etcdctl("--user", "root:secret", "snapshot", "save", "closed.db")
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "secret")
    assert "[auth-off]" in refusal("./latest")
    monkeypatch.delenv("ETCDLIFT_ETCD_PASSWORD")
    small.etcdctl("--user", "root:secret", "auth", "disable")
    assert "could not log in after the restore" in refusal("closed.db")
    assert pids(small) == before


@pytest.mark.slow
@pytest.mark.parametrize(("etcd", "members"), [("3.2", 3), ("3.5", 1)])
def test_a_snapshot_is_restored_resumed_and_rolled_back(make_lab, killer, tmp_path, etcd, members):
    lab = make_lab(members=members, etcd=etcd, keys=0, tls=False)
    lab.etcdctl("put", "/a/one", "1")
    file = saved(lab, tmp_path / "night.db")
    lab.etcdctl("put", "/a/two", "2")
    V2(lab).put("/only/in-v2", "x")
    last, index = revision(lab), V2(lab).send("GET", "/")["index"]
    said = killer.run("restore", lab.cluster_file, file, "--yes", expect=2).err
    assert "[snapshot-v2]" in said and "/only" in said

    configure(lab, waive=["snapshot-v2"])
    killer.kill("restore", lab.cluster_file, file, "--yes", at=("swap-data", 1, "after"))
    file.rename(tmp_path / "moved.db")
    assert (
        "gone or has changed" in killer.run("restore", lab.cluster_file, "latest", "--yes", expect=None).err
    )
    (tmp_path / "moved.db").rename(file)
    assert "has no v2 data" in killer.run("restore", lab.cluster_file, "latest", "--yes").json["summary"]
    assert (values(lab), V2(lab).store()) == ({"/a/one": b"1"}, {})
    assert revision(lab) > last and V2(lab).send("GET", "/")["index"] > index

    killer.run("rollback", lab.cluster_file, "--yes")
    assert set(values(lab)) == {"/a/one", "/a/two"} and set(V2(lab).store()) == {"/only/in-v2"}


@pytest.mark.slow
def test_snapshots_from_both_sides_of_the_cut_over(make_lab, lift, tmp_path):
    lab = make_lab(profile="openshift", members=1, keys=20)
    cluster = configure(lab, nodes={"hosts": []})
    early = saved(lab, tmp_path / "early.db")
    assert "would start on an empty store" in lift("restore", cluster, early, "--yes", expect=2).err
    backup = lift("upgrade", cluster, "--yes", "--json").json["backup"]["id"]
    late = saved(lab, tmp_path / "late.db")
    configure(lab, waive=["snapshot-v2"])
    said = lift("restore", cluster, early, "--yes", expect=2).err
    assert "[snapshot-cut-over]" in said and backup in said

    lift("restore", cluster, backup, "--yes")
    await_writes(lab, 2)
    for _ in ("the journal has no cut-over", "it has one"):
        lift("restore", cluster, late, "--yes")
        await_writes(lab, 3)
        assert "/kubernetes.io/namespaces/default" in v3_store(lab) and V2(lab).store() == {}
        assert lift("status", cluster, "--json").json["migration"] == "cut-over"
    lift("upgrade", cluster, "--yes")
