"""A rollback and a purge delete only what is proved to be ours, or safe elsewhere."""

import time

import pytest

from etcdlift.etcd.v3 import rpc
from etcdlift.lab.host import wait_for
from etcdlift.operations.keyspace import leases, pacing
from tests.harness.cluster_file import configure
from tests.harness.engine import open_run
from tests.harness.stores import V2, lease, v3_store

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(make_lab):
    lab = make_lab(members=1, tls=False, keys=10, ttl_share=0)
    configure(lab)
    return lab


def put_together(lab, *keys):
    with open_run(lab.cluster_file) as run:
        puts = [rpc.RequestOp(request_put=rpc.PutRequest(key=key.encode())) for key in keys]
        run.members[0].api.v3.call("Txn", rpc.TxnRequest(success=puts))


def test_a_rollback_refuses_while_v2_lacks_what_it_would_delete(lab, killer):
    cluster, v2 = lab.cluster_file, V2(lab)
    v2.put("/lab/_hidden", "x")
    backup = killer.run("upgrade", cluster, "--yes").json["backup"]["id"]
    before, seeded = v3_store(lab), v2.store()

    # After the plan, as the last step of the rollback begins.
    run = killer.freeze("rollback", cluster, "--yes", at=("undo", 4, "before"))
    v2.send("DELETE", "/lab/_hidden")
    assert "/lab/_hidden" in run.go_on().wait(1).out
    v2.send("DELETE", "/lab", recursive="true")
    refused = killer.run("rollback", cluster, "--yes", "--discard-writes", expect=None)
    assert refused.status and f"etcdlift restore` with {backup}" in refused.out
    assert v3_store(lab) == before

    killer.run("restore", cluster, backup, "--yes")
    assert V2(lab).store() == seeded


def test_a_rollback_refuses_while_v2_is_off_but_not_for_keys_that_expired(make_lab, killer):
    lab = make_lab(members=1, tls=False, keys=5, ttl_share=0)
    cluster, host = configure(lab), lab.hosts[0]
    V2(lab).put("/lab/deleted", "x")
    run = killer.freeze("upgrade", cluster, "--yes", at=("downtime", 1, "before"))
    V2(lab).send("DELETE", "/lab/deleted")
    V2(lab).put("/lab/expires", "x", ttl=6)
    run.go_on().wait(0)
    config = host.etcd_config.read_text()

    def restart(text):
        host.stop()
        host.etcd_config.write_text(text)
        host.start()
        lab.wait_healthy()

    restart(config + "ETCD_ENABLE_V2=false\n")
    before = {key for key, kv in v3_store(lab).items() if "lease" not in kv}
    assert "enable-v2" in killer.run("rollback", cluster, "--yes", "--discard-writes", expect=2).out
    assert before <= set(v3_store(lab))
    restart(config)
    lab.etcdctl("put", "/lab/expires", "a client has made it permanent")
    wait_for(lambda: "node" not in V2(lab).send("GET", "/lab/expires"), "the key to expire in v2")
    killer.run("rollback", cluster, "--yes", "--discard-writes")
    assert set(v3_store(lab)) <= {"/lab/expires"}


def test_a_neighbours_keys_and_leases_are_not_ours_for_looking_like_ours(lab, killer):
    put_together(lab, "etcdlift/lock", "/neighbour/a")
    put_together(lab, "etcdlift/0123456789abcdef/0", "etcdlift/owner", "/lab/theirs")
    theirs = v3_store(lab)
    killer.kill("upgrade", lab.cluster_file, "--yes", at=("copy first", 1, "after"))
    killer.run("upgrade", lab.cluster_file, "--yes")
    assert theirs.items() <= v3_store(lab).items()
    killer.run("rollback", lab.cluster_file, "--yes")
    assert v3_store(lab) == theirs


def test_a_rollback_spares_a_lease_whose_id_looks_like_ours(make_lab, killer):
    lab = make_lab(members=1, tls=False, keys=10, etcd="3.3")
    alike = leases.lease_for(time.time() + 500, time.time(), 7)
    with open_run(configure(lab)) as run:
        run.members[0].api.v3.call("LeaseGrant", rpc.LeaseGrantRequest(ID=alike, TTL=500))
    killer.run("upgrade", lab.cluster_file, "--yes")
    ours = {kv["lease"] for kv in v3_store(lab).values() if "lease" in kv}
    killer.run("rollback", lab.cluster_file, "--yes")
    assert ours and lease(lab, alike) and not any(lease(lab, number) for number in ours)


@pytest.mark.parametrize("command", ["upgrade", "rollback"])
def test_a_copy_that_the_first_release_began_is_taken_up(lab, killer, command):
    """That release's journal names no markers, and it kept its claim in etcdlift/owner."""
    killer.kill("upgrade", lab.cluster_file, "--yes", at=("copy first", 1, "before"))
    with open_run(lab.cluster_file) as run:
        run.begin("upgrade")
        run.journal.migration = type(run.journal.migration)(strategy="online")
        run.save()
    lab.etcdctl("put", "etcdlift/owner", "00000000000000bb")
    put_together(lab, "etcdlift/00000000000000aa/0", "/lab/deleted-since")
    put_together(lab, "etcdlift/00000000000000bb/0", next(lab.seeded()).key)
    put_together(lab, "etcdlift/lock", "/neighbour")
    killer.run(command, lab.cluster_file, "--yes")
    copied = {key for key in V2(lab).store() if command == "upgrade"}
    assert set(v3_store(lab)) == {"etcdlift/lock", "/neighbour"} | copied


def test_new_keys_stay_and_are_named_however_many_top_level_names_v2_has(lab, killer):
    v2 = V2(lab)
    for number in range(1001):
        v2.put(f"/top-{number}/key", "x")
    lab.etcdctl("put", "/old/a", "x")
    killer.run("upgrade", lab.cluster_file, "--yes")
    later = ["/lab/new", "/newcomer/a", "/top-7/new"]
    put_together(lab, "/old/b", *later)
    done = killer.run("rollback", lab.cluster_file, "--yes", "--discard-writes").json
    assert set(v3_store(lab)) == {"/old/a", "/old/b", *later}
    assert set(later) <= set(done["kept_in_v3"])
    refused = killer.run("upgrade", lab.cluster_file, "--yes", expect=2).json
    assert refused["kept_in_v3"] == sorted(["/old/b", *later])
    killer.run("upgrade", configure(lab, waive=["kept-in-v3"]), "--yes")


@pytest.mark.usefixtures("short_watch")
def test_a_purge_spares_keys_that_are_written_after_its_last_look(lab, lift, monkeypatch):
    lift("upgrade", lab.cluster_file, "--yes")
    late = {next(lab.seeded()).key: "rewritten", "/lab/_hidden": "new", "/lab/settings/new": "new"}
    real = pacing.each

    def write_first(*arguments):
        monkeypatch.setattr(pacing, "each", real)
        for key, value in late.items():
            V2(lab).put(key, value)
        return real(*arguments)

    monkeypatch.setattr(pacing, "each", write_first)
    failed = lift("purge-v2", lab.cluster_file, "--yes", "--fence", expect=None)
    assert {key: value for key, (value, _) in V2(lab).store(["/lab/_hidden"]).items()} == late
    assert failed.status == 1 and "/lab" in failed.err


def test_writes_that_cannot_be_counted_stop_a_rollback(make_lab, killer):
    lab = make_lab(members=1, tls=False, keys=5, etcd_settings={"snapshot-count": "20"})
    cluster, host = configure(lab), lab.hosts[0]
    killer.run("upgrade", cluster, "--yes", "--strategy", "rebuild")
    v2 = V2(lab)
    for size in [1_000_000] * 70 + [1] * 60:  # fills the log's first segment, and brings on a snapshot
        v2.put("/filler", "x" * size)
    host.stop()
    min((host.data_dir / "member/wal").glob("*.wal")).unlink()  # as etcd's own purge would
    host.etcd_config.write_text(host.etcd_config.read_text() + "ETCD_ENABLE_V2=false\n")
    host.start()
    lab.wait_healthy()
    refused = killer.run("rollback", cluster, "--yes", expect=2)
    assert "an unknown number" in refused.out and refused.json["discarded_writes"] is None
    done = killer.run("rollback", cluster, "--yes", "--discard-writes").json
    assert "an unknown number" in done["summary"] and done["discarded_writes"] is None
