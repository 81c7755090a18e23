"""A dry run cannot change anything. The tours give each changing command one."""

import pytest

from etcdlift.etcd.v3 import rpc
from etcdlift.hosts.host import WouldChange
from tests.harness.engine import open_cluster
from tests.harness.stores import V2, v3_store
from tests.harness.untouched import untouched


@pytest.fixture(scope="module")
def lab(make_module_lab):
    return make_module_lab(members=1, tls=False, keys=5, ttl_share=0)


@pytest.mark.live
def test_neither_a_host_nor_etcd_can_be_changed(lab):
    put = rpc.PutRequest(key=b"new")
    with open_cluster(lab.cluster_file) as cluster:
        cluster.make_read_only()
        (member,) = cluster.members
        for change in (
            lambda: member.host.change("true", "change"),
            lambda: member.api.v2.put("/new", value="x"),
            lambda: member.api.v3.call("Put", put),
            lambda: member.api.v3.call("Txn", rpc.TxnRequest(failure=[rpc.RequestOp(request_put=put)])),
            lambda: member.api.v3.call("Alarm", rpc.AlarmRequest(action=rpc.AlarmRequest.DEACTIVATE)),
            lambda: member.api.v3.compact(1),
        ):
            with pytest.raises(WouldChange):
                change()
        assert list(member.api.v3.get_each([b"new"], 0)) == [None]
    assert "/new" not in V2(lab).store()
    assert v3_store(lab) == {}


@pytest.mark.live
def test_it_needs_no_approval_and_is_headed_by_the_cluster(lab, lift):
    with untouched(lab):
        shown = lift("restart", lab.cluster_file, "--dry-run").out
    assert shown.startswith("lab on etcd1, 2")
    assert shown.endswith("This was a dry run, so nothing was changed.\n")


@pytest.mark.slow
def test_it_runs_beside_a_run_that_holds_the_lock_and_shows_what_a_killed_one_left(make_lab, killer):
    lab = make_lab(members=1, tls=False, profile="openshift", keys=5)
    words = ("upgrade", lab.cluster_file, "--yes")
    frozen = killer.freeze(*words, at=["backup", 1, "during"])
    assert "`upgrade` by" in killer.run(*words, "--dry-run").json["dry_run"]["lock"]
    frozen.go_on().wait(0)

    killer.kill(
        "rollback", lab.cluster_file, "--keep-writes", "--yes", at=["outage return-downtime", 1, "stopped"]
    )
    writes = lab.writes()
    with untouched(lab):
        assert (
            "Pick up the interrupted run"
            in killer.run("rollback", lab.cluster_file, "--dry-run").json["summary"]
        )
    assert lab.writes() == writes


@pytest.mark.slow
def test_with_nothing_to_approve_it_still_changes_nothing(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=5)
    lift("upgrade", lab.cluster_file, "--yes")
    before = v3_store(lab)
    for command in ("upgrade", "defrag --above 99", "config --apply", "scale-up", "health --remediate"):
        name, *flags = command.split()
        with untouched(lab):
            assert lift(name, lab.cluster_file, *flags, "--dry-run", "--json").json["dry_run"]["plan"] == []
    assert v3_store(lab) == before


@pytest.mark.slow
def test_a_restore_from_etcds_own_history_is_planned_with_no_backup_left_behind(make_lab, lift):
    lab = make_lab(members=1, tls=False, keys=0)
    for value in "ab":
        lab.etcdctl("put", "/app/key", value)
    for flags in ([], ["--prefix", "/app"]):
        with untouched(lab):
            found = lift("restore", lab.cluster_file, "--revision", "2", *flags, "--dry-run", "--json").json
        assert "revision 2" in found["summary"]
        assert not [line for line in found["dry_run"]["plan"] if "the backup is" in line]
    assert v3_store(lab)["/app/key"]["value"] == b"b"


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--to", "3.3"], ["--purge-v2"]])
def test_a_rehearsal_goes_back_as_the_plan_advertises(make_lab, lift, flags):
    lab = make_lab(members=1, tls=False, profile="openshift", keys=5)
    lab.offer("3.3")
    found = lift("rehearse", lab.cluster_file, "--keep-writes", *flags, "--json").json
    assert found["rehearsal"]["stages"]["rollback"] == "passed"
    assert "rolled back by --keep-writes" in found["summary"]
