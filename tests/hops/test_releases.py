"""Both strategies on every release, under a client that sets, deletes, refreshes and lets keys expire."""

import time

import pytest

from tests.harness.cluster_file import configure
from tests.harness.stores import V2, assert_migrated, revision, v3_store
from tests.harness.writers import ChurningClient

pytestmark = pytest.mark.slow

CASES = [
    ("3.1", 3, "online"),
    ("3.1", 1, "rebuild"),
    ("3.2", 5, "online"),
    ("3.2", 1, "rebuild"),
    ("3.3", 1, "online"),
    ("3.3", 5, "rebuild"),
    ("3.4", 1, "online"),
    ("3.4", 3, "rebuild"),
    ("3.5", 3, "online"),
]


@pytest.mark.parametrize(("etcd", "members", "strategy"), CASES)
def test_content_and_leases_are_equal(make_lab, killer, etcd, members, strategy):
    settings = {"snapshot-count": "250"}
    lab = make_lab(etcd=etcd, members=members, keys=60, election_ms=1000, etcd_settings=settings)
    configure(lab)
    client = ChurningClient(lab, seed=f"{etcd} {strategy}")
    writes_before = client.writes
    # Judged at the cut-over, since the config's rolling restart then makes etcd start every lease again.
    run = killer.freeze(
        "upgrade", lab.cluster_file, "--yes", "--strategy", strategy, at=("cut-over", 1, "after")
    )
    late_by = time.time() - client.stopped_at + 1 if strategy == "rebuild" else 0
    assert client.writes > writes_before
    assert_migrated(lab, client.at_stop, late_by=late_by)
    if strategy == "rebuild":
        assert revision(lab) > client.last_index
    run.go_on().wait(0)
    killer.run("verify", lab.cluster_file)


def test_a_rebuild_is_refused_where_etcdctl_has_no_migrate(make_lab, lift):
    lab = make_lab(etcd="3.5", members=1, keys=5)
    assert "--strategy online" in lift("preflight", lab.cluster_file, "--strategy", "rebuild", expect=2).out


@pytest.mark.parametrize("etcd", ["3.1", "3.4", "3.5"])
def test_a_restore_raises_the_revision_on_every_release(make_lab, lift, etcd):
    lab = make_lab(etcd=etcd, members=1, tls=False, keys=20)
    lab.etcdctl("put", "kept", "x")
    before = V2(lab).store(), v3_store(lab)
    lift("backup", lab.cluster_file)
    for _ in range(3):
        lab.etcdctl("put", "later", "x")
    seen = revision(lab)
    done = lift("restore", lab.cluster_file, "latest", "--yes", "--json").json
    assert (V2(lab).store(), v3_store(lab)) == before
    assert done["revision_bumped"] and revision(lab) > seen
