"""Defragmenting, by both routes, on full and on busy clusters."""

import re
import shutil

import pytest

from etcdlift.base import LiftError
from etcdlift.etcd.v3 import rpc
from etcdlift.operations.upkeep import defrag, defrag_member
from etcdlift.operations.upkeep.defrag_member import measure
from tests.harness.certificates import restart_members, set_setting
from tests.harness.engine import open_run
from tests.harness.members import pids
from tests.harness.stores import equal_v3, revision, v3_store
from tests.harness.upkeep import fill, leader, losing_nothing, status


def leftovers(lab):
    return [path for host in lab.hosts for path in host.data_dir.glob("member/snap/db?*")]


def waste(lab):
    """Leaves about 2 MB of history."""
    for _ in range(4):
        lab.etcdctl("put", "wasted", stdin=b"x" * 500_000)
    lab.etcdctl("del", "wasted")


@pytest.mark.live
def test_a_full_cluster_takes_writes_again_by_what_each_refusal_says(make_lab, lift):
    lab = make_lab(members=1, keys=0, tls=False)
    for number in range(5):
        lab.etcdctl("put", f"live-{number}", stdin=b"x" * 450_000)
    set_setting(lab.hosts[0], "quota-backend-bytes", str(2 << 20))
    restart_members(lab)
    fill(lab)
    store, before = v3_store(lab), pids(lab)
    assert (
        "`etcdlift defrag CLUSTER --compact`" in lift("preflight", lab.cluster_file, "--json", expect=2).out
    )
    refusal = lift("defrag", lab.cluster_file, "--compact", "--yes", "--json", expect=1).json
    assert "live data" in refusal["error"] and pids(lab) == before
    quota = re.search(r"`etcdlift defrag CLUSTER --quota (\w+)`", refusal["next"])[1]
    raised = lift("defrag", lab.cluster_file, "--quota", quota, "--yes", "--json").json
    assert raised["alarm_cleared"] and raised["members"][0]["route"] is None  # just defragmented
    assert raised["members"][0]["quota"] == 4 << 20 and v3_store(lab) == store
    lab.etcdctl("put", "more", stdin=b"x" * 500_000)
    assert lab.etcdctl("alarm", "list") == "" and leftovers(lab) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("etcd", "route", "point"),
    [("3.2", "online", ["defragment", 2, "during"]), ("3.4", "offline", ["defragment-offline", 2, "during"])],
)
def test_a_killed_defrag_resumes_and_loses_no_write(make_lab, killer, lift, etcd, route, point):
    lab = make_lab(
        etcd=etcd, keys=10, tls=False, etcd_settings={"enable-v2": "true"} if etcd == "3.4" else {}
    )
    waste(lab)
    before, last = pids(lab), leader(lab)
    with losing_nothing(lab):
        killer.kill("defrag", lab.cluster_file, "--compact", "--yes", at=point)
        assert status(lab, last)["dbSize"] > 2e6
        resumed = lift("defrag", lab.cluster_file, "--yes", "--json").json
    assert [member["route"] for member in resumed["members"]].count(route) == 2
    assert all(status(lab, host)["dbSize"] < 5e5 for host in lab.hosts)
    assert (pids(lab) == before) == (route == "online")
    assert "wasted" not in equal_v3(lab) and leftovers(lab) == []


@pytest.mark.slow
@pytest.mark.parametrize("etcd", ["3.1", "3.5"])
def test_only_waste_above_the_threshold_is_taken_and_no_leftover_revives_a_key(make_lab, etcd):
    lab = make_lab(etcd=etcd, members=1, keys=0, tls=False, etcd_settings={"quota-backend-bytes": "9000000"})
    host, db = lab.hosts[0], lab.hosts[0].data_dir / "member/snap/db"
    lab.etcdctl("put", "deleted", "x")
    waste(lab)
    lab.etcdctl("snapshot", "save", str(crashed := lab.folder / "crashed"))
    lab.etcdctl("del", "deleted")
    with open_run(lab.cluster_file) as run:
        run.begin("defrag")
        member = run.members[0]
        assert defrag.plan_defrag(run, 80).members == []
        lab.etcdctl("put", "kept", "x")
        lab.etcdctl("compaction", str(revision(lab)), "--physical")
        for number in range(3):  # bolt frees pages a commit or two later
            lab.etcdctl("put", "kept", str(number))
            member.api.v3.call("Hash", rpc.HashRequest())
        assert 1.9e6 < measure(member).free < measure(member).size
        assert defrag.plan_defrag(run, 80).members == [member]
        shutil.copy(crashed, db.with_name("db.tmp"))
        assert defrag_member.defragment(run, member, offline=False).after < 2e5
    host.stop()
    lab.start_member(host)
    assert set(v3_store(lab)) == {"kept"} and leftovers(lab) == []


@pytest.mark.slow
def test_a_file_that_fails_its_proof_is_not_trusted(make_lab, monkeypatch):
    lab = make_lab(etcd="3.3", members=1, keys=0, tls=False)
    host, db = lab.hosts[0], lab.hosts[0].data_dir / "member/snap/db"
    lab.etcdctl("snapshot", "save", str(empty := lab.folder / "empty"))
    lab.etcdctl("put", "kept", "x")
    tool, real = host.binary.with_name("etcdctl"), lab.folder / "bin/etcdctl"
    with open_run(lab.cluster_file) as run:
        run.begin("defrag")
        member, inode = run.members[0], db.stat().st_ino
        tool.unlink()
        losing = f'rm "$3/member/snap/db"; /bin/cp {empty} "$3/member/snap/db"'
        tool.write_text(f'#!/bin/sh\ntest "$1" = defrag || exec {real} "$@"\n/bin/{losing}\n')
        tool.chmod(0o755)
        with pytest.raises(LiftError, match="the new file differs from the old"):
            defrag_member.defragment(run, member, offline=True)
        assert db.stat().st_ino == inode and set(v3_store(lab)) == {"kept"} and leftovers(lab) == []

        def replace_file(*_, **__):  # as when a snapshot arrives in the middle
            shutil.copy(db, db.with_name("other")).replace(db)

        monkeypatch.setattr(defrag_member, "require_healthy", replace_file)
        with pytest.raises(LiftError, match="no longer the one on its disk"):
            defrag_member.defragment(run, member, offline=False)
        monkeypatch.setattr(defrag_member, "require_healthy", lambda *_, **__: None)
        run.unfinished(defrag_member.Defragment, member.name).digest.keys += 1
        with pytest.raises(LiftError, match="are not what they were"):
            defrag_member.defragment(run, member, offline=False)
        assert [path.stat().st_ino for path in leftovers(lab)] == [inode]


@pytest.mark.slow
def test_a_schedule_does_not_go_on_with_a_compaction_that_was_stopped(make_lab, lift, killer):
    lab = make_lab(members=1, keys=0, tls=False)
    for value in ("first", "second"):
        lab.etcdctl("put", "key", value)
    killer.kill("defrag", lab.cluster_file, "--compact", "--yes", at=["backup", 1, "after"])
    assert "half done" in lift("defrag", lab.cluster_file, "--above", "1", "--yes", expect=2).err
    assert "first" in lab.etcdctl("get", "key", f"--rev={revision(lab) - 1}")
