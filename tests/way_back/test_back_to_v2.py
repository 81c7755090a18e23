"""`rollback --keep-writes` after a cut-over."""

import time

import pytest

from etcdlift.cluster.clock import ServerClock
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.verification.back import BackVerifier
from etcdlift.operations.verification.expected import Expectations
from etcdlift.spec.migration import FENCE
from tests.harness.cluster_file import configure, editing, leave_on_v2
from tests.harness.engine import open_cluster
from tests.harness.hooks import RecordedHooks
from tests.harness.stores import V2, assert_migrated, equal_v3, revision, v3_store
from tests.harness.v3_churn import V3Churn, assert_carried_back, v3_state
from tests.harness.writers import Churn
from tests.way_back.sites import KEEP, add_application, apis, shop, values

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.mark.parametrize(
    ("seed", "etcd", "members", "way"),
    [(1, "3.2", 3, "online"), (2, "3.3", 1, "rebuild"), (3, "3.5", 1, "purge"), (4, "3.1", 1, "compacted")],
)
@pytest.mark.usefixtures("short_watch")
def test_v2_shows_exactly_what_random_writes_left_in_v3(make_lab, lift, seed, etcd, members, way):
    lab = make_lab(members=members, etcd=etcd, keys=0, tls=False)
    file, on_v2, on_v3 = configure(lab), Churn(lab, seed), V3Churn(lab, seed)
    forward = ("upgrade", file, "--yes", "--strategy", "rebuild" if way == "rebuild" else "online")
    for _ in range(2):
        on_v2.v2.connection.close()  # etcd may have been restarted
        for _ in range(250):
            on_v2.write()
        on_v2.v2.put("/churn/lasting", "x")
        time.sleep(3.5)  # the shortest TTLs run out
        before = on_v2.store()
        lift(*forward)
        assert_migrated(lab, before, late_by=30)
        if way == "purge":
            lift("purge-v2", file, "--fence", "--yes")
        for _ in range(250):
            on_v3.write()
        on_v3.leases.clear()
        if way == "compacted":
            lab.etcdctl("compaction", str(revision(lab)))
        state = v3_state(lab)
        assert len(state) > 20

        result = lift("rollback", file, *KEEP).json
        assert result["carried_back"]["put"] and result["discarded_writes"] == 0
        assert_carried_back(lab, state, time.time, on_v2.hidden)
        assert equal_v3(lab) == {}
        on_v2.hidden |= {
            key[: at + 1 + len(key[at + 1 :].split("/")[0])] for key in state for at in _marks(key)
        }
        assert lift("rollback", file, *KEEP).json["rolled_back"] is None


def _marks(key):
    return [at for at in range(len(key)) if key.startswith("/_", at)]


def test_what_has_no_v2_form_is_named_before_anything_stops(make_lab, lift):
    lab = shop(make_lab)
    V2(lab).put("/shop/left", "stays")
    leave_on_v2(lab, "/shop/left/in")
    lift("upgrade", lab.cluster_file, "--yes")
    unfit = {"/shop/a//b": b"", "/shop/both": b"", "/shop/binary": b"\xff", "/shop/object": b"k8s\0pod"}
    for key, value in (unfit | {"/shop/both/under": b""}).items():
        lab.etcdctl("put", key, stdin=value or b"x")

    def state():
        indexes = {key: node.get("modifiedIndex") for key, node in V2(lab).nodes().items()}  # in any order
        return lab.hosts[0].pid("shop"), indexes, v3_store(lab)

    before = state()

    offer = lift("rollback", lab.cluster_file, "--yes", expect=2).err
    assert "--keep-writes" in offer and "--discard-writes" in offer
    refused = lift("rollback", lab.cluster_file, *KEEP, expect=2).json
    assert refused["keys"] == sorted(unfit) and "protobuf" in refused["error"]
    lift("rollback", lab.cluster_file, *KEEP, "--discard-writes", expect=2)
    assert state() == before

    for key in ("/shop/a//b", "/shop/both", "/shop/object"):
        lab.etcdctl("del", key)
    leave_on_v2(lab, "/shop/left/in", "/shop/binary")
    V2(lab).put("/shop/stray", "by a client that was never moved")
    assert lift("rollback", lab.cluster_file, *KEEP, expect=2).json["keys"] == ["/shop/stray"]
    lab.etcdctl("put", "/shop/stray", "by a client that was never moved")
    lab.etcdctl("put", "/calico/new", "whose?")

    result = lift("rollback", lab.cluster_file, *KEEP).json
    assert result["kept_in_v3"] == ["/calico/new"] and apis(lab) == ["v3", "v2"]
    assert sorted(v3_store(lab)) == ["/calico/new", "/shop/binary"]
    assert sorted(V2(lab).store()) == [
        "/calico/new",
        "/shop/both/under",
        "/shop/item",
        "/shop/left",
        "/shop/stray",
    ]


def test_another_v3_client_may_go_on_writing_its_own_directory(make_lab, lift, killer):
    lab = shop(make_lab)
    lab.etcdctl("put", "/calico/older", "from before the upgrade")
    lift("upgrade", lab.cluster_file, "--yes")
    lab.etcdctl("put", "/shop/item", "new")
    frozen = killer.freeze(
        "rollback", lab.cluster_file, "--keep-writes", "--yes", at=("carry-back", 3, "after")
    )
    assert lab.hosts[0].pid("shop") is None
    lab.etcdctl("put", "/calico/late", "while the listed clients are stopped")
    frozen.go_on().wait(0)
    assert values(V2(lab).store()) == {"/shop/item": "new"}
    assert sorted(v3_store(lab)) == ["/calico/late", "/calico/older"]


def test_a_writer_that_is_not_listed_sends_the_clients_back_to_v3(make_lab, lift, killer):
    lab = shop(make_lab)
    lift("upgrade", lab.cluster_file, "--yes")
    lab.etcdctl("put", "/shop/item", "new")
    frozen = killer.freeze(
        "rollback", lab.cluster_file, "--keep-writes", "--yes", at=("carry-back", 3, "after")
    )
    assert lab.hosts[0].pid("shop") is None
    lab.etcdctl("put", "/shop/late", "by a stranger")
    assert frozen.go_on().wait(1).json["keys"] == ["/shop/late"]
    assert lab.hosts[0].pid("shop") and apis(lab) == ["v3"]

    # The operator may stay on v3, but v2 is no longer a state to fall back to.
    lift("verify", lab.cluster_file)
    assert lift("plan", lab.cluster_file, "--json").json["actions"] == []
    refused = lift("rollback", lab.cluster_file, "--yes", "--discard-writes", "--json", expect=2)
    assert "has carried later writes to v2" in refused.json["error"]

    # A client that comes up on v3 after the turn, as after a reboot, loses nothing either.
    killer.kill("rollback", lab.cluster_file, "--keep-writes", "--yes", at=("point-back", 1, "before"))
    lab.etcdctl("put", "/shop/later", "after the turn")
    lift("rollback", lab.cluster_file, "--yes")
    wanted = {"/shop/item": "new", "/shop/late": "by a stranger", "/shop/later": "after the turn"}
    assert values(V2(lab).store()) == wanted and v3_store(lab) == {} and apis(lab)[-1] == "v2"


def test_an_online_moves_fences_stay_until_the_turn_and_are_never_carried(make_lab, lift, killer):
    lab = make_lab(members=1, tls=False, keys=0, profile="kubernetes")
    file = configure(lab)
    V2(lab).put("/registry/pods/default/old", "{}")

    def fences():
        return [key for key in V2(lab).store() if key.endswith("/etcdlift-fence")]

    lift("upgrade", file, "--yes")
    assert "/registry/pods/etcdlift-fence" in (standing := fences())
    frozen = killer.freeze("rollback", file, "--keep-writes", "--yes", at=("carry-back", 3, "after"))
    lab.etcdctl("put", "/registry/pods/default/late", "{}")
    frozen.go_on().wait(1)
    assert fences() == standing

    state = values(v3_state(lab))
    lift("rollback", file, *KEEP)
    assert values(V2(lab).store()) == state and v3_store(lab) == {}


@pytest.mark.usefixtures("short_watch")
def test_one_wave_goes_back_and_the_others_are_not_touched(make_lab, lift):
    lab = shop(make_lab)
    file, names = lab.cluster_file, ("shop", "mail", "wiki")
    for name in names[1:]:
        add_application(lab, name)
    for number in range(3):
        leave_on_v2(lab, *(f"/{name}" for name in names[number + 1 :]))
        lift("upgrade", file, "--yes")
    lift("purge-v2", file, "--yes", "--wave", "1")
    for name in names:
        lab.etcdctl("put", f"/{name}/item", "new")

    def untouched():
        return lab.hosts[0].pid("mail"), apis(lab, "mail"), v3_store(lab)["/mail/item"]

    def states():
        listed = lift("status", file, "--json").json["prefixes"]
        return {entry["prefix"]: (entry["state"], entry["wave"]) for entry in listed}

    before = untouched()
    lift("rollback", file, *KEEP)
    assert values(V2(lab).store()) == {"/shop": FENCE, "/mail/item": "old", "/wiki/item": "new"}
    hooks = RecordedHooks(lab, "none")
    with hooks.failing("after_outage"):
        lift("rollback", file, *KEEP, "--wave", "1", expect=1)
    hooks.take()
    lift("rollback", file, *KEEP, "--wave", "1")  # as advised, although /mail is wave 1 by now
    assert hooks.take() == ["after_outage ok"]
    assert values(V2(lab).store()) == {"/shop/item": "new", "/mail/item": "old", "/wiki/item": "new"}
    assert untouched() == before and list(v3_store(lab)) == ["/mail/item"]
    assert (apis(lab), apis(lab, "wiki")) == (["v3", "v2"], ["v3", "v2"])
    assert states() == {"/": ("on v2", None), "/mail": ("moved", 1)}
    lift("verify", file)
    lift("rollback", file, *KEEP, "--wave", "2", expect=2)

    assert lift("upgrade", file, "--yes", "--json").json["migration"]["keys"] == 2
    assert untouched() == before and {kv["value"] for kv in v3_store(lab).values()} == {b"new"}
    lift("rollback", file, *KEEP, "--wave", "1")
    assert sorted(v3_store(lab)) == ["/shop/item", "/wiki/item"] and apis(lab, "mail") == ["v3", "v2"]


def test_a_transform_is_reversed(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    V2(lab).put("/secrets/core/.keyring", "AP8A")
    V2(lab).put("/secrets/core/.gone", "AP8A")
    with editing(lab) as document:
        document["migration"] = {
            "quiet_period": 0.3,
            "prefixes": [{"prefix": "/secrets", "policy": "transform", "transform": "vault"}],
        }
    lift("upgrade", lab.cluster_file, "--yes")
    lab.etcdctl("del", "/secrets/core/gone")
    lab.etcdctl("put", "/secrets/core", stdin=b"\xff\x00")  # v2 keeps it as /secrets/.core
    held = lab.etcdctl("lease", "grant", "600").split()[1]
    lab.etcdctl("put", f"/secrets/core/lock/{int(held, 16):x}", "node", f"--lease={held}")
    lift("rollback", lab.cluster_file, *KEEP)
    assert values(V2(lab).store()) == {"/secrets/core/.keyring": "AP8A", "/secrets/.core": "/wA="}
    assert v3_store(lab) == {}


def test_the_verifier_finds_each_kind_of_damage_at_first_and_among_the_changes(make_lab):
    lab = make_lab(members=1, tls=False, keys=0)
    v2, held = V2(lab), lab.etcdctl("lease", "grant", "900").split()[1]
    for name in ("right", "value", "missing", "mortal"):
        lab.etcdctl("put", f"/a/{name}", "x")
        v2.put(f"/a/{name}", "x")
    for name in ("in-time", "early", "late", "permanent"):
        lab.etcdctl("put", f"/a/{name}", "x", f"--lease={held}")
        v2.put(f"/a/{name}", "x", ttl=900)
    with open_cluster(lab.cluster_file) as cluster:
        member = cluster.members[0]

        def verifier():
            in_v2 = Expectations(ChangeRecord(cluster.members), [], lambda: None)
            return BackVerifier(in_v2, lambda _: True, lambda _: False, 128)

        def found(by):
            return {
                mismatch.key.decode()[3:] for mismatch in by.check(member.api.v3, ServerClock(member.host))
            }

        assert found(running := verifier()) == set()
        v2.put("/a/value", "other")
        v2.send("DELETE", "/a/missing")
        for name, ttl in (("mortal", 900), ("early", 800), ("late", 1000), ("permanent", ""), ("_extra", "")):
            v2.put(f"/a/{name}", "x", ttl=ttl)
        lab.etcdctl("put", "/a/new", "x")
        damaged = {"value", "missing", "mortal", "early", "late", "permanent", "_extra", "new"}
        assert found(running) == found(verifier()) == damaged
