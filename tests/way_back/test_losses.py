"""What a rollback would lose besides keys, and what becomes of the writes that it discards or leaves."""

import subprocess
from contextlib import contextmanager

import pytest

from etcdlift.lab.host import wait_for
from tests.harness.auth import PASSWORD, ROOT
from tests.harness.cluster_file import configure, set_section
from tests.harness.members import running
from tests.harness.releases import release
from tests.harness.stores import V2, v3_store
from tests.way_back.sites import DISCARD, KEEP, apis, shop

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def close_v3(lab, monkeypatch):
    for words in (("user", "add", ROOT), ("user", "grant-role", "root", "root"), ("auth", "enable")):
        lab.etcdctl(*words)
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)


def is_open(lab):
    return "kvs" in lab.etcdctl("get", "", "--from-key", "-w", "json", check=False)


def hop_lab(make_lab):
    lab = make_lab(members=1, etcd="3.3", keys=0, tls=False)
    lab.offer("3.4")
    lab.etcdctl("put", "/key", "x")
    configure(lab)
    return lab


def test_users_are_writes_and_a_closed_cluster_is_opened_only_by_a_waiver(make_lab, lift, monkeypatch):
    lab = hop_lab(make_lab)
    file = lab.cluster_file
    lab.etcdctl("user", "add", "app:old")
    lift("upgrade", file, "--to", "3.4", "--yes")
    lab.etcdctl("user", "passwd", "app", "--interactive=false", stdin=b"n3w-secret\n")
    refused = lift("rollback", file, "--yes", "--json", expect=2)
    assert refused.json["discarded_writes"] == 1 and "the v3 user app" in refused.json["error"]
    assert "n3w-secret" not in refused.out + refused.err

    close_v3(lab, monkeypatch)
    assert "v3 auth" in lift("rollback", file, "--yes", expect=2).err
    assert "[auth-off]" in lift("rollback", file, *DISCARD, expect=2).json["error"]
    assert running(lab) == [release("3.4")] and not is_open(lab)

    set_section(lab, waive=["auth-off"])
    assert "the v3 user root" in lift("rollback", file, *DISCARD).err
    assert running(lab) == [release("3.3")] and is_open(lab)


def test_undoing_a_restore_does_not_open_the_cluster(make_lab, lift, monkeypatch):
    lab = hop_lab(make_lab)
    file = lab.cluster_file
    close_v3(lab, monkeypatch)
    closed = lift("backup", file, "--json").json["backup"]["id"]
    lab.etcdctl("--user", ROOT, "auth", "disable")
    lift("restore", file, closed, "--yes")
    assert "[auth-off]" in lift("rollback", file, *DISCARD, expect=2).json["error"]
    assert not is_open(lab)


def test_undoing_a_rebuild_counts_a_new_user(make_lab, lift):
    lab = make_lab(members=1, keys=5, ttl_share=0, tls=False)
    lift("upgrade", configure(lab), "--strategy", "rebuild", "--yes")
    lab.etcdctl("user", "add", "app:secret")
    assert "the v3 user app" in lift("rollback", lab.cluster_file, "--yes", expect=2).err


def test_keys_are_not_carried_to_where_a_guest_may_read_them(make_lab, lift, monkeypatch):
    lab = shop(make_lab)
    lift("upgrade", lab.cluster_file, "--yes")
    close_v3(lab, monkeypatch)

    def v2(*words):
        lab.etcdctl("--username", ROOT, *words, api=2)

    v2("user", "add", ROOT)
    v2("auth", "enable")
    v2("role", "revoke", "guest", "--path=/*", "--write")
    assert "[auth] v3 auth guards" in lift("rollback", lab.cluster_file, *KEEP, expect=2).json["error"]
    v2("role", "revoke", "guest", "--path=/*", "--read")
    lift("rollback", lab.cluster_file, *KEEP)


def test_a_revoked_lease_is_a_write_and_one_that_ran_out_is_none(make_lab, lift):
    lab = hop_lab(make_lab)
    leases = {
        name: lab.etcdctl("lease", "grant", ttl).split()[1]
        for name, ttl in (("year", "31536000"), ("short", "5"))
    }
    with etcdctl_running(lab, "lease", "keep-alive", leases["short"]):
        for name, lease in leases.items():
            lab.etcdctl("put", f"/{name}", "x", f"--lease={lease}")
        backup = lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes", "--json").json["backup"]["id"]
    lab.etcdctl("lease", "revoke", leases["year"])
    wait_for(lambda: "/short" not in v3_store(lab), "the short lease to run out")
    assert lift("rollback", lab.cluster_file, "--yes", "--json", expect=2).json["discarded_writes"] == 1

    lift("restore", lab.cluster_file, backup, "--yes")
    lab.etcdctl("lease", "revoke", leases["year"])
    wait_for(lambda: "/short" not in v3_store(lab), "the short lease to run out")
    assert lift("rollback", lab.cluster_file, "--yes", "--json", expect=2).json["discarded_writes"] == 1


@contextmanager
def etcdctl_running(lab, *words):
    command = [lab.folder / "bin/etcdctl", f"--endpoints={lab.hosts[0].client_url}", *words]
    with subprocess.Popen(command, env={"ETCDCTL_API": "3"}, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def test_discarded_writes_are_saved_once_the_clients_have_stopped(make_lab, lift, killer):
    lab = shop(make_lab)
    file, store = lab.cluster_file, lab.folder / "store"
    lift("upgrade", configure(lab, backup={"url": str(store)}), "--yes")

    frozen = killer.freeze("rollback", file, "--discard-writes", "--yes", at=("undo", 1, "before"))
    lab.etcdctl("put", "/shop/item", "late")
    away = store.rename(lab.folder / "away")
    store.touch()
    assert "[unsaved-writes]" in frozen.go_on().wait(1).json["error"]
    assert lab.hosts[0].pid("shop") and apis(lab) == ["v3"]
    store.unlink()
    away.rename(store)

    frozen = killer.freeze("rollback", file, "--discard-writes", "--yes", at=("undo", 1, "before"))
    lab.etcdctl("put", "/shop/item", "later")
    (saved,) = frozen.go_on().wait(0).json["discarded_writes_backups"]
    assert v3_store(lab) == {}
    lift("restore", file, saved, "--yes")
    assert v3_store(lab)["/shop/item"]["value"] == b"later"


def test_a_write_that_comes_after_the_last_backup_is_not_discarded(make_lab, lift, killer):
    lab = shop(make_lab)
    lift("upgrade", lab.cluster_file, "--yes")
    lab.etcdctl("put", "/shop/item", "early")
    frozen = killer.freeze("rollback", lab.cluster_file, "--discard-writes", "--yes", at=("undo", 3, "after"))
    assert apis(lab) == ["v3", "v2"]
    lab.etcdctl("put", "/shop/item", "by a client that is not listed")
    assert frozen.go_on().wait(0).json["kept_in_v3"] == ["/shop/item"]
    assert v3_store(lab)["/shop/item"]["value"] == b"by a client that is not listed"


@pytest.mark.parametrize("journals", ["kept", "lost"])
def test_an_upgrade_refuses_to_make_discarded_keys_live_again(make_lab, lift, journals):
    lab = shop(make_lab)
    file = lab.cluster_file
    lift("upgrade", file, "--yes")
    lab.etcdctl("put", "/shop/discarded", "x")
    assert lift("rollback", file, *DISCARD).json["kept_in_v3"] == ["/shop/discarded"]
    if journals == "lost":
        for journal in lab.folder.rglob("journal.json*"):
            journal.unlink()
    refused = lift("upgrade", file, "--yes", expect=2).err
    assert "[kept-in-v3]" in refused and "/shop/discarded" in refused
    lab.etcdctl("del", "/shop/discarded")
    lift("upgrade", file, "--yes")


@pytest.mark.parametrize("flags", [KEEP, DISCARD], ids=["keep", "discard"])
def test_keys_are_not_deleted_under_a_v3_watcher_that_is_not_listed(make_lab, lift, flags):
    lab = shop(make_lab)
    lift("upgrade", lab.cluster_file, "--yes")
    with etcdctl_running(lab, "watch", "--prefix", "/shop"):
        assert "[v3-watchers]" in lift("rollback", lab.cluster_file, *flags, expect=1).json["error"]
    assert list(v3_store(lab)) == ["/shop/item"] and lab.hosts[0].pid("shop") and apis(lab) == ["v3"]
    lift("rollback", lab.cluster_file, *flags)


def test_a_write_to_v3_after_the_turn_ends_in_exit_status_1(make_lab, lift, killer):
    lab = shop(make_lab)
    lift("upgrade", lab.cluster_file, "--yes")
    frozen = killer.freeze(
        "rollback", lab.cluster_file, "--keep-writes", "--yes", at=("remove-copy", 1, "before")
    )
    lab.etcdctl("put", "/shop/item", "late")
    assert frozen.go_on().wait(1).json["written_to_v3"] == ["/shop/item"]
    assert v3_store(lab)["/shop/item"]["value"] == b"late" and V2(lab).store()["/shop/item"][0] == "old"


def test_a_password_that_the_backup_does_not_know_is_refused_in_the_plan(make_lab, lift, monkeypatch):
    lab = hop_lab(make_lab)
    for words in ("user add root:older", "user grant-role root root", "auth enable"):
        lab.etcdctl(*words.split())
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", "older")
    lift("upgrade", lab.cluster_file, "--to", "3.4", "--yes")

    def change_password(old, new):
        words = ("--user", f"root:{old}", "user", "passwd", "root", "--interactive=false")
        lab.etcdctl(*words, stdin=f"{new}\n".encode())
        monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", new)

    change_password("older", "newer")
    assert "password of then" in lift("rollback", lab.cluster_file, *DISCARD, expect=2).json["next"]
    change_password("newer", "older")
    lift("rollback", lab.cluster_file, *DISCARD)
    assert running(lab) == [release("3.3")]
