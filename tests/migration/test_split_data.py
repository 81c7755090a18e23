"""An upgrade never copies v2 over a live v3, and never ends well while the two stores have split."""

import shlex

import pytest

from etcdlift.spec.migration import FENCE
from tests.harness.cluster_file import configure
from tests.harness.stores import V2, v3_store

pytestmark = pytest.mark.slow


def lose_every_journal(lab):
    for journal in lab.folder.rglob("journal.json*"):
        journal.unlink()


@pytest.mark.parametrize("way_back", ["rollback", "rollback --keep-writes", "restore"])
@pytest.mark.usefixtures("short_watch")
def test_a_cut_over_is_known_without_a_journal_until_it_is_undone(make_lab, lift, way_back):
    lab = make_lab(members=1, keys=0, tls=False)
    cluster = configure(lab)
    for key in ("/app/kept", "/app/deleted"):
        V2(lab).put(key, "x")
    backup = lift("upgrade", cluster, "--yes", "--json").json["backup"]["id"]
    command, *flags = way_back.split()
    lift(command, cluster, *([backup] if command == "restore" else flags), "--yes")

    lose_every_journal(lab)
    lift("upgrade", cluster, "--yes")
    lab.etcdctl("del", "/app/deleted")
    lose_every_journal(lab)
    assert "[moved-before]" in lift("upgrade", cluster, "--yes", expect=2).err
    assert set(v3_store(lab)) == {"/app/kept"}

    if way_back == "rollback":  # the refusal's remedy
        assert "[other-tool]" in lift("purge-v2", cluster, "--yes", expect=2).err
        lift("purge-v2", configure(lab, waive=["other-tool"]), "--yes")
        lift("upgrade", cluster, "--yes")
        assert set(v3_store(lab)) == {"/app/kept"}


@pytest.mark.usefixtures("short_watch")
def test_a_write_to_v2_after_the_cut_over_fails_every_upgrade_until_it_is_settled(make_lab, lift):
    lab = make_lab(members=1, keys=0, tls=False)
    cluster, v2 = configure(lab), V2(lab)
    for key in ("/app/changed", "/app/deleted", "/app/untouched"):
        v2.put(key, "old")
    lift("upgrade", cluster, "--yes")
    v2.put("/app/changed", "new")
    v2.put("/app/added", "new")
    v2.send("DELETE", "/app/deleted")
    strays = ["/app/added", "/app/changed", "/app/deleted"]
    for _ in range(2):
        failed = lift("upgrade", cluster, "--yes", expect=None)
        said = " ".join((failed.out + failed.err).split())
        assert failed.status == 1 and ", ".join(strays) in said
    assert f"etcdctl set KEY {shlex.quote(FENCE)}" in said

    lab.etcdctl("put", "/app/changed", "new")
    for key in strays:
        lab.etcdctl("set", key, FENCE, api=2)
    for command in (["upgrade", "--yes"], ["verify"], ["health"], ["purge-v2", "--yes"]):
        lift(command[0], cluster, *command[1:])
    values = {key: kv["value"] for key, kv in v3_store(lab).items()}
    assert values == {"/app/changed": b"new", "/app/deleted": b"old", "/app/untouched": b"old"}
