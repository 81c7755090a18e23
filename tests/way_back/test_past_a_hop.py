"""`rollback --keep-writes` once the cluster version has risen."""

import pytest

from benchmarks.retrying_writer import RetryingWriter
from tests.harness.cluster_file import configure
from tests.harness.members import cluster_version, configs, running
from tests.harness.releases import release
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
    print(result["downgrade"], len(writer.acknowledged), len(v2_writer.acknowledged))

    assert (running(lab), cluster_version(lab)) == ([release(way[0])] * 3, {f"{way[0]}.0"})
    assert configs(lab) == before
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


def test_a_migration_and_a_hop_go_back_together_once_the_older_etcd_can_hold_the_users(make_lab, lift):
    lab = make_lab(members=1, etcd="3.3", keys=20, ttl_share=0, tls=False)
    lab.offer("3.4")
    file, before = configure(lab), V2(lab).store()
    lift("upgrade", file, "--to", "3.4", "--strategy", "rebuild", "--yes")
    key = next(iter(before))
    lab.etcdctl("put", key, "changed on 3.4")
    lab.etcdctl("user", "add", "with:password")
    lab.etcdctl("user", "add", "by-certificate", "--no-password")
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
