"""`rollback --keep-writes` once the cluster version has risen."""

import json
import subprocess

import pytest

from benchmarks.retrying_writer import RetryingWriter
from etcdlift.base import Stopped
from etcdlift.etcd.v3 import Rejected
from etcdlift.operations.rollback import rolling, undo
from etcdlift.operations.rollback.rolling import downgrade
from tests.harness.auth import PASSWORD, ROOT
from tests.harness.certificates import set_setting
from tests.harness.cluster_file import configure
from tests.harness.engine import open_cluster
from tests.harness.members import cluster_version, configs, running
from tests.harness.releases import later_releases, release
from tests.harness.stores import V2, equal_v3, lease, revision
from tests.harness.writers import writing_to_v2

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

KEEP = ("--keep-writes", "--yes", "--json")


@pytest.mark.parametrize("way", [("3.3", "3.4"), ("3.2", "3.3", "3.4", "3.5")], ids="-".join)
def test_no_acknowledged_write_is_lost_and_the_revision_does_not_fall(make_lab, lift, way):
    lab = make_lab(etcd=way[0], keys=0)
    lab.offer(*way[1:])
    file = configure(lab, migration={"prefixes": [{"prefix": "/stranger", "policy": "leave"}]})
    lift("upgrade", file, "--yes")
    before = configs(lab)
    # Neither writer is listed, so both write until the members stop.
    with RetryingWriter(lab, pause=0.02) as writer, writing_to_v2(lab) as v2_writer:
        lift("upgrade", file, "--to", way[-1], "--yes")
        held = lab.etcdctl("lease", "grant", "900").split()[1]
        lab.etcdctl("put", "/leased", "x", f"--lease={held}")
        risen = revision(lab)
        assert "--keep-writes" in lift("rollback", file, "--yes", expect=2).err
        result = lift("rollback", file, *KEEP).json

    assert (running(lab), cluster_version(lab)) == ([release(way[0])] * 3, {f"{way[0]}.0"})
    assert configs(lab) == before
    lift("verify", file)
    store = equal_v3(lab)
    assert len(writer.acknowledged) > 100 and len(v2_writer.acknowledged) > 50
    for host in lab.hosts:
        assert writer.lost_on(host) == []
        assert set(v2_writer.acknowledged) - set(V2(lab, host).store()) == set()
    # The writer makes one key after another, so a revision that fell or was used twice would show here.
    revisions = [kv["create_revision"] for kv in store.values()]
    assert len(set(revisions)) == len(revisions) and revision(lab) > result["downgrade"]["revision"] > risen
    assert store["/leased"]["mod_revision"] <= risen and lease(lab, int(held, 16))[0] == 900

    if way[-1] == "3.5":  # the database has been 3.5's before
        lift("upgrade", file, "--to", "3.5", "--yes")
        lift("restart", file, "--yes")
        assert equal_v3(lab) == store


def test_from_the_newest_release_the_members_go_back_one_at_a_time(make_lab, lift):
    later = later_releases()
    lab = make_lab(etcd="3.5", keys=0, tls=False, etcd_settings={"snapshot-count": "5000"})
    lab.offer(*later)
    file = configure(lab)
    lift("upgrade", file, "--to", release(later[0]), "--purge-v2", "--yes")
    with RetryingWriter(lab, pause=0.1) as writer:
        lift("upgrade", file, "--to", release(later[-1]), "--yes")
        risen = revision(lab)
        result = lift("rollback", file, *KEEP).json

    assert (running(lab), cluster_version(lab)) == ([release(later[0])] * 3, {"3.5.0"})
    assert not result.get("downgrade") and revision(lab) > risen  # no snapshot, and so no outage
    assert writer.acknowledged and [writer.lost_on(host) for host in lab.hosts] == [[]] * 3


def test_a_rollback_that_is_stopped_once_etcds_downgrade_is_on_stays_half_done(make_lab, lift, monkeypatch):
    later = later_releases()
    lab = make_lab(members=1, etcd="3.5", keys=0, tls=False, etcd_settings={"snapshot-count": "5000"})
    lab.offer(*later)
    file = configure(lab)
    lift("upgrade", file, "--to", release(later[0]), "--purge-v2", "--yes")
    lift("upgrade", file, "--to", "3.6", "--yes")

    def stop(**_):
        raise Stopped("as if cancelled")

    with monkeypatch.context() as patch:
        patch.setattr(rolling, "StepDown", stop)
        lift("rollback", file, *KEEP, expect=1)
    assert "half done" in lift("restart", file, "--yes", expect=2).err
    lift("rollback", file, *KEEP)
    assert (running(lab), cluster_version(lab)) == ([release(later[0])], {"3.5.0"})


def test_a_rolling_downgrade_goes_on_without_the_member_that_was_lost_in_it(make_lab, lift, killer):
    later = later_releases()
    lab = make_lab(etcd="3.5", keys=0, tls=False, etcd_settings={"snapshot-count": "5000"})
    lab.offer(*later)
    file = configure(lab)
    lift("upgrade", file, "--to", release(later[0]), "--purge-v2", "--yes")
    lift("upgrade", file, "--to", "3.6", "--yes")
    killer.kill("rollback", file, *KEEP, at=["step-down", 1, "before"])
    journal = json.loads((lab.hosts[0].state_dir / "journal.json").read_text())["body"]
    lost = lab.host(journal["runs"][-1]["changes"][-1]["host"])
    lost.power_off()
    lift("remove-member", file, lost.name, "--yes")
    lift("rollback", file, *KEEP)
    lab.hosts.remove(lost)
    assert (running(lab), cluster_version(lab)) == ([release(later[0])] * 2, {"3.5.0"})


def test_a_rollback_that_is_stopped_after_its_last_hop_goes_on_with_the_same_run(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, profile="openshift", etcd="3.3", keys=0, tls=False)
    lab.offer("3.4")
    file = configure(lab)
    lift("upgrade", file, "--yes")
    set_setting(lab.hosts[0], "quota-backend-bytes", None)  # so that the config is converged before the hop
    before = configs(lab)
    lift("upgrade", file, "--to", "3.4", "--yes")

    def stop(*_):
        raise Stopped("as if cancelled")

    with monkeypatch.context() as patch:
        patch.setattr(undo, "undo_change", stop)
        lift("rollback", file, *KEEP, expect=1)
    assert running(lab) == [release("3.3")] and configs(lab) != before
    assert "half done" in lift("restore", file, "latest", "--prefix", "/any", "--yes", expect=2).err
    assert lift("rollback", file, *KEEP).json["discarded_writes"] == 0
    assert configs(lab) == before


def test_a_migration_and_a_hop_go_back_together_once_the_older_etcd_can_hold_the_users(make_lab, lift):
    lab = make_lab(members=1, etcd="3.3", keys=20, ttl_share=0, tls=False)
    lab.offer("3.4")
    file, before = configure(lab), V2(lab).store()
    lift("upgrade", file, "--to", "3.4", "--strategy", "rebuild", "--yes")
    key = next(iter(before))
    lab.etcdctl("put", key, "changed on 3.4")
    lab.etcdctl("user", "add", "with:password")
    newer = [lab.hosts[0].binary.with_name("etcdctl"), f"--endpoints={lab.hosts[0].client_url}"]
    subprocess.run([*newer, "user", "add", "by-certificate", "--no-password"], env={}, check=True)
    lab.etcdctl("role", "add", "reader")
    lab.etcdctl("user", "grant-role", "by-certificate", "reader")
    pid = lab.hosts[0].pid()
    assert "these have none: by-certificate (" in lift("rollback", file, *KEEP, expect=2).json["error"]
    assert lab.hosts[0].pid() == pid

    lab.etcdctl("user", "delete", "by-certificate")
    lift("rollback", file, *KEEP)
    assert running(lab) == [release("3.3")] and equal_v3(lab) == {}
    assert V2(lab).store() == before | {key: ("changed on 3.4", before[key][1])}
    assert lab.etcdctl("user", "list").split() == ["with"]


def test_a_migrated_key_keeps_its_deadline_through_the_outage(make_lab, lift):
    lab = make_lab(members=1, etcd="3.3", keys=0, tls=False)
    lab.offer("3.4")
    V2(lab).put("/lab/event", "x", ttl=300)
    _, expires = V2(lab).store()["/lab/event"]
    lift("upgrade", configure(lab), "--to", "3.4", "--yes")
    assert lift("rollback", lab.cluster_file, *KEEP).json["renewed_leases"]["keys"] == 1
    assert expires <= V2(lab).store()["/lab/event"][1] <= expires + 6 and equal_v3(lab) == {}


def test_auth_stays_on_and_v2_is_not_left_open(make_lab, lift, monkeypatch):
    lab = make_lab(members=1, etcd="3.3", keys=5, ttl_share=0, tls=False)
    lab.offer("3.4")
    file = configure(lab)
    lift("upgrade", file, "--to", "3.4", "--yes")
    for words in (("user", "add", ROOT), ("user", "grant-role", "root", "root"), ("auth", "enable")):
        lab.etcdctl(*words)
    lab.etcdctl("--user", ROOT, "put", "/lab/secret", "guarded")
    monkeypatch.setenv("ETCDLIFT_ETCD_PASSWORD", PASSWORD)
    assert "[auth] v3 auth guards these keys" in lift("rollback", file, *KEEP, expect=2).json["error"]

    for words in (
        ("user", "add", ROOT),
        ("auth", "enable"),
        ("role", "revoke", "guest", "--path=/*", "--rw"),
    ):
        lab.etcdctl("--username", ROOT, *words, api=2)
    lift("rollback", file, *KEEP)
    assert lab.etcdctl("--username", ROOT, "get", "/lab/secret", api=2) == "guarded\n"
    assert (
        lab.etcdctl("get", "/lab/secret", api=2, check=False)
        == lab.etcdctl("user", "list", check=False)
        == ""
    )
    assert lab.etcdctl("--user", ROOT, "user", "list") == "root\n"


def test_a_write_to_members_that_were_started_by_hand_in_the_outage_is_kept(make_lab, lift, killer):
    lab = make_lab(etcd="3.3", keys=0, tls=False)
    lab.offer("3.4")
    lift("upgrade", configure(lab), "--to", "3.4", "--yes")
    killer.kill("rollback", lab.cluster_file, "--keep-writes", "--yes", at=("put-programs-back", 1, "before"))
    for host in lab.hosts:
        host.start()
    lab.wait_healthy()
    lab.etcdctl("put", "/meanwhile", "x")
    lift("rollback", lab.cluster_file, "--yes")
    assert running(lab) == [release("3.3")] * 3 and list(equal_v3(lab)) == ["/meanwhile"]


def test_an_unfinished_hop_goes_back_one_member_at_a_time(make_lab, lift, killer):
    lab = make_lab(etcd="3.3", keys=0, tls=False)
    lab.offer("3.4")
    killer.kill("upgrade", configure(lab), "--to", "3.4", "--yes", at=("upgrade-etcd", 2, "after"))
    lab.etcdctl("put", "/meanwhile", "x")
    killer.kill("rollback", lab.cluster_file, "--keep-writes", "--yes", at=("step-down", 1, "during"))
    assert "downgrade" not in lift("rollback", lab.cluster_file, "--yes", "--json").json
    assert running(lab) == [release("3.3")] * 3 and list(equal_v3(lab)) == ["/meanwhile"]


def test_etcd_understands_the_downgrade_request(make_lab):
    lab = make_lab(members=1, etcd="3.5", keys=0, tls=False)
    with open_cluster(lab.cluster_file) as cluster:
        v3 = cluster.members[0].api.v3
        downgrade(v3, "VALIDATE", (3, 4))
        with pytest.raises(Rejected, match="invalid downgrade target version"):
            downgrade(v3, "VALIDATE", (3, 3))
