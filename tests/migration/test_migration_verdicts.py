"""A migration is called done, or needless, only where the data shows it."""

import time

import pytest

from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.profiles.openshift import PROFILE
from etcdlift.lab.host import wait_for
from tests.harness.cluster_file import configure
from tests.harness.masters import assert_writes_kept, await_writes
from tests.harness.stores import V2, assert_migrated, v3_store

pytestmark = pytest.mark.slow


def restart_with(lab, *lines):
    host = lab.hosts[0]
    host.stop()
    host.etcd_config.write_text(host.etcd_config.read_text() + "".join(f"{line}\n" for line in lines))
    host.start()
    wait_for(lambda: "header" in lab.etcdctl("get", "x", "-w", "json", check=False), "etcd to serve v3")


def test_a_master_that_was_switched_to_an_empty_v3_is_no_sign_of_a_migration(make_lab, killer):
    lab = make_lab(profile="openshift", members=1, tls=False, keys=20)
    cluster, host = configure(lab, nodes={"hosts": []}), lab.hosts[0]
    on_v2 = host.master_config.read_text()

    def restart_master(text, api):
        host.stop("origin-master")
        host.master_config.write_text(text)
        host.start("origin-master")
        await_writes(lab, api)

    on_v3 = PROFILE.to_v3(ConfigFile(on_v2, "master-config.yaml"))
    restart_master(on_v3, 3)
    refused = killer.run("upgrade", cluster, "--yes", expect=2).out
    assert "v3-missing" in refused and "/kubernetes.io/configmaps" in refused

    restart_master(on_v2, 2)  # the way on that the refusal gives
    killer.run("upgrade", cluster, "--yes", "--strategy", "online")
    assert_writes_kept(lab)


def test_keys_that_are_stored_behind_a_v2_api_that_is_off_are_named(make_lab, killer):
    lab = make_lab(members=1, tls=False, keys=0, etcd_settings={"snapshot-count": "20"})
    cluster, v2 = configure(lab), V2(lab)
    v2.put("/app/in-snapshot", "x")
    for _ in range(30):
        v2.put("/app/expires", "x", ttl=500)
    v2.put("/app/deleted", "x")
    v2.send("DELETE", "/app/deleted")
    v2.send("PUT", "/empty", dir="true")
    v2.put("/app/_in-log", "x")
    restart_with(lab, "ETCD_ENABLE_V2=false")
    for words, status in ((("upgrade", cluster, "--yes"), 2), (("verify", cluster), 3)):
        assert ": /app/_in-log, /app/in-snapshot" in killer.run(*words, expect=status).out
    configure(lab, migration={"prefixes": [{"prefix": "/app", "policy": "skip"}]})
    killer.run("upgrade", cluster, "--yes")


@pytest.mark.parametrize("strategy", ["online", "rebuild"])
def test_v2_writes_after_the_cut_over_are_named(make_lab, killer, strategy):
    lab = make_lab(members=1, tls=False, keys=10)
    prefixes = [{"prefix": "/left", "policy": "leave"}, {"prefix": "/junk", "policy": "skip"}]
    cluster = configure(lab, migration={"prefixes": prefixes, "strategy": strategy})
    killer.kill("upgrade", cluster, "--yes", at=("downtime", 1, "after"))
    for key in ("/new", "/_hidden/new", "/left/a", "/junk/a"):
        V2(lab).put(key, "x")

    def assert_named(command, status, *options):
        out = killer.run(command, cluster, *options, expect=status).out
        assert "/_hidden/new" in out and out.count("/new") > out.count("/_hidden/new"), out
        assert "/left/a" not in out and "/junk/a" not in out

    assert_named("upgrade", 1, "--yes")
    assert_named("verify", 3)
    assert_named("health", 3)
    V2(lab).put("/left/b", "x")
    assert_named("health", 3)
    for key in ("/new", "/_hidden"):
        V2(lab).send("DELETE", key, recursive="true")
    killer.run("health", cluster)
    if strategy == "online":
        assert "[idle]" in killer.run("purge-v2", cluster, "--yes", expect=2).err  # /junk/a was just written
        killer.run("purge-v2", configure(lab, waive=["idle"]), "--yes")
        for key in ("/new", "/_hidden/new"):
            V2(lab).put(key, "x")
        assert_named("verify", 3)
        assert_named("health", 3)


@pytest.mark.parametrize("backed_up", ["after a rollback", "half-way through a copy"])
def test_an_upgrade_finishes_after_a_restore_has_restarted_the_leases(make_lab, killer, backed_up):
    lab = make_lab(members=1, tls=False, keys=10, ttl_share=0)
    cluster, began = configure(lab), time.monotonic()
    V2(lab).put("/lab/expires", "x", ttl=200)
    killer.kill("upgrade", cluster, "--yes", at=("downtime", 1, "before"))
    if backed_up == "after a rollback":
        key = v3_store(lab)["/lab/expires"]
        lab.etcdctl("put", "/neighbour", "x", f"--lease={key['lease']:x}")  # so that the lease stays
        killer.run("rollback", cluster, "--yes")
    backup = killer.run("backup", cluster).json["backup"]["id"]
    time.sleep(max(0, began + 8 - time.monotonic()))
    killer.run("restore", cluster, backup, "--yes")
    killer.run("upgrade", cluster, "--yes")
    assert_migrated(lab, V2(lab).store())


def test_a_v2_api_that_is_a_view_of_v3_is_neither_copied_nor_purged(make_lab, killer):
    lab = make_lab(members=1, tls=False, keys=0, etcd="3.3")
    cluster = configure(lab)
    restart_with(lab, "ETCD_EXPERIMENTAL_ENABLE_V2V3=/view")
    V2(lab).put("/key", "x")
    before = v3_store(lab)
    assert "experimental-enable-v2v3" in killer.run("upgrade", cluster, "--yes").err
    assert "experimental-enable-v2v3" in killer.run("purge-v2", cluster, "--yes", expect=2).out
    killer.run("verify", cluster)
    assert v3_store(lab) == before
