"""`backup --incremental`, `restore --at` and `restore --revision` on real etcd."""

import gzip
import shutil
import time
from pathlib import Path

import pyrage
import pytest

from etcdlift.operations.backup.increments import take
from etcdlift.operations.backup.increments.changes import PUT
from etcdlift.operations.backup.manifest import in_utc
from etcdlift.spec.credentials import IDENTITY_VARIABLE
from tests.harness.auth import ROOT, turn_v3_auth_on
from tests.harness.cluster_file import configure, leave_on_v2
from tests.harness.damage import damage_v3
from tests.harness.members import pids
from tests.harness.stores import V2, equal_v3, lease, revision
from tests.harness.v3_writes import V3Writes

pytestmark = pytest.mark.slow


@pytest.fixture
def increment(lift):
    """Runs `backup --incremental`. With `full`, it must take a full backup and give that reason."""

    def run(lab, full=None):
        result = lift("backup", lab.cluster_file, "--incremental", "--json").json
        if full:
            assert full in result["full_because"] and full in result["summary"] and "increment" not in result
            return result["backup"]
        assert "full_because" not in result, result["full_because"]
        return result["increment"]

    return run


def alone(make_lab, **options):
    lab = make_lab(**{"members": 1, "tls": False, "keys": 0} | options)
    configure(lab)
    return lab, V3Writes(lab)


def test_a_time_or_a_revision_comes_back_from_etcd_or_from_increments(make_lab, lift, killer, increment):
    lab, writes = alone(make_lab)
    cluster = lab.cluster_file
    writes.put(b"/app/kept")
    base = increment(lab, full="no backup")
    number = lab.etcdctl("lease", "grant", "7000").split()[1]
    writes.put(b"/app/leased", lease=int(number, 16))
    first = increment(lab)
    time.sleep(1)
    quiet = time.time()
    increment(lab)
    then = equal_v3(lab)
    time.sleep(1)
    busy = time.time()
    between = writes.put(b"/app/between")
    before_loss = equal_v3(lab)
    lost = writes.delete(b"/app/", b"/app0")
    assert (first["base"], first["changes"]) == (base["id"], 1)

    running = pids(lab)
    refusal = lift("restore", cluster, "--at", f"@{busy}", "--yes", "--json", expect=2).json
    assert (refusal["revision_before"], refusal["revision_after"]) == (between - 1, lost)
    assert f"only at {lost}" in lift("restore", cluster, "--revision", lost + 1, "--yes", expect=2).err
    assert "BACKUP" in lift("restore", cluster, "--yes", expect=2).err
    assert pids(lab) == running

    # No increment has this revision. The kill comes when etcd, and so its history, is gone.
    words = ("restore", cluster, "--revision", between, "--yes")
    killer.kill(*words, at=("swap-data", 1, "during"))
    lift(*words)
    assert equal_v3(lab) == before_loss and revision(lab) > lost

    assert lift("restore", cluster, "--at", f"@{quiet}", "--yes", "--json").json["revision"] == between - 1
    assert equal_v3(lab) == then and lease(lab, int(number, 16))[0] == 7000
    plan = lift("restore", cluster, "--at", in_utc(base["created"]), expect=2)
    assert f"as at revision {base['v3_revision']}" in plan.out + plan.err
    # What that restore saved of the deleted keys' state is not `latest`.
    assert lift("restore", cluster, "--yes", "latest", "--json").json["restored"].startswith(base["id"])
    assert equal_v3(lab) == then
    increment(lab, full="another cluster id")


def test_a_prefix_comes_back_from_etcd_and_after_a_compaction_from_increments(make_lab, lift, increment):
    lab, writes = alone(make_lab)
    writes.put(b"/other", b"old")
    increment(lab, full="no backup")
    wanted = writes.put_all({b"/app/a": b"1", b"/app/b": b"2"})
    taken = increment(lab)
    writes.put(b"/other", b"new")
    running = pids(lab)
    for words, source in (
        (["--revision", wanted], "etcd's own history"),
        (["--at", in_utc(taken["created"])], taken["base"]),
    ):
        lost = writes.delete(b"/app/", b"/app0")
        if source == taken["base"]:
            writes.compact(lost)
        ran = lift("restore", lab.cluster_file, *words, "--prefix", "/app", "--yes")
        assert source in " ".join((ran.out + ran.err).split())
        values = {key: kv["value"] for key, kv in equal_v3(lab).items()}
        assert values == {"/app/a": b"1", "/app/b": b"2", "/other": b"new"}
    assert pids(lab) == running


def test_a_missing_or_torn_increment_is_refused_and_ends_its_chain(make_lab, lift, increment, tmp_path):
    lab, writes = alone(make_lab)
    cluster = configure(lab, backup={"keep": 1})
    base = increment(lab, full="no backup")
    taken = []
    for number in range(3):
        writes.put(b"key", b"%d" % number)
        taken.append(increment(lab))
    writes.compact(writes.put(b"later"))
    middle = Path(taken[1]["path"])
    shutil.copytree(middle, tmp_path / "sound")
    sound = (middle / "changes.gz").read_bytes()
    running = pids(lab)
    for damage in (
        lambda: shutil.rmtree(middle),
        lambda: (middle / "increment.json").write_text("{"),
        lambda: (middle / "changes.gz").write_bytes(sound[:-5]),
        lambda: (middle / "changes.gz").write_bytes(sound[:-1] + b"\1"),
    ):
        shutil.copytree(tmp_path / "sound", middle, dirs_exist_ok=True)
        damage()
        for words in (["latest"], ["--revision", taken[2]["v3_revision"]]):
            said = " ".join(lift("restore", cluster, *words, "--yes", expect=2).err.split())
            assert f"the increment {middle.name}" in said
            assert f"{base['id']} --revision {taken[0]['v3_revision']}" in said
    assert pids(lab) == running

    listed = lift("backup", cluster, "--list", "--json").json
    assert [one["id"] for one in listed["increments"]] == [one["id"] for one in taken]
    increment(lab, full="is damaged")
    assert not Path(base["path"]).exists()  # with its increments


def test_what_v3s_events_do_not_hold_takes_a_full_backup(make_lab, lift, increment, monkeypatch):
    lab, writes = alone(make_lab, keys=5, etcd="3.4")
    V2(lab).put("/left/key", "1")
    increment(lab, full="no backup")
    increment(lab, full="v2 is live: it has keys")
    leave_on_v2(lab, "/left")
    lift("upgrade", lab.cluster_file, "--yes")
    V2(lab).put("/left/brief", "1", ttl=3600)
    increment(lab, full="migration has moved on")
    increment(lab)
    V2(lab).put("/_unlisted/writer", "1")
    increment(lab, full="v2 is live: it had 1 write")

    # This compaction drops the delete, and a watch from that revision would not say so.
    writes.put(b"doomed")
    increment(lab)
    writes.compact(writes.delete(b"doomed"))
    increment(lab, full="a compaction has left a gap")

    # One revision is larger than a message, so etcd sends it in fragments.
    for number in range(4):
        writes.put_all({b"/big/%d/%d/" % (number, n) + b"k" * 8000: b"" for n in range(100)})
    writes.put(b"/huge", b"v" * 1_400_000)
    writes.delete(b"/big/", b"/big0")
    assert increment(lab)["changes"] == 801

    turn_v3_auth_on(lab)
    monkeypatch.setenv("ETCDLIFT_ETCD_USER", "root")
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", ROOT.partition(":")[2])
    lab.etcdctl(f"--user={ROOT}", "user", "add", "app:old")
    increment(lab, full="users or roles have changed")
    lab.etcdctl(f"--user={ROOT}", "put", "key", "value")
    assert increment(lab)["changes"] == 1
    lab.etcdctl(f"--user={ROOT}", "user", "passwd", "app", "--interactive=false", stdin=b"new\n")
    increment(lab, full="the v3 user app has changed")


def test_a_history_that_repeats_its_revisions_is_not_continued(make_lab, increment, tmp_path):
    lab, _ = alone(make_lab)
    host = lab.hosts[0]
    host.stop()
    shutil.copytree(host.data_dir, tmp_path / "earlier")
    host.start()
    lab.wait_healthy(host)
    lab.etcdctl("put", "key", "first history")
    increment(lab, full="no backup")
    host.stop()
    shutil.rmtree(host.data_dir)
    shutil.copytree(tmp_path / "earlier", host.data_dir)
    host.start()
    lab.wait_healthy(host)
    for _ in range(50):
        lab.etcdctl("put", "key", "second history")
    increment(lab, full="every member has restarted")


@pytest.mark.parametrize("fault", ["value", "left out"])
def test_the_proof_notices_a_wrong_event(make_lab, increment, monkeypatch, fault):
    lab, writes = alone(make_lab)
    increment(lab, full="no backup")
    writes.put_all({b"a": b"1", b"b": b"wrong soon"})
    writes.put(b"b", b"2")
    true_records = take._records

    def records(*args):
        for record in true_records(*args):
            if fault == "value" and record.message.value == b"wrong soon":
                record.message.value = b"wrong now"
            if not (fault == "left out" and record.kind == PUT and record.message.key == b"a"):
                yield record

    monkeypatch.setattr(take, "_records", records)
    increment(lab, full="could not be proven")


def test_an_increment_holds_what_the_majority_reads(make_lab, lift, increment):
    lab = make_lab(tls=False, keys=0)
    configure(lab)
    increment(lab, full="no backup")
    lab.etcdctl("put", "key", "sound-value")
    answers = {host: lab.get_json("/v2/stats/self", host)["state"] for host in lab.hosts}
    odd = next(host for host, state in answers.items() if state == "StateFollower")  # which is asked first
    time.sleep(0.5)
    damage_v3(lab, odd, "sound-value", "wrong-value")
    result = lift("backup", lab.cluster_file, "--incremental", "--json", expect=3).json
    assert f"replace-member CLUSTER {odd.name}" in result["next"]
    assert b"sound-value" in gzip.decompress(Path(result["increment"]["path"], "changes.gz").read_bytes())


def test_encrypted_increments_need_no_identity_until_all_data_is_lost(
    make_lab, lift, increment, monkeypatch, tmp_path
):
    lab = make_lab(members=1, keys=0)  # with TLS, so that the backup holds its keys too
    key = pyrage.x25519.Identity.generate()
    store = tmp_path / "store"
    # This chain of file systems is handled as a remote store is.
    url = f"dir::file://{store}"
    cluster = configure(lab, backup={"url": url, "recipients": [str(key.to_public())]})
    monkeypatch.delenv(IDENTITY_VARIABLE, raising=False)
    increment(lab, full="no backup")
    lab.etcdctl("put", "planted-key", "planted-value")
    first = increment(lab)
    (folder,) = store.glob(f"**/increments/{first['id']}")
    assert {path.name for path in folder.iterdir()} == {"increment.json", "changes.gz.age"}
    assert not [path for path in store.rglob("*") if path.is_file() and b"planted" in path.read_bytes()]
    assert b"planted-value" in gzip.decompress(
        pyrage.decrypt((folder / "changes.gz.age").read_bytes(), [key])
    )

    # An upload that was killed before its manifest.
    shutil.copytree(folder, folder.with_name("20990101T000000Z-0000"), ignore=lambda *_: ["increment.json"])
    lab.etcdctl("put", "second", "x")
    increment(lab)
    then = equal_v3(lab)
    host = lab.hosts[0]
    host.stop()
    shutil.rmtree(host.data_dir)
    assert "no identity" in lift("restore", cluster, "latest", "--yes", expect=2).err
    (tmp_path / "identity").write_text(str(key))
    monkeypatch.setenv(IDENTITY_VARIABLE, str(tmp_path / "identity"))
    lift("restore", cluster, "--revision", then["second"]["mod_revision"], "--yes")
    assert equal_v3(lab) == then


def test_data_that_has_gone_back_since_an_increment_prunes_nothing(make_lab, lift, increment, tmp_path):
    lab, _ = alone(make_lab)
    configure(lab, backup={"keep": 1})
    (host,) = lab.hosts
    host.stop()
    shutil.copytree(host.data_dir, tmp_path / "earlier")
    host.start()
    lab.wait_healthy(host)
    increment(lab, full="no backup")
    lab.etcdctl("put", "key", "only in the increment")
    taken = increment(lab)
    host.stop()
    shutil.rmtree(host.data_dir)
    shutil.copytree(tmp_path / "earlier", host.data_dir)
    host.start()
    lab.wait_healthy(host)
    assert (
        "gone back" in lift("backup", lab.cluster_file, "--incremental", "--json", expect=3).json["summary"]
    )
    assert lift("backup", lab.cluster_file, "--list", "--json").json["increments"] == [taken]


def test_a_key_goes_back_on_its_lease_although_its_revision_has_no_time(make_lab, lift):
    lab, writes = alone(make_lab)
    granted = int(lab.etcdctl("lease", "grant", "3600").split()[1], 16)
    wanted = writes.put(b"/app/leased", lease=granted)
    writes.delete(b"/app/", b"/app0")
    ran = lift("restore", lab.cluster_file, "--revision", wanted, "--prefix", "/app", "--yes")
    assert int(equal_v3(lab)["/app/leased"]["lease"]) == granted
    assert "deleted from v2" in " ".join((ran.out + ran.err).split())
