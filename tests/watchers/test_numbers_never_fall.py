"""No rollback or restore lowers the v2 index or the v3 revision, from which watchers resume."""

import shutil

import pytest

from etcdlift.run import served
from tests.harness.cluster_file import configure, set_section
from tests.harness.members import pids
from tests.harness.releases import later_releases
from tests.harness.stores import V2, equal_v3, revision, v3_store

pytestmark = pytest.mark.slow

SMALL = {"members": 1, "keys": 10, "tls": False, "ttl_share": 0, "etcd_settings": {"snapshot-count": "500"}}


def v2_index(lab):
    return V2(lab).send("GET", "/absent")["index"]


def write_to_both(lab, count=20):
    """Returns the v2 index and the v3 revision afterwards."""
    for number in range(count):
        V2(lab).put("/later", str(number))
        lab.etcdctl("put", "later", str(number))
    return v2_index(lab), revision(lab)


def assert_v2_watcher_lists_again(lab, held):
    assert v2_index(lab) > held
    assert V2(lab).send("GET", "/", wait="true", recursive="true", waitIndex=held + 1)["errorCode"] == 401


def assert_v3_watcher_lists_again(lab, held):
    assert revision(lab) > held
    for host in lab.hosts:
        with pytest.raises(Exception, match="compacted"):
            lab.etcdctl("get", "x", f"--rev={held + 1}", host=host)


@pytest.mark.parametrize(
    ("strategy", "flag"),
    [("online", "--discard-writes"), ("online", "--keep-writes"), ("rebuild", "--discard-writes")],
)
def test_masters_come_back_to_a_v2_index_above_their_revisions(make_lab, lift, strategy, flag):
    lab = make_lab(profile="openshift", **SMALL)
    configure(lab, migration={"raise_revision": "jump", "strategy": strategy, "keep_json": True})
    lift("upgrade", lab.cluster_file, "--yes")
    held = revision(lab)
    lift("rollback", lab.cluster_file, "--yes", flag)
    assert_v2_watcher_lists_again(lab, held)
    assert revision(lab) >= held


def test_a_restore_to_before_the_cut_over_says_so_and_raises_the_v2_index(make_lab, lift):
    lab = make_lab(profile="openshift", **SMALL)
    configure(lab, migration={"raise_revision": "jump"})
    backup = lift("upgrade", lab.cluster_file, "--yes", "--json").json["backup"]["id"]
    held = revision(lab)
    asked = lift("restore", lab.cluster_file, backup, expect=2)
    lift("restore", lab.cluster_file, backup, "--yes")
    assert_v2_watcher_lists_again(lab, held)
    assert "go back to v2" in " ".join((asked.out + asked.err).split())


@pytest.mark.parametrize("release", ["3.1", "3.2", "3.5"])
def test_each_restore_of_one_backup_and_its_rollback_end_above_all_that_was_served(make_lab, lift, release):
    lab = make_lab(etcd=release, **SMALL)
    lab.etcdctl("put", "kept", "x")
    lift("backup", lab.cluster_file)

    def run(*words):
        index, held = write_to_both(lab)
        lift(words[0], lab.cluster_file, *words[1:], "--yes")
        assert_v3_watcher_lists_again(lab, held)
        assert_v2_watcher_lists_again(lab, index)

    run("restore", "latest")
    assert set(v3_store(lab)) == {"kept"}
    run("restore", "latest")
    run("rollback", "--discard-writes")
    assert set(v3_store(lab)) == {"kept", "later"}


def test_a_restore_ends_above_all_that_was_served_when_no_member_answers(make_lab, lift):
    lab = make_lab(etcd="3.5", **SMALL | {"members": 3})
    lab.etcdctl("put", "kept", "x")
    lift("backup", lab.cluster_file)
    for lose_everything in (False, True, True):
        index, held = write_to_both(lab, 5)
        for host in lab.hosts:
            host.stop()
            if lose_everything:
                shutil.rmtree(host.data_dir / "member")
                for journal in [*host.state_dir.glob("journal*"), *(lab.folder / "state").glob("journal*")]:
                    journal.unlink()
        lift("restore", lab.cluster_file, "latest", "--yes")
        assert_v3_watcher_lists_again(lab, held)
        assert_v2_watcher_lists_again(lab, index)
        assert set(equal_v3(lab)) == {"kept"}
        assert lose_everything or revision(lab) < 10_000  # the members' files told how far they had come


def test_a_rollback_past_a_hop_keeps_both_numbers_and_counts_none_of_that_as_writes(make_lab, lift):
    lab = make_lab(profile="kubernetes", **SMALL)
    lab.offer("3.3")
    lift("upgrade", configure(lab), "--to", "3.3", "--yes")
    held = revision(lab)
    assert lift("rollback", lab.cluster_file, "--yes", "--json").json["discarded_writes"] == 0
    assert_v2_watcher_lists_again(lab, held)

    lift("upgrade", lab.cluster_file, "--to", "3.3", "--yes")
    for number in range(20):
        lab.etcdctl("put", "later", str(number))
    held = revision(lab)
    lift("rollback", lab.cluster_file, "--yes", "--discard-writes")
    assert_v3_watcher_lists_again(lab, held)
    assert_v2_watcher_lists_again(lab, held)


def test_a_rebuild_keeps_a_revision_that_is_above_the_v2_index(make_lab, lift):
    lab = make_lab(**SMALL)
    lift("backup", lab.cluster_file)
    lab.hosts[0].stop()
    shutil.rmtree(lab.hosts[0].data_dir / "member")
    lift("restore", lab.cluster_file, "latest", "--yes")
    for number in range(300):
        lab.etcdctl("put", "gone", str(number))
    lab.etcdctl("del", "gone")
    held = revision(lab)
    lift("upgrade", configure(lab), "--strategy", "rebuild", "--yes")
    assert revision(lab) > held


@pytest.mark.parametrize("flag", ["--discard-writes", "--keep-writes"])
def test_a_gap_too_wide_for_writes_is_refused_and_once_waived_the_nodes_restart(
    make_lab, lift, monkeypatch, flag
):
    monkeypatch.setattr("etcdlift.run.served.MOST_WRITES", 100)
    lab = make_lab(profile="openshift", **SMALL)
    host = lab.hosts[0]
    lift("upgrade", configure(lab, migration={"keep_json": True}), "--yes")
    before = pids(lab), host.pid(host.master_services[0]), host.pid("origin-node")

    refused = lift("rollback", lab.cluster_file, "--yes", flag, expect=2).err
    assert "add watchers to `waive`" in " ".join(refused.split())
    assert (pids(lab), host.pid(host.master_services[0]), host.pid("origin-node")) == before

    set_section(lab, waive=["watchers"])
    lift("rollback", lab.cluster_file, "--yes", flag)
    assert host.pid("origin-node") not in (None, before[2])


def test_the_numbers_outlast_a_kill_of_a_restore_and_of_its_rollback(make_lab, lift, killer):
    lab = make_lab(**SMALL)
    lift("backup", lab.cluster_file)
    for words, at in (
        (("restore", lab.cluster_file, "latest"), ("swap-data", 1, "before")),
        (("rollback", lab.cluster_file, "--discard-writes"), ("undo", 3, "before")),
    ):
        index, held = write_to_both(lab, 5)
        killer.kill(*words, "--yes", at=at)
        lift(*words, "--yes")
        assert_v3_watcher_lists_again(lab, held)
        assert_v2_watcher_lists_again(lab, index)


def test_a_run_fails_at_its_end_if_the_revision_has_fallen_since_it_began(make_lab, lift, killer, tmp_path):
    lab = make_lab(**SMALL)
    host = lab.hosts[0]
    host.stop()
    shutil.copytree(host.data_dir / "member", tmp_path / "earlier")
    lab.start_member(host)
    lab.wait_healthy(host)
    write_to_both(lab, 5)
    killer.kill("restart", lab.cluster_file, "--yes", at=("restart-etcd", 1, "during"))
    host.stop()
    shutil.rmtree(host.data_dir / "member")
    shutil.move(tmp_path / "earlier", host.data_dir / "member")

    failed = lift("restart", lab.cluster_file, "--yes", "--json", expect=1).json
    assert "the v3 revision is 1, and watchers may hold 6" in failed["error"]
    set_section(lab, waive=["watchers"])
    lift("restart", lab.cluster_file, "--yes")


def test_a_restore_raises_the_revision_on_the_newest_release(make_lab, lift):
    lab = make_lab(etcd=later_releases()[-1], **SMALL | {"keys": 0})
    for number in range(40):  # which take more than one page of the file
        lab.etcdctl("put", f"kept-{number}", "x" * 500)
    kept = v3_store(lab)
    lift("backup", lab.cluster_file)
    for _ in range(2):
        lab.etcdctl("put", "later", "x")
        held = revision(lab)
        lift("restore", lab.cluster_file, "latest", "--yes")
        assert_v3_watcher_lists_again(lab, held)
        assert v3_store(lab) == kept


def test_a_restore_that_keeps_openshift_on_v2_does_not_lift_the_idle_store(make_lab, lift, monkeypatch):
    lab = make_lab(profile="openshift", writer_rate=2, **SMALL)
    cluster = configure(lab)
    lift("backup", cluster)
    with monkeypatch.context() as patch:  # only to get a v2 index as high as in production
        patch.setattr(served, "choose_start", lambda *_: served.Numbers(v2=5_000_000, v3=3))
        lift("restore", cluster, "latest", "--yes")
    lift("restore", cluster, "latest", "--yes")
    assert revision(lab) < 100_000
    held = v2_index(lab)
    lift("rollback", cluster, "--yes", "--discard-writes")
    assert v2_index(lab) > held
