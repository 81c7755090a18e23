"""Reading v3 while a client compacts it."""

import threading
from contextlib import contextmanager

import pytest

from etcdlift.cluster import differences
from etcdlift.cluster.digest import digests_of
from etcdlift.etcd.v3 import rpc
from etcdlift.operations.keyspace.policy import read_policies
from etcdlift.operations.migration.move import Move
from etcdlift.operations.migration.source import Source
from etcdlift.operations.verification.audit import check_digest
from tests.harness.cluster_file import configure
from tests.harness.engine import open_run
from tests.harness.stores import V2, v3_store

pytestmark = pytest.mark.slow


def compact(v3):
    v3.call("Put", rpc.PutRequest(key=b"compactor", value=b"x"))
    v3.call("Compact", rpc.CompactionRequest(revision=v3.revision()))


@contextmanager
def compacting(lab, pause):
    over, count = threading.Event(), []

    def run():
        with open_run(lab.cluster_file) as run:
            while not over.wait(pause):
                count.append(compact(run.members[0].api.v3))

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
        assert thread.is_alive() and count
    finally:
        over.set()
        thread.join()


def test_the_verifier_reads_on_after_a_compaction_and_still_finds_damage(make_lab):
    lab = make_lab(members=1, tls=False, keys=17_000, ttl_share=0, value_size=600)
    with open_run(lab.cluster_file) as run:
        run.begin("upgrade")
        move = Move(run, Source(run.cluster, read_policies(run.cluster)))
        move.copy()
        v3 = run.members[0].api.v3
        keys = [kv.key for kv in v3.scan(b"/", b"0", 0, keys_only=True)]
        v3.call("DeleteRange", rpc.DeleteRangeRequest(key=keys[-1]))
        move.verifier._tick = lambda: compact(v3)  # after every thousand keys
        for _ in range(2):
            assert [(m.key, m.problem) for m in move.check()] == [(keys[-1], "is missing from v3")]
            assert move.verifier.checked == len(keys)


def test_a_seal_is_checked_after_its_revision_is_compacted(make_lab):
    lab = make_lab(members=1, tls=False, keys=0)
    with open_run(lab.cluster_file) as run:
        v3 = run.members[0].api.v3
        lab.etcdctl("put", "/sealed", "x")
        (seal,) = digests_of([v3], v3.revision())
        lab.etcdctl("put", "/later", "x")
        compact(v3)
        assert check_digest(run.members, seal)[0] == []
        assert check_digest(run.members, seal.model_copy(update={"digest": "0" * 40}))[0] != []


def test_upgrade_verify_and_member_comparison_work_under_a_client_that_keeps_compacting(make_lab, lift):
    lab = make_lab(tls=False, keys=3000, ttl_share=0)
    cluster, seeded = configure(lab), V2(lab).store()
    with compacting(lab, 0.05):
        lift("upgrade", cluster, "--yes")
        lift("verify", cluster)
        with open_run(cluster) as run:
            assert [differences(run.members, v2=False) for _ in range(3)] == [[], [], []]
    store = v3_store(lab)
    assert [key for key, (value, _) in seeded.items() if store[key]["value"] != value.encode()] == []
