"""`restore --prefix` on real etcd. The tests of one lab each keep to a prefix of their own."""

import math

import pyrage
import pytest

from etcdlift.base import LiftError
from etcdlift.operations.prefix.live_keys import LiveKeys
from etcdlift.spec.credentials import IDENTITY_VARIABLE
from tests.harness.auth import PASSWORD, ROOT, turn_v3_auth_on
from tests.harness.cluster_file import configure
from tests.harness.stores import V2, lease, revision, v3_store

pytestmark = pytest.mark.slow
WRITING = ("restore-keys", 1, "before")


@pytest.fixture(scope="module")
def lab(make_module_lab):
    return make_module_lab(members=1, keys=0, tls=False)


def back_up(lift, lab):
    return lift("backup", lab.cluster_file, "--json").json["backup"]["id"]


def put(lab, key, value):
    V2(lab).put(key, value)
    lab.etcdctl("put", key, value)


def delete(lab, key):
    V2(lab).send("DELETE", key)
    lab.etcdctl("del", key)


def values(lab, prefix, hidden=()):
    """The keys under the prefix, which must be the same in both stores."""
    v2 = {key: value for key, (value, _) in V2(lab).store(hidden).items() if key.startswith(prefix)}
    v3 = {key: kv["value"].decode() for key, kv in v3_store(lab).items() if key.startswith(prefix)}
    assert v2 == v3
    return {key.removeprefix(prefix): value for key, value in v3.items()}


def grant(lab, seconds):
    return lab.etcdctl("lease", "grant", str(seconds)).split()[1]


def test_only_those_keys_come_back_and_a_rollback_keeps_later_writes(lab, lift):
    names = ("same", "changed", "deleted", "_hidden", "rewritten", "removed-later")
    hidden = ["/a/_hidden"]
    for key in (*(f"/a/{name}" for name in names), "/apple/k", "/a2/k"):
        put(lab, key, "secret-old")
    back_up(lift, lab)
    for key in ("/a/changed", "/a/created", "/a/new/deep", "/apple/k"):
        put(lab, key, "secret-new")
    for key in ("/a/deleted", "/a/_hidden", "/a/rewritten", "/a/removed-later", "/a2/k"):
        delete(lab, key)
    damaged = values(lab, "/a/", hidden)
    pid = lab.hosts[0].pid("etcd")
    words = ("restore", lab.cluster_file, "latest", "--prefix", "/a", "--prefix", "/a2/", "--prefix", "/none")

    declined = lift(*words, expect=2)
    assert "put back: 10, changed: 2, deleted: 4" in declined.err + declined.out
    assert values(lab, "/a/", hidden) == damaged

    ran = lift(*words, "--yes", "--json")
    assert [ran.json["by_prefix"][name] for name in ("put_back", "changed", "deleted")] == [10, 2, 4]
    assert ran.json["backup"]["reason"] == "before restore-prefix"
    assert "no key at or under /none" in ran.err
    assert values(lab, "/a/", hidden) == dict.fromkeys(names, "secret-old")
    assert "/a/new" not in V2(lab).nodes()
    assert values(lab, "/a2/") == {"k": "secret-old"}
    assert values(lab, "/apple/") == {"k": "secret-new"}
    assert lab.hosts[0].pid("etcd") == pid
    kept_files = [*lab.folder.rglob("journal*"), *lab.folder.rglob("*restore-prefix.html")]
    assert kept_files
    assert "secret-" not in ran.out + ran.err + "".join(p.read_text() for p in kept_files if p.is_file())

    # `latest` does not come to mean the backup of the damage.
    at = revision(lab)
    assert "Nothing to restore" in lift(*words, "--yes").out
    assert revision(lab) == at

    put(lab, "/a/rewritten", "secret-old")  # the very value that was restored
    put(lab, "/a/created", "later")
    delete(lab, "/a/removed-later")
    delete(lab, "/a/same")
    undone = lift("rollback", lab.cluster_file, "--yes", "--json").json
    assert sorted(undone["later_writes_kept"]) == ["/a/created"] * 2 + ["/a/rewritten"] * 2
    del damaged["same"]
    assert values(lab, "/a/", hidden) == damaged | {"rewritten": "secret-old", "created": "later"}
    assert values(lab, "/a2/") == {}


def test_bad_prefixes_are_refused_before_anything_changes(lab, lift):
    put(lab, "/b/k", "old")
    taken = back_up(lift, lab)
    put(lab, "/b-new/k", "new")
    for prefix, words in (("", "is empty"), ("/b-new", "has no key"), ("/b/k/../k", "has no key")):
        assert words in lift("restore", lab.cluster_file, taken, "--prefix", prefix, "--yes", expect=2).err
    assert values(lab, "/b-new/") == {"k": "new"}


def test_expiring_keys_keep_their_ends_and_locks_stay_away(lab, lift):
    v2 = V2(lab)
    long, revoked, session = (grant(lab, 3000) for _ in range(3))
    for key, own in (("/c/long", long), ("/c/revoked", revoked), (f"/c/lock/{int(session, 16):x}", session)):
        lab.etcdctl("put", key, "old", f"--lease={own}")
    v2.put("/c/ttl", "old", ttl=3000)
    v2.send("PUT", "/c/dir", dir="true", ttl=2000)
    v2.put("/c/dir/in", "old")
    v2.send("PUT", "/c/empty", dir="true")
    v2.put("/c/was-a-key", "old")
    v2.put("/c/m\udcfcller", "r\udce9sum\udce9")
    v2.put("/c/leader", "old", ttl=55)
    before = v2.store()
    taken = back_up(lift, lab)
    lab.etcdctl("lease", "revoke", revoked)
    lab.etcdctl("del", "/c/", "--prefix")
    v2.send("DELETE", "/c", recursive="true")
    v2.put("/c/was-a-key/now-a-directory", "new")
    v2.put("/c/alive", "new", ttl=3000)
    lab.etcdctl("put", "/c/alive", "new", f"--lease={session}")

    done = lift("restore", lab.cluster_file, taken, "--prefix", "/c", "--yes", "--json").json["by_prefix"]
    assert done["held"] == 2
    v3 = {key: kv["lease"] for key, kv in v3_store(lab).items() if key.startswith("/c/")}
    assert v3 == {"/c/long": int(long, 16), "/c/alive": int(session, 16)}
    after = v2.store()
    assert {key for key in after if key.startswith("/c/")} == {
        f"/c/{name}" for name in ("ttl", "dir/in", "was-a-key", "m\ufffdller", "alive")
    }
    for key in ("/c/ttl", "/c/dir/in"):
        assert -3 < after[key][1] - before[key][1] < 2
    nodes = v2.nodes()
    assert nodes["/c/empty"]["dir"]
    assert "ttl" not in nodes["/c/dir/in"]
    assert "node" in v2.send("DELETE", "/c/m\udcfcller", prevValue="r\udce9sum\udce9")

    lift("rollback", lab.cluster_file, "--yes")
    left = {"/c", "/c/alive", "/c/was-a-key", "/c/was-a-key/now-a-directory"}
    assert {key for key in v2.nodes() if key.startswith("/c")} == left


def damage(lift, lab, prefix):
    """Returns a backup since which `changed-*` were changed, `deleted-*` deleted and `created-*` created."""
    names = [f"{kind}-{fate}" for kind in ("changed", "deleted") for fate in ("put", "del", "alone")]
    for name in names:
        put(lab, f"{prefix}/{name}", "old")
    taken = back_up(lift, lab)
    for fate in ("put", "del", "alone"):
        put(lab, f"{prefix}/changed-{fate}", "damage")
        put(lab, f"{prefix}/created-{fate}", "damage")
        delete(lab, f"{prefix}/deleted-{fate}")
    return taken


def write_as_a_client(lab, prefix):
    for kind in ("changed", "deleted", "created"):
        put(lab, f"{prefix}/{kind}-put", "client")
        put(lab, f"{prefix}/{kind}-del", "client")
        delete(lab, f"{prefix}/{kind}-del")


CLIENTS = {f"{kind}-put": "client" for kind in ("changed", "deleted", "created")}


@pytest.mark.parametrize("how", ["frozen", "killed", "killed-in-the-backup"])
def test_no_write_after_the_plan_is_overwritten(lab, lift, killer, how):
    prefix = f"/{how}"
    taken = damage(lift, lab, prefix)
    words = ("restore", lab.cluster_file, taken, "--prefix", prefix, "--yes")
    if how == "frozen":
        child = killer.freeze(*words, at=WRITING)
        write_as_a_client(lab, prefix)
        result = child.go_on().wait(3).json
    else:
        killer.kill(*words, at=WRITING if how == "killed" else ("backup", 1, "after"))
        write_as_a_client(lab, prefix)
        command = f"`etcdlift restore CLUSTER {taken} --prefix {prefix}`"
        assert command in lift("restart", lab.cluster_file, "--yes", expect=2).err
        if how == "killed":
            assert command in lift("restore", lab.cluster_file, taken, "--prefix", "/", "--yes", expect=2).err
        result = lift(*words, "--json", expect=3).json

    assert values(lab, f"{prefix}/") == CLIENTS | {"changed-alone": "old", "deleted-alone": "old"}
    left = {*CLIENTS, "changed-del", "deleted-del"}
    assert sorted(result["by_prefix"]["left"]) == sorted([f"{prefix}/{name}" for name in left] * 2)
    assert "only in part" in result["summary"]
    lift("rollback", lab.cluster_file, "--yes")
    assert values(lab, f"{prefix}/") == CLIENTS | {"changed-alone": "damage", "created-alone": "damage"}


def test_a_write_between_the_last_look_and_ours_wins(lab, lift, monkeypatch):
    taken = damage(lift, lab, "/race")
    write = LiveKeys.write

    def after_a_client(self, due):
        for step, _, _ in due:
            key = step.key.decode()
            if key.endswith("-put"):
                V2(lab).put(key, "client") if step.store == "v2" else lab.etcdctl("put", key, "client")
            elif key.endswith("-del"):
                V2(lab).send("DELETE", key) if step.store == "v2" else lab.etcdctl("del", key)
        return write(self, due)

    with monkeypatch.context() as patch:
        patch.setattr(LiveKeys, "write", after_a_client)
        lift("restore", lab.cluster_file, taken, "--prefix", "/race", "--yes", expect=3)
    assert values(lab, "/race/") == CLIENTS | {
        f"{n}": "old" for n in ("changed-alone", "deleted-alone", "deleted-del")
    }
    lift("rollback", lab.cluster_file, "--yes")
    assert values(lab, "/race/") == CLIENTS | {"changed-alone": "damage", "created-alone": "damage"}


@pytest.mark.parametrize("then", ["resumed", "compacted", "rolled-back"])
def test_writes_that_got_no_answer_are_not_made_twice(lab, lift, monkeypatch, then):
    keys = {f"/{then}/{name}": b"old" for name in ("made", "made-and-deleted", "not-made")}
    for key in keys:
        lab.etcdctl("put", key, "old")
    taken = back_up(lift, lab)
    lab.etcdctl("del", f"/{then}/", "--prefix")
    write = LiveKeys.write

    def cut_off(self, due):
        write(self, due[:2])
        raise LiftError("the connection is lost")

    words = ("restore", lab.cluster_file, taken, "--prefix", f"/{then}", "--yes")
    with monkeypatch.context() as patch:
        patch.setattr(LiveKeys, "write", cut_off)
        assert f"--prefix /{then}` again to resume" in lift(*words, expect=1).err
    lab.etcdctl("del", f"/{then}/made-and-deleted")
    if then == "rolled-back":
        lift("rollback", lab.cluster_file, "--yes")
    else:
        if then == "compacted":
            lab.etcdctl("compact", str(revision(lab)))
        lift(*words, expect=3)
    wanted = {"resumed": ["made", "not-made"], "compacted": ["made"], "rolled-back": []}[then]
    assert [key.rpartition("/")[2] for key in v3_store(lab) if key in keys] == wanted


def test_keys_from_before_the_cut_over_come_back_in_v3(make_lab, lift, short_watch):
    lab = make_lab(members=1, keys=0, tls=False)
    policies = [
        {"prefix": "/stay", "policy": "leave"},
        {"prefix": "/vault", "policy": "transform", "transform": "vault"},
    ]
    configure(lab, migration={"prefixes": policies, "quiet_period": 0.2})
    v2 = V2(lab)
    for key, value in (("/app/k", "old"), ("/stay/k", "old"), ("/vault/.entry", "b2xk")):
        v2.put(key, value)
    v2.put("/app/ttl", "old", ttl=3000)
    ends = v2.store()["/app/ttl"][1]
    on_v2 = back_up(lift, lab)
    lift("upgrade", lab.cluster_file, "--yes")
    on_v3 = back_up(lift, lab)
    lab.etcdctl("del", "/", "--prefix")
    v2.put("/stay/k", "damage")
    moved = {key: node for key, node in v2.nodes().items() if key.startswith(("/app/", "/vault/"))}

    lift("restore", lab.cluster_file, on_v2, "--prefix", "/", "--yes")
    store = v3_store(lab)
    assert {key: kv["value"] for key, kv in store.items()} == dict.fromkeys(
        ("/app/k", "/app/ttl", "/vault/entry"), b"old"
    )
    assert math.isclose(lease(lab, store["/app/ttl"]["lease"])[1], ends, abs_tol=30)
    assert v2.store()["/stay/k"][0] == "old"
    assert all(v2.nodes()[key]["modifiedIndex"] == node["modifiedIndex"] for key, node in moved.items())
    lift("verify", lab.cluster_file)

    # To a rollback of the upgrade, the restored keys are writes like any client's.
    lift("rollback", lab.cluster_file, "--keep-writes", "--yes")
    assert v2.store()["/app/k"][0] == "old"
    assert v3_store(lab) == {}
    assert "no run" in lift("rollback", lab.cluster_file, "--keep-writes", "--yes").out
    refused = lift("restore", lab.cluster_file, on_v3, "--prefix", "/app", "--yes", expect=2)
    assert "gone back to v2" in refused.err


def test_with_auth_encryption_and_tight_limits(make_lab, lift, monkeypatch, tmp_path):
    settings = {"max-txn-ops": "4", "quota-backend-bytes": str(6 << 20)}
    lab = make_lab(members=1, keys=0, tls=False, etcd="3.3", etcd_settings=settings)
    identity = pyrage.x25519.Identity.generate()
    (tmp_path / "identity").write_text(str(identity))
    configure(lab, backup={"recipients": [str(identity.to_public())]})
    monkeypatch.setenv(IDENTITY_VARIABLE, str(tmp_path / "identity"))
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)
    keys = [f"/small/{number}" for number in range(11)]
    for key in keys:
        put(lab, key, "secret-old")
    for number in range(2):
        lab.etcdctl("put", f"/large/{number}", stdin=b"x" * (1 << 20))
    turn_v3_auth_on(lab)
    taken = back_up(lift, lab)
    lab.etcdctl("--user", ROOT, "del", "/", "--prefix")
    V2(lab).send("DELETE", "/small", recursive="true")
    lab.etcdctl("--user", ROOT, "user", "passwd", "root", "--interactive=false", stdin=b"changed-since\n")
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "changed-since")

    assert "quota" in lift("restore", lab.cluster_file, taken, "--prefix", "/", "--yes", expect=2).err
    lift("restore", lab.cluster_file, taken, "--prefix", "/small", "--yes")
    listed = lab.etcdctl("--user", "root:changed-since", "get", "/", "--prefix", "--keys-only")
    assert sorted(listed.split()) == sorted(keys) == sorted(V2(lab).store())
    assert not any(
        b"secret-" in path.read_bytes() for path in (lab.folder / "state").rglob("*") if path.is_file()
    )
    lift("rollback", lab.cluster_file, "--yes")
    assert not lab.etcdctl("--user", "root:changed-since", "get", "/", "--prefix", "--keys-only")
