"""Each of the judge's checks can fail: here the harm is done by hand."""

import shutil
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from tests.harness.damage import damage_v3
from tests.soak import judge_base
from tests.soak.clients import SECRET, Write
from tests.soak.judge import Guilty, Judge, require_rehearsed_way_back
from tests.soak.judge_data import Account
from tests.soak.judge_watchers import Watchers
from tests.soak.site import built
from tests.soak.traits import Site


def test_the_judge_imports_nothing_of_the_product():
    script = "import sys, tests.soak.judge, tests.soak.logins\n"
    script += "assert not [name for name in sys.modules if name.startswith('etcdlift')]"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_it_objects_to_a_rehearsal_that_fails_after_its_upgrade():
    refused = {"stage": "upgrade", "what": "no policy"}
    stuck = {"stage": "rollback", "what": "no way back"}
    require_rehearsed_way_back({"rehearsal": {"faults": [refused, stuck]}})
    with pytest.raises(Guilty, match="its rollback fails: no way back"):
        require_rehearsed_way_back({"rehearsal": {"faults": [stuck]}})


def _objects(judge, verdict, words=("upgrade",), status=1):
    """By default, the attempt is one that has failed."""
    with pytest.raises(Guilty, match=verdict):
        judge.after_attempt(words, status, {})


def _wait_for_api(client, api):
    client.config.write_text(f"{api}\n")
    began = time.time()
    while client.last < began or client.api != api:
        time.sleep(0.1)


@pytest.mark.slow
def test_it_objects_to_harm_to_the_data(make_lab):
    with built(Site(members=1, neighbours=("slow v2 writer",)), make_lab) as world:
        judge = Judge(world)
        judge.after_command()
        _harm_keys(world, judge)
        _bring_a_deleted_key_back(world, judge)
        _harm_access(world, judge)
        _harm_watchers(world)
        _wait_for_api(world.listed[0], 3)
        _objects(judge, r"lasting' of app.* is missing in v3")


def _harm_keys(world, judge):
    wire = world.wire
    url = wire.urls[0]
    ledger = world.listed[0].ledger
    value = ledger["/app/old/hour"].value
    for method, name, fields, verdict in (
        ("DELETE", "lasting", {}, "is missing"),
        ("PUT", "lasting", {"value": "other"}, "has an older value"),
        ("PUT", "hour", {"value": value}, "no longer expires"),
        ("PUT", "hour", {"value": value, "ttl": 3000}, "s early"),
    ):
        key = f"/app/old/{name}"
        wire.v2(url, method, key, **fields)
        _objects(judge, f"1 writes are not kept.*{name}.* {verdict}")
        wire.v2(url, "PUT", key, value=value, ttl=3600 if ledger[key].expires else "")

    key = next(key for key, node in wire.v2_nodes(url)[0].items() if "/lab/" in key and "ttl" not in node)
    wire.v2(url, "PUT", key, value="rotten")
    _objects(judge, "has a value in v2 that nobody wrote")
    judge.forget(key)


def _bring_a_deleted_key_back(world, judge):
    """v3 lacks the key, which must not count for an unlisted v2 client."""
    writer = world.neighbours["slow v2 writer"]
    writer.stop()
    writer.ledger["/slow/deleted"] = Write(None, time.time())
    judge.after_command()
    world.wire.v2(world.wire.urls[0], "PUT", "/slow/deleted", value="x")
    _objects(judge, r"1 writes are not kept.*/slow/deleted.* is back")
    judge.forget("/slow/deleted")


def _harm_access(world, judge):
    wire = world.wire
    url = wire.urls[0]
    logins = world.logins
    logins.turn_on({3})
    logins.change_password()
    logins.revoke_role()
    judge.after_attempt(["restart"], 0, {})

    wire.call(url, "UserGrantRole", user="leaver", role="reader")
    _objects(judge, "the leaver is let into v3")
    wire.call(url, "UserChangePassword", name="reader", password=logins.passwords[0])
    _objects(judge, "the reader is shut out of v3.*the reader with a wrong password is let into v3")
    wire.call(url, "AuthDisable")
    _objects(judge, "an anonymous client is let into v3", ["rollback", "--discard-writes"])
    logins.go_back_to(replace(logins.access, on=frozenset()))
    judge.after_command()


def _harm_watchers(world):
    wire = world.wire
    url = wire.urls[0]
    watchers = Watchers(wire)

    def resume(api, number, *, crosses_stores=False, is_restored=False):
        account = Account(world.listed[0], {}, [api])
        numbers = {api: number}
        watchers.require_served(url, account, numbers, crosses_stores=crosses_stores, is_restored=is_restored)

    index = wire.v2_nodes(url)[1]
    resume(2, index)
    with pytest.raises(Guilty, match="misses the next write"):
        resume(2, index - 1)
    with pytest.raises(Guilty, match="v2 does not tell it to list"):
        resume(2, index, is_restored=True)
    with pytest.raises(Guilty, match="misses the next write"):
        resume(3, 1, crosses_stores=True)
    resume(3, 1)
    for _ in range(3):
        revision = wire.call(url, "Put", key=b"/watched").header.revision
    with pytest.raises(Guilty, match="v3 does not tell it to list"):
        resume(3, revision, is_restored=True)
    for _ in range(3):
        revision = wire.call(url, "Put", key=b"/watched").header.revision
    wire.call(url, "Compact", revision=revision)
    resume(3, revision, is_restored=True)


@pytest.mark.slow
def test_it_objects_to_harm_to_the_cluster(make_lab, monkeypatch):
    with built(Site(data="v3"), make_lab) as world:
        judge = Judge(world)
        judge.after_command()
        with pytest.raises(Guilty, match="a secret is in the output"):
            judge.require_no_secret(f"+MOTD={SECRET}")
        _use_leases(world, judge)
        _damage_a_member(world, judge)
        _set_a_member_apart(world, judge)
        monkeypatch.setattr(judge_base, "PATIENCE", 2)
        _stop_things(world, judge)


def _use_leases(world, judge):
    wire = world.wire
    url = wire.urls[0]
    (app,) = world.listed
    value = app.ledger["/app/old/hour"].value

    def put(key, ttl):
        lease = wire.call(url, "LeaseGrant", TTL=ttl).ID
        wire.call(url, "Put", key=key.encode(), value=value.encode(), lease=lease)

    app.ledger["/app/migrated"] = Write(value, time.time(), time.time() + 300, api=2)
    time.sleep(2)  # etcd tells a lease's start only to the second, and it must lie within the run
    put("/app/migrated", 400)
    time.sleep(4)  # a lease that starts as the run ends is not held against it
    _objects(judge, r"'/app/migrated' of app expires \d+ s late", ["restart"], 0)
    judge.forget("/app/migrated")

    key = app.revoke_lease()
    judge.after_command()
    put(key, 300)
    _objects(judge, "is back")
    judge.forget(key)

    app.ledger["/app/kept"] = Write(value, time.time(), time.time() + 300, api=2)
    put("/app/kept", 300)
    assert app.take_over_lease()
    judge.after_command()


def _damage_a_member(world, judge):
    lab = world.lab
    before = judge.fingerprint()
    judge.require_unchanged(before)
    world.wire.call(world.wire.urls[0], "Put", key=b"/fragile", value=b"a sound value")
    judge.after_command()
    damage_v3(lab, lab.hosts[0], "a sound value", "a rotten word")
    with pytest.raises(Guilty, match="has changed the services of etcd1"):
        judge.require_unchanged(before)
    _objects(judge, "differ in v3")
    judge.excused["etcd1"] = "it is damaged"
    judge.after_command()


def _set_a_member_apart(world, judge):
    host = world.lab.hosts[0]
    host.stop()
    shutil.rmtree(host.data_dir / "member")
    host.etcd_config.write_text(f"{host.etcd_config.read_text()}ETCD_INITIAL_CLUSTER=etcd1={host.peer_url}\n")
    host.start()
    world.lab.wait_healthy(host)
    judge.after_command()
    world.listed[0].flag.unlink()  # so that it writes nothing there
    time.sleep(1)
    del judge.excused["etcd1"]
    _objects(judge, "the hosts are not one cluster")
    host.stop()


def _stop_things(world, judge):
    with pytest.raises(Guilty, match="a listed client does not write: app"):
        judge.api()
    with judge.counting_members() as counts:
        world.lab.hosts[1].stop()
        time.sleep(0.5)
    judge.require_quorum_kept(counts, 3, "All members stop at once")
    with pytest.raises(Guilty, match="only 1 of 3 members ran"):
        judge.require_quorum_kept(counts, 3, "etcd keeps its quorum")
    judge.after_attempt(["restore"], -9, {})
    _objects(judge, "no member has quorum", ["restore"], 0)
