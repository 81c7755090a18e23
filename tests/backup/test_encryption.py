"""Encrypted backups: keys and files first, then on real etcd."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path
from uuid import uuid4

import pyrage
import pytest

from etcdlift.base import BadFile, Refused, Stopped
from etcdlift.cluster.state.envelope import decode, encode
from etcdlift.operations.backup import encryption, take
from etcdlift.operations.backup.age_identity import find_identity
from etcdlift.operations.backup.manifest import Manifest, StoredFile
from etcdlift.operations.backup.restore import fetch
from etcdlift.operations.backup.store import BackupStore
from etcdlift.spec.credentials import IDENTITY_VARIABLE, Credentials
from etcdlift.spec.load import load_cluster
from tests.harness.cluster_file import configure
from tests.harness.engine import open_cluster, open_run
from tests.harness.members import pids, running
from tests.harness.releases import release
from tests.harness.stores import V2, equal_v3

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "tests/samples/backup-format-2.tar.gz"  # with the identity that opens it, and nothing else
KEY, OTHER = pyrage.x25519.Identity.generate(), pyrage.x25519.Identity.generate()
PUBLIC = str(KEY.to_public())
PLANTED = ("planted-v2-value", "planted-v3-value", "planted-config-secret")


@pytest.fixture
def give(tmp_path, monkeypatch):
    """Names an identity file with this key or text in the environment, or none."""

    def set_identity(key):
        monkeypatch.delenv(IDENTITY_VARIABLE, raising=False)
        if key is not None:
            (tmp_path / "identity").write_bytes(str(key).encode())
            monkeypatch.setenv(IDENTITY_VARIABLE, str(tmp_path / "identity"))

    set_identity(None)
    return set_identity


def cluster_file(folder, backup, state="state"):
    path = folder / "cluster.yaml"
    path.write_text(f"name: lab\nstate_dir: {state}\nbackup: {json.dumps(backup)}\netcd: {{hosts: [a]}}\n")
    return path


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        (PUBLIC[:-1], "not an age public key"),
        (PUBLIC[:-1] + ("q" if PUBLIC[-1] != "q" else "p"), "typing error"),
        ("ssh-ed25519 AAAA", "not an age public key"),
        ("", "not an age public key"),
        (str(KEY), "this is a private key"),
    ],
    ids=range(5),
)
def test_a_bad_recipient_is_an_error_at_its_line_and_is_not_quoted(tmp_path, typed, cause):
    with pytest.raises(BadFile, match=rf"line 3: backup.recipients\[1\]: .*{cause}") as refusal:
        load_cluster(cluster_file(tmp_path, {"recipients": [PUBLIC, typed]}))
    assert not typed or typed not in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        f"# public key: {PUBLIC}\n{KEY}\n",
        f"\ufeff\r\n{OTHER}\r\n\r\n{KEY}\r\n",
        f"# on one line, as from Prefect's UI {OTHER}{KEY}",
    ],
    ids=range(3),
)
def test_the_identity_is_found_in_a_file_or_a_block(give, text):
    assert str(find_identity(Credentials(backup_identity=text), [PUBLIC], "it")) == str(KEY)
    give(text)
    assert str(find_identity(Credentials(backup_identity=str(OTHER)), [PUBLIC], "it")) == str(KEY)


def test_an_identity_from_a_pipe_serves_twice(monkeypatch):
    out, into = os.pipe()
    os.write(into, str(KEY).encode())
    os.close(into)
    monkeypatch.setenv(IDENTITY_VARIABLE, f"/dev/fd/{out}")
    credentials = Credentials()
    assert [str(find_identity(credentials, [PUBLIC], "it")) for _ in range(2)] == [str(KEY)] * 2
    os.close(out)


@pytest.mark.parametrize(
    ("text", "variable", "cause"),
    [
        (None, None, "no identity is given"),
        (OTHER, None, f"the identity of {OTHER.to_public()} instead"),
        (PUBLIC, None, "no age identity"),
        (str(KEY)[:20] + str(OTHER)[20:40] + str(KEY)[40:], None, "no age identity"),
        (None, "missing.txt", "missing.txt: cannot be read"),
        (None, str(KEY), "holds a key"),
    ],
    ids=range(6),
)
def test_a_refusal_says_what_is_wrong_with_the_identity_and_shows_no_key(
    give, monkeypatch, text, variable, cause
):
    give(text)
    if variable:
        monkeypatch.setenv(IDENTITY_VARIABLE, variable)
    with pytest.raises(Refused, match=cause) as refusal:
        find_identity(Credentials(), [PUBLIC], "it")
    assert PUBLIC in str(refusal.value) and "AGE-SECRET" not in str(refusal.value) + repr(Credentials())


@pytest.fixture
def sample(tmp_path, give):
    """The sample's folder. Its identity is in the environment."""
    with tarfile.open(SAMPLE) as archive:
        archive.extractall(tmp_path / "sample", filter="data")
    give((tmp_path / "sample/identity.txt").read_text())
    return next((tmp_path / "sample").glob("2*"))


def test_a_backup_of_format_2_opens_and_a_reader_of_format_1_refuses_it(sample, tmp_path):
    with open_cluster(cluster_file(tmp_path, {})) as cluster:
        folder = fetch(cluster, str(sample), any_owner=True).folder
        assert b"sample-v3-value" in (folder / "data/member/snap/db").read_bytes()
    assert not folder.exists()
    with pytest.raises(Refused, match="has format 2"):
        decode(Manifest, (sample / "manifest.json").read_bytes(), "it")


def test_a_remote_backup_is_decrypted_and_no_download_stays(sample, tmp_path):
    url = f"memory://{uuid4().hex}"
    store = BackupStore(url, {})
    store.put(BackupStore(str(sample.parent), {}).manifest(sample.name), sample)
    with open_cluster(cluster_file(tmp_path, {})) as cluster:
        folder = fetch(cluster, f"{url}/{sample.name}", any_owner=True).folder
        assert b"sample-v3-value" in (folder / "data/member/snap/db").read_bytes()
        assert not list((tmp_path / "state").rglob("*.age"))


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b[:30], lambda b: b"", lambda b: b + b"x"])
def test_damage_is_found_even_if_the_manifest_agrees_with_it(sample, tmp_path, damage):
    name, manifest = "data/member/snap/db.age", BackupStore(str(sample.parent), {}).manifest(sample.name)
    (sample / name).write_bytes(damage((sample / name).read_bytes()))
    manifest.files[name] = StoredFile.of(sample / name)
    (sample / "manifest.json").write_bytes(encode(manifest, 2))
    with open_cluster(cluster_file(tmp_path, {})) as cluster, pytest.raises(Refused, match="be decrypted"):
        fetch(cluster, str(sample), any_owner=True)


def test_a_state_directory_in_the_store_is_refused(sample, tmp_path):
    path = cluster_file(tmp_path, {"url": "store", "recipients": [PUBLIC]}, state="store/state")
    with open_run(path) as run:
        with pytest.raises(Refused, match="is in the backup store"):
            take.take_backup(run, "backup")
        with pytest.raises(Refused, match="is in the backup store"):
            fetch(run.cluster, str(sample), any_owner=True)
    assert not [path for path in (tmp_path / "store").rglob("*") if path.is_file()]


def test_a_full_disk_is_noticed_at_the_very_last_write(tmp_path):
    (tmp_path / "small").write_text("x")
    with open("/dev/full", "wb", buffering=0) as full, pytest.raises(OSError, match="No space"):
        encryption._stream(pyrage.encrypt_io, tmp_path / "small", full.write, [KEY.to_public()], bool)


def test_a_request_to_stop_is_heard_within_a_file_and_is_not_taken_for_damage(sample, tmp_path):
    manifest, ticks = BackupStore(str(sample.parent), {}).manifest(sample.name), []
    manifest.files = {"data/member/snap/db.age": None}

    def tick():
        ticks.append(True)
        if len(ticks) == 2:
            raise Stopped("as asked")

    with pytest.raises(Stopped):
        identity = find_identity(Credentials(), manifest.recipients, "it")
        encryption.decrypt(manifest, sample, tmp_path / "plain", identity, tick)


ROUND_TRIP = """
import re, sys, pyrage
from pathlib import Path
from etcdlift.operations.backup.encryption import decrypt, encrypt
from etcdlift.operations.backup.manifest import Manifest, StoredFile

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

here, key = Path(sys.argv[1]), pyrage.x25519.Identity.generate()
before, plain = peak(), StoredFile.of(here / "db")
manifest = Manifest.model_construct(recipients=[str(key.to_public())], files={"db": plain})
encrypt(manifest, here, here / "encrypted", lambda: None)
decrypt(manifest, here / "encrypted", here / "again", key, lambda: None)
assert StoredFile.of(here / "again/db") == plain
print(peak() - before)
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(tmp_path):
    (tmp_path / "db").touch()
    os.truncate(tmp_path / "db", 128 << 20)
    kibibytes = subprocess.check_output([sys.executable, "-c", ROUND_TRIP, tmp_path], cwd=ROOT)
    shutil.rmtree(tmp_path)
    assert int(kibibytes) < 16 << 10


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("age") or os.environ.get("CI")), reason="age is not installed")
def test_the_stock_age_program_decrypts_a_file(tmp_path, give):
    content = os.urandom(200_000)
    (tmp_path / "db").write_bytes(content)
    files = {"db": StoredFile.of(tmp_path / "db")}
    manifest = Manifest.model_construct(recipients=[str(OTHER.to_public()), PUBLIC], files=files)
    encryption.encrypt(manifest, tmp_path, tmp_path, lambda: None)
    give(KEY)
    command = ["age", "--decrypt", "-i", tmp_path / "identity", tmp_path / "db.age"]
    assert subprocess.check_output(command) == content


def readable_in(folder):
    contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    return {planted for planted in PLANTED if any(planted.encode() in content for content in contents)}


def refuses_without_stopping(lab, lift, give, backup, *command):
    before, path = pids(lab), backup / "data/member/snap/db.age"
    sound = path.read_bytes()
    for key, content, cause in (
        (None, sound, "no identity is given"),
        (OTHER, sound, "instead"),
        (KEY, sound[:-1] + bytes([sound[-1] ^ 1]), "damaged"),
    ):
        give(key)
        path.write_bytes(content)
        assert cause in lift(*command, "--yes", "--json", expect=2).json["error"]
    path.write_bytes(sound)
    assert pids(lab) == before and all(before)


# The backup is killed when its last file is encrypted, and still lies in the state directory too.
KILLED_BACKUP = """
import os, sys
from pathlib import Path
from etcdlift.operations.backup import take
from tests.harness.engine import open_run

Path.unlink = lambda path, **_: path.suffix == ".wal" and os.kill(os.getpid(), 9)
with open_run(Path(sys.argv[1])) as run:
    run.begin("backup")
    take.take_backup(run, "backup")
"""


@pytest.mark.slow
def test_nothing_is_readable_in_the_store_and_only_the_identity_restores(make_lab, lift, give):
    from etcdlift import blocks

    lab = make_lab(members=1, tls=False, keys=0)
    store, state = lab.folder / "store", lab.folder / "state"
    V2(lab).put("/v2", PLANTED[0])
    lab.etcdctl("put", "/v3", PLANTED[1])
    with lab.hosts[0].etcd_config.open("a") as config:
        config.write(f"API_TOKEN={PLANTED[2]}\n")
    before = V2(lab).store(), equal_v3(lab)

    cluster = configure(lab, backup={"url": str(store), "keep": 1})
    plain = Path(lift("backup", cluster, "--json").json["backup"]["path"])
    assert readable_in(store) == set(PLANTED)
    assert json.loads((plain / "manifest.json").read_text())["format"] == 3

    configure(lab, backup={"recipients": [PUBLIC]})
    ran = lift("backup", cluster, "--json")
    taken = ran.json
    assert "identity" not in ran.err
    assert taken["deleted"] == [plain.name] and taken["backup"]["recipients"] == [PUBLIC]
    assert readable_in(store) == readable_in(state) == set()
    assert lift("backup", cluster, "--list", "--json").json["backups"] == [taken["backup"]]

    killed = subprocess.run([sys.executable, "-c", KILLED_BACKUP, cluster], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL and list(store.glob("lab/.work-*/data/member/snap/db.age"))
    assert (readable_in(store), readable_in(state)) == (set(), set(PLANTED))

    with open_run(cluster) as run:  # as if it were resumed
        run.record.backups.append(taken["backup"]["id"])
        assert take.reusable(run, "backup", None).id == taken["backup"]["id"]
        run.cluster.spec = load_cluster(configure(lab, lab.folder / "other.yaml", backup={"recipients": []}))
        assert take.reusable(run, "backup", None) is None

    V2(lab).put("/v2", "later")
    lab.etcdctl("put", "/v3", "later")
    refuses_without_stopping(lab, lift, give, Path(taken["backup"]["path"]), "restore", cluster, "latest")

    give(None)
    block = f"t-{uuid4().hex[:8]}"
    blocks.BackupStore(url=str(store), identity=str(KEY)).save(block)
    ran = lift("restore", configure(lab, backup={"store": block}), "latest", "--yes")
    assert (V2(lab).store(), equal_v3(lab)) == before
    assert readable_in(store) == readable_in(state) == set() and str(KEY) not in ran.out + ran.err


@pytest.mark.slow
def test_a_hop_without_the_identity_needs_a_waiver_and_its_rollback_needs_the_identity(make_lab, lift, give):
    lab = make_lab(members=1, tls=False, keys=0)
    lab.offer("3.3")
    V2(lab).put("/v2", PLANTED[0])
    cluster = configure(lab, backup={"recipients": [PUBLIC]})
    give(KEY)
    plan = lift("plan", cluster, "--to", "3.3", "--json").json
    assert "backup-identity" in {*plan["checks"]} - {finding["check"] for finding in plan["findings"]}

    give(None)
    assert "[backup-identity]" in lift("upgrade", cluster, "--to", "3.3", "--yes", expect=2).err
    configure(lab, waive=["backup-identity", "target-corrupts"])  # the second for the lab's 3.3
    ran = lift("upgrade", cluster, "--to", "3.3", "--yes", "--json")

    refuses_without_stopping(lab, lift, give, Path(ran.json["backups"][-1]["path"]), "rollback", cluster)
    assert running(lab) == [release("3.3")]
    give(KEY)
    lift("rollback", cluster, "--yes")
    assert running(lab) == [release("3.2")] and V2(lab).store()["/v2"][0] == PLANTED[0]
