"""A large directory is deleted with one request, and no client's write goes with it."""

from contextlib import contextmanager

import pytest

from etcdlift.base import Stopped
from etcdlift.etcd.v2 import V2 as Api
from etcdlift.lab.layouts import Entry
from etcdlift.operations.keyspace.deletion import AT_ONCE_FROM
from etcdlift.operations.repair.purge import PurgeV2
from tests.harness.cluster_file import configure
from tests.harness.stores import V2

pytestmark = pytest.mark.live


@pytest.fixture
def lab(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    lab.load((Entry(f"/big/{number % 3}/{number}", "moved") for number in range(AT_ONCE_FROM)), AT_ONCE_FROM)
    lift("upgrade", configure(lab, waive=["polled"]), "--yes")
    return lab


@contextmanager
def around_the_delete(before=lambda: None, after=lambda: None):
    """Has a client act just before and just after the request. Yields the paths that are deleted in /big."""
    delete = Api.delete
    deleted = []

    def at_that_moment(api, path, **conditions):
        is_whole = path == "/big" and not conditions
        if is_whole:
            before()
        done = delete(api, path, **conditions)
        if path.startswith("/big"):
            deleted.append(path)
        if is_whole:
            after()
        return done

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Api, "delete", at_that_moment)
        yield deleted


def under_big(lab):
    nodes = V2(lab).nodes(["/big/_hidden"])
    return {key: node for key, node in nodes.items() if key.startswith("/big/") and "value" in node}


def die():
    raise Stopped("as if killed")


def test_what_slips_in_is_put_back_and_a_failed_write_is_not(lab, lift):
    v2 = V2(lab)
    queued = []

    def write():
        v2.put("/big/0/0", "changed")
        v2.put("/big/_hidden", "new", ttl=600)
        v2.put("/big/gone/again", "new")
        v2.send("DELETE", "/big/gone", recursive="true")
        v2.send("PUT", "/big/1/1", value="never", prevValue="other")
        queued.append(v2.send("POST", "/big", value="queued")["node"]["key"])

    with around_the_delete(write) as deleted:
        assert "were written during the purge" in lift("purge-v2", lab.cluster_file, "--yes", expect=1).err
    assert deleted == ["/big"]
    left = under_big(lab)
    assert {key: node["value"] for key, node in left.items()} == {
        "/big/0/0": "changed",
        "/big/_hidden": "new",
        queued[0]: "queued",
    }
    assert 400 < left["/big/_hidden"]["ttl"] <= 601


@pytest.mark.slow
def test_a_run_that_ends_straight_after_the_delete_puts_it_back_as_it_resumes(lab, lift):
    with around_the_delete(lambda: V2(lab).put("/big/new", "a client's"), die):
        lift("purge-v2", lab.cluster_file, "--yes", expect=1)
    assert under_big(lab) == {}
    assert "/big/new" in lift("purge-v2", lab.cluster_file, "--yes", expect=2).err
    assert under_big(lab)["/big/new"]["value"] == "a client's"


@pytest.mark.slow
@pytest.mark.parametrize("slips", [True, False])
def test_once_the_history_has_moved_on_a_write_is_put_back_from_the_log(lab, lift, slips):
    def before():
        if slips:
            V2(lab).put("/big/new", "a client's", ttl=600)
            V2(lab).send("PUT", "/big/new", value="never", prevExist="false")
            V2(lab).send("POST", "/big/queue", value="queued")
            V2(lab).put("/big/gone/again", "new")
            V2(lab).send("DELETE", "/big/gone", recursive="true")

    def flood():
        lab.load((Entry("/passing", "") for _ in range(1100)), 1100)
        V2(lab).send("DELETE", "/passing")

    with around_the_delete(before, flood):
        lift("purge-v2", lab.cluster_file, "--yes", expect=int(slips))
    left = under_big(lab)
    assert sorted(node["value"] for node in left.values()) == (["a client's", "queued"] if slips else [])
    if slips:
        assert 400 < left["/big/new"]["ttl"] <= 601


@pytest.mark.slow
def test_a_directory_that_was_written_since_the_proof_goes_key_by_key(lab, lift, monkeypatch):
    note = PurgeV2.note

    def write_first(change, run, deleting):
        if deleting:
            V2(lab).put("/big/0/0", "changed")
        note(change, run, deleting)

    monkeypatch.setattr(PurgeV2, "note", write_first)
    with around_the_delete() as deleted:
        lift("purge-v2", lab.cluster_file, "--yes", expect=1)
    assert len(deleted) >= AT_ONCE_FROM
    assert list(under_big(lab)) == ["/big/0/0"]


@pytest.mark.slow
def test_a_write_that_the_history_does_not_show_as_it_was_is_put_back_too(lab, lift):
    v2 = V2(lab)

    def before():
        index = v2.send("PUT", "/big/m\udcfcller", value="plain")["node"]["modifiedIndex"]
        v2.put("/big/m\udcfcller", "gr\udcfcn", prevIndex=index)
        v2.put("/big/lock", "held", ttl=5)
        assert "node" in v2.send("PUT", "/big/lock", refresh="true", ttl=600, prevExist="true")

    with around_the_delete(before):
        lift("purge-v2", lab.cluster_file, "--yes", expect=1)
    assert 400 < under_big(lab)["/big/lock"]["ttl"] <= 601
    assert "node" in v2.send("PUT", "/big/m\udcfcller", value="same", prevValue="gr\udcfcn")


@pytest.mark.slow
def test_a_write_after_a_clients_own_delete_of_the_directory_is_put_back(lab, lift):
    def before():
        V2(lab).send("DELETE", "/big", recursive="true")
        V2(lab).put("/big/0/0", "a client's")

    with around_the_delete(before):
        lift("purge-v2", lab.cluster_file, "--yes", expect=1)
    assert {key: node["value"] for key, node in under_big(lab).items()} == {"/big/0/0": "a client's"}


@pytest.mark.slow
def test_a_key_that_was_only_refreshed_is_purged_and_named(lab, lift):
    def before():
        assert "node" in V2(lab).send("PUT", "/big/0/0", refresh="true", ttl=60, prevExist="true")

    with around_the_delete(before):
        said = lift("purge-v2", lab.cluster_file, "--yes", expect=1).err
    assert "just as the purge deleted them: /big/0/0" in said
