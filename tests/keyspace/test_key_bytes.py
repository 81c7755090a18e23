"""v2 names and values that are not UTF-8, which etcd's own JSON shows with U+FFFD."""

# Ruff takes such names for one and the same.
# ruff: noqa: F601

import pytest

from etcdlift.cluster import differences
from etcdlift.operations.keyspace.policy import read_policies
from etcdlift.operations.migration.move import Move
from etcdlift.operations.migration.source import Source
from tests.harness.cluster_file import configure
from tests.harness.engine import open_run
from tests.harness.stores import RAW, V2, v3_store
from tests.harness.writers import fill_log_segment, write_until_snapshot

pytestmark = pytest.mark.slow

KEYS = {
    "/users/m\udcfcller": "1",
    "/users/m\udcf6ller": "2",
    "/users/m\ufffdller": "really U+FFFD: \ufffd, and as text: \\ufffd",
    "/d\udcff/inner\udce2\udc82/key": "3",
    "/d\udcfe/inner\udce2\udc82/key": "4",
    "/d\udcfe/_hidden": "5",
    "/users/_h\udcfc": "6",
    "/users/_h\udcf6": "7",
    "/users/_real\ufffd": "8",
    "/users/binary": "\udc80\x00\udcff",
}
OFTEN = {"snapshot-count": "30"}


def write(lab, keys=KEYS):
    v2 = V2(lab)
    for key, value in keys.items():
        v2.put(key, value)
    return v2


def moved(lab):
    store = v3_store(lab)
    return {key: kv["value"].decode(errors=RAW) for key, kv in store.items() if key != "/filler"}


def restart(lab, host):
    host.stop()
    host.start()
    lab.wait_healthy()


@pytest.mark.parametrize("strategy", ["online", "rebuild"])
def test_names_and_values_arrive_as_their_bytes(make_lab, lift, killer, strategy):
    lab = make_lab(members=1, tls=False, keys=0, etcd_settings=OFTEN)
    cluster, v2 = configure(lab), write(lab)
    write_until_snapshot(lab)
    late = {"/users/m\udce4ller": "9", "/users/binary": "\udc81\x00\udcff", "/n\udcff/_h\udcff": "\udcff"}

    run = killer.freeze("upgrade", cluster, "--yes", "--strategy", strategy, at=("downtime", 1, "before"))
    write(lab, late)
    v2.send("DELETE", "/d\udcff", recursive="true")
    run.go_on().wait(0)

    expected = {key: value for key, value in (KEYS | late).items() if not key.startswith("/d\udcff")}
    assert moved(lab) == expected
    lift("verify", cluster)
    if strategy == "online":
        write_until_snapshot(lab)
        restart(lab, lab.hosts[0])  # etcd now respells its v2 names, which is no damage to v3
        assert [m["key"] for m in lift("verify", cluster, "--json", expect=3).json["mismatches"]] == [
            "/filler"
        ]


@pytest.mark.usefixtures("short_watch")
def test_purge_deletes_names_that_are_not_utf8(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    cluster, v2 = configure(lab), write(lab)
    lift("upgrade", cluster, "--yes")
    lift("purge-v2", cluster, "--yes")
    assert [key for key in KEYS if "node" in v2.send("GET", key)] == []
    assert moved(lab) == KEYS


def test_bytes_that_the_log_no_longer_has_are_refused_by_name_until_written_again(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0, etcd_settings=OFTEN)
    old = {"/a/m\udcfcller": "1", "/a/_h\udcfc": "2", "/a/value": "\udcff", "/a/real\ufffd": "\ufffd"}
    v2 = write(lab, old | {"/skipped/\udcff": "3"})
    first, *_ = fill_log_segment(lab)
    write_until_snapshot(lab)
    first.unlink()  # as etcd's own purge would
    new = {"/a/m\udcf6ller": "4", "/a/_h\udcf6": "5"}  # these look the same, and must not pass for the old
    write(lab, new)
    assert "node" not in v2.send("PUT", "/a/value", value="\udcfe", prevExist="false")
    cluster = configure(lab, migration={"prefixes": [{"prefix": "/skipped", "policy": "skip"}]})

    said = lift("upgrade", cluster, "--yes", "--json", expect=2).json
    assert "/a/_h\ufffd, /a/m\ufffdller, /a/value" in str(said) and "real" not in str(said)
    assert moved(lab) == {}

    for name in ("/a/m\udcfcller", "/a/_h\udcfc"):
        v2.send("GET", name, quorum="true")
    v2.put("/a/value", "\udcff")
    lift("upgrade", cluster, "--yes")
    assert moved(lab) == old | new


def test_a_rebuild_refuses_to_respell_names_that_stay_on_v2(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    write(lab, {"/stays/m\udcfcller": "1", "/moves": "2"})
    cluster = configure(lab, migration={"prefixes": [{"prefix": "/stays", "policy": "leave"}]})
    said = lift("upgrade", cluster, "--yes", "--strategy", "rebuild", expect=2)
    assert "/stays/m\\xfcller" in said.out + said.err


def test_no_restart_merges_names_that_are_still_in_use_on_v2(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0, profile="kubernetes")
    write(lab, {"/registry/_m\udcfcller": "1", "/registry/_m\udcf6ller": "2", "/moves/key": "3"})
    lab.offer("3.3")
    cluster, pid = configure(lab, migration={"raise_revision": "jump"}), lab.hosts[0].pid("etcd")
    assert "/registry/_m\\xfcller" in lift("upgrade", cluster, "--yes", expect=2).err

    stays = [{"prefix": "/registry", "policy": "leave"}]
    configure(lab, migration={"raise_revision": "writes", "prefixes": stays})
    assert "/registry/_m\\xfcller" in lift("upgrade", cluster, "--to", "3.3", "--yes", expect=2).err
    assert "/registry/_m\\xfcller" in lift("restart", cluster, "--yes", expect=2).err
    write(lab, {"/registry/plain/m\udcfcller": "4"})
    for hidden in ("/registry/_m\udcfcller", "/registry/_m\udcf6ller"):
        V2(lab).send("DELETE", hidden)
    assert "/registry/plain/m\\xfcller" in lift("restart", cluster, "--yes", expect=2).err
    assert lab.hosts[0].pid("etcd") == pid

    lift("upgrade", configure(lab, migration={"prefixes": []}), "--to", "3.3", "--yes")
    assert moved(lab) == {"/registry/plain/m\udcfcller": "4", "/moves/key": "3"}


def test_bytes_are_read_from_the_member_that_no_restart_has_changed(make_lab):
    lab = make_lab(tls=False, keys=0, etcd_settings=OFTEN)
    write(lab)
    write_until_snapshot(lab)
    with open_run(lab.cluster_file) as run:
        assert differences(run.members) == []
        leader = lab.leader()
        for host in lab.hosts:
            if host.name != leader.name:  # the copy reads from a follower
                restart(lab, host)
        run.begin("upgrade")
        move = Move(run, Source(run.cluster, read_policies(run.cluster)))
        move.copy()
        assert move.check() == []
        assert moved(lab) == KEYS
        assert "/users/m\ufffdller" in differences(run.members)[0]
