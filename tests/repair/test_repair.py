"""reattach-ttls and purge-v2."""

import time

import pytest

from etcdlift.lab.host import wait_for
from etcdlift.operations.keyspace.v3_writer import V3Writer
from etcdlift.spec.migration import FENCE
from tests.harness.cluster_file import set_section
from tests.harness.stores import v3_store

pytestmark = pytest.mark.live

QUICK = {"quiet_period": 0.3}


def seconds_left(lab, lease):
    return int(lab.etcdctl("lease", "timetolive", f"{lease:x}").split("remaining(")[1].split("s")[0])


def v2_get(lab, key):
    return lab.get_json(f"/v2/keys{key}")


def v2_set(lab, key, value, *words):
    lab.etcdctl("set", *words, key, value, api=2)


def crash(*args, **fields):
    raise SystemError


def migrate_with_the_stock_tool(lab):
    host = lab.hosts[0]
    host.stop()
    lab.etcdctl("migrate", f"--data-dir={host.data_dir}")
    host.start()
    lab.wait_healthy()


@pytest.mark.usefixtures("short_watch")
def test_a_cluster_that_the_stock_tool_migrated_is_repaired_and_never_copied_over(
    make_lab, lift, monkeypatch
):
    lab = make_lab(members=1, tls=False, keys=0)
    rules = [
        {"prefix": "/ruled", "ttl": 900},
        {"prefix": "/tokens", "ttl": 700, "must_expire": False},
        {"prefix": "/lock", "ttl": 0},
    ]
    set_section(lab, migration={"ttl_rules": rules})
    lab.etcdctl("mkdir", "--ttl", "2000", "/folder", api=2)
    for key in ("/tokens/forgotten", "/app/forgotten", "/folder/child", "/ruled/a", "/ruled-not", "/lock"):
        v2_set(lab, key, "old")
    for key in ("/app/mortal", "/app/raced", "/app/leased", "/app/rewritten"):
        v2_set(lab, key, "old", "--ttl", "3000")
    for key in ("/tokens/permanent", "/app/_hidden", "/app/permanent"):
        v2_set(lab, key, "old")
    migrate_with_the_stock_tool(lab)
    for key in ("/tokens/forgotten", "/app/forgotten"):  # as if they had expired since
        lab.etcdctl("rm", key, api=2)
    own_lease = lab.etcdctl("lease", "grant", "5000").split()[1]
    lab.etcdctl("put", "--lease", own_lease, "/app/leased", "old")
    for key in ("/app/rewritten", *["/app/permanent"] * 5, "/tokens/born-on-v3"):  # the last, past v2's index
        lab.etcdctl("put", key, "new")
    before = v3_store(lab)

    assert "v3 lacks these hidden v2 keys: /app/_hidden" in lift("upgrade", lab.cluster_file, expect=2).err
    set_section(lab, waive=["hidden-keys"])
    assert "another tool" in lift("upgrade", lab.cluster_file, "--yes", "--json").out
    lift("reattach-ttls", lab.cluster_file, expect=2)  # no terminal, and no --yes
    assert v3_store(lab) == before

    def commit_after_a_client(*args):
        monkeypatch.undo()
        lab.etcdctl("put", "/app/raced", "a client's")
        return V3Writer.commit(*args)

    monkeypatch.setattr(V3Writer, "commit", commit_after_a_client)
    began = time.monotonic()
    report = lift("reattach-ttls", lab.cluster_file, "--yes", "--json").json
    assert (report["leased"], report["gone_from_v2"], report["dropped"]) == (
        5,
        ["/app/forgotten"],
        ["/app/_hidden"],
    )
    assert [(rule["clamped"], rule["by_rule"]) for rule in report["leases"][:3]] == [
        (900, 1),
        (700, 1),
        (1, 1),
    ]
    wait_for(lambda: "/lock" not in v3_store(lab), "the key with a 1 s lease to expire")
    after = v3_store(lab)
    assert (after["/app/raced"]["value"], after["/app/raced"].get("lease", 0)) == (b"a client's", 0)
    leased = {key for key in after if after[key] != before[key]} - {"/app/raced"}
    assert leased == {"/app/mortal", "/folder/child", "/ruled/a", "/tokens/forgotten"}
    assert {after[key]["value"] for key in leased} == {b"old"}
    for key, origin in (("/app/mortal", "/app/mortal"), ("/folder/child", "/folder")):
        in_v3, in_v2 = seconds_left(lab, after[key].get("lease", 0)), v2_get(lab, origin)["node"]["ttl"]
        assert in_v2 - 2 <= in_v3 <= in_v2 * 1.01 + 2
    for key, ttl in (("/ruled/a", 900), ("/tokens/forgotten", 700)):
        assert ttl >= seconds_left(lab, after[key].get("lease", 0)) >= ttl - (time.monotonic() - began) - 1

    assert lift("reattach-ttls", lab.cluster_file, "--yes", "--json").json["leased"] == 0
    assert "[other-tool]" in lift("purge-v2", lab.cluster_file, "--yes", expect=2).err
    set_section(lab, waive=["other-tool"])
    assert "/app/_hidden" in lift("purge-v2", lab.cluster_file, "--yes", expect=2).err
    lab.etcdctl("put", "/app/_hidden", "old")
    after = v3_store(lab)
    set_section(lab, waive=["other-tool", "polled"])  # which spares the wait for readers
    with monkeypatch.context() as patch, pytest.raises(SystemError):  # dies before its first delete
        patch.setattr("etcdlift.etcd.v2.V2.delete", crash)
        lift("purge-v2", lab.cluster_file, "--yes")
    lift("purge-v2", lab.cluster_file, "--yes")
    assert {node["value"] for node in v2_get(lab, "/")["node"]["nodes"]} == {FENCE}
    lift("upgrade", lab.cluster_file, "--yes")
    assert v3_store(lab) == after


def test_purge_follows_a_verified_cut_over_and_spares_what_was_left_on_v2(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, tls=False, keys=20)
    leave = QUICK | {"prefixes": [{"prefix": "/shared/calico", "policy": "leave"}]}
    set_section(lab, migration=leave, waive=["polled"])  # which spares the wait for readers
    moved = ["/_hidden/a", "/shared/app/b", "/shared/key", "/odd %3F#?é/c"]
    for key in ("/shared/calico/_ip", *moved):
        v2_set(lab, key, "x")

    def purge(*words, expect=0):
        return lift("purge-v2", lab.cluster_file, "--yes", "--json", *words, expect=expect)

    assert "[cut-over]" in purge(expect=2).out
    lift("upgrade", lab.cluster_file, "--yes")
    in_v3 = v3_store(lab)

    set_section(lab, migration=QUICK)  # a forgotten policy must not cost the keys
    assert "/shared/calico/_ip" in purge(expect=2).out
    set_section(lab, migration=leave)
    v2_set(lab, "/lab/straggler", "x")
    assert "/lab/straggler" in purge(expect=2).out
    lab.etcdctl("rm", "/lab/straggler", api=2)
    assert v2_get(lab, "/_hidden/a")["node"]["value"] == "x"

    with monkeypatch.context() as patch, pytest.raises(SystemError):  # dies between a delete and its fence
        patch.setattr("etcdlift.etcd.v2.V2.put", crash)
        purge("--fence")
    assert purge().json["purge"]["fenced"] == ["/_hidden", "/lab", "/odd %3F#?é", "/shared/app"]
    assert v2_get(lab, "/lab")["node"]["value"] == FENCE
    assert v2_get(lab, "/lab/settings")["message"] == "Not a directory"
    assert v2_get(lab, "/shared/key")["message"] == "Key not found"
    assert purge().json["summary"] == "Nothing to purge."

    purge("--users")
    assert lab.etcdctl("ls", "--recursive", "/", api=2).split() == ["/shared", "/shared/calico"]
    assert v2_get(lab, "/_hidden")["message"] == "Key not found"
    assert v2_get(lab, "/shared/calico/_ip")["node"]["value"] == "x"
    assert v3_store(lab) == in_v3
    lift("verify", lab.cluster_file)
    assert "etcdlift restore" in lift("rollback", lab.cluster_file, "--yes", expect=2).err
