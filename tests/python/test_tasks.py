"""The public tasks in a user's own flow: in order, out of order, twice, and side by side."""

import asyncio
import pickle
import threading
from contextlib import suppress
from datetime import datetime

import pytest
from prefect import Task, flow, task
from prefect.futures import wait

import etcdlift.tasks
from etcdlift import open_cluster
from etcdlift.blocks import EtcdCluster
from etcdlift.errors import BadFile, LiftError, Locked, NotOk, Refused, Stopped, Transient
from etcdlift.operations.upgrade.task_results import MigrateResult
from etcdlift.tasks import backup, migrate, preflight, reattach_ttls, rewrite_config, upgrade_etcd, verify
from tests.harness.cluster_file import configure
from tests.harness.interruptions import script_begins_with
from tests.harness.masters import await_writes
from tests.harness.stores import V2, assert_migrated, v3_store

TASKS = (preflight, backup, migrate, reattach_ttls, rewrite_config, upgrade_etcd, verify)


def in_flow(work):
    return flow(work, name="own")()


@pytest.fixture
def lab(make_lab, prefect_server):
    lab = make_lab(members=1, tls=False, keys=20, ttl_share=0)
    configure(lab)
    return lab


def test_each_is_a_described_task_with_retries():
    assert sorted(task.name for task in TASKS) == sorted(set(etcdlift.tasks.__all__) - {"OpenCluster"})
    for each in TASKS:
        assert isinstance(each, Task) and each.description and each.retries and not each.persist_result


@pytest.mark.parametrize(
    "error",
    [
        Refused("no", advice="do this", host="etcd1"),
        BadFile("prod.yaml", 3, "no such key"),
        Locked("locked", advice="wait"),
        NotOk(MigrateResult(summary="bad", keys=3)),
    ],
)
def test_an_error_can_be_stored_by_prefect(error):
    loaded = pickle.loads(pickle.dumps(error))
    assert (type(loaded), str(loaded), vars(loaded)) == (type(error), str(error), vars(error))


@pytest.mark.live
def test_a_wrong_order_is_refused_and_a_repeat_is_harmless(lab, lift):
    before = V2(lab).store()
    seen = {}

    @task
    def count(moved):
        return moved.keys

    def work():
        with pytest.raises(Refused, match="takes an open cluster"):
            migrate(str(lab.cluster_file))
        with pytest.raises(Refused, match="not approved"), open_cluster(lab.cluster_file) as cluster:
            migrate(cluster)
        with open_cluster(EtcdCluster.from_file(lab.cluster_file), approved=True) as cluster:
            for early in (upgrade_etcd, rewrite_config, reattach_ttls):
                with pytest.raises(Refused, match="call `migrate` first"):
                    early(cluster)
            with pytest.raises(Refused, match="strategy"):
                migrate(cluster, strategy="quickly")
            assert not v3_store(lab) and not list(lab.folder.glob("state/backups/*"))
            seen["moved"] = migrate(cluster)
            seen["again"] = migrate(cluster)
            with pytest.raises(Refused, match=r"9\.9"):
                upgrade_etcd(cluster, to="9.9")
            assert not upgrade_etcd(cluster).hops and verify(cluster).ok
        with pytest.raises(Refused, match="has been closed"):
            backup(cluster)
        return count(seen["moved"])

    assert in_flow(work) == len(before) == seen["moved"].model_dump()["keys"] and seen["again"].keys == 0
    assert_migrated(lab, before)
    assert len(lift("backup", lab.cluster_file, "--list", "--json").json["backups"]) == 1
    assert lift("rollback", lab.cluster_file, "--yes", "--json").json["rolled_back"]
    assert not v3_store(lab) and V2(lab).store() == before


@pytest.mark.slow
def test_tasks_that_are_submitted_side_by_side_take_turns(make_lab, prefect_server, lift):
    lab = make_lab(members=1, tls=False, profile="openshift", keys=20, writer_rate=2)
    configure(lab)

    def work():
        with open_cluster(lab.cluster_file, approved=True) as cluster:
            futures = [each.submit(cluster) for each in (*TASKS, migrate, backup)]
            wait(futures)
            return [[future.result(raise_on_failure=False) for future in futures]]

    (ended,) = in_flow(work)
    assert all(isinstance(one, Refused) for one in ended if isinstance(one, Exception)), ended
    assert sorted(bool(one.keys) for one in ended if isinstance(one, MigrateResult)) == [False, True]
    await_writes(lab, 3)
    lift("verify", lab.cluster_file)


@pytest.mark.slow
@pytest.mark.parametrize("each", [preflight, backup, migrate], ids=lambda each: each.name)
def test_a_passing_fault_is_tried_again_as_often_as_the_task_says(lab, each):
    host = lab.hosts[0]

    def work():
        with open_cluster(lab.cluster_file, approved=True) as cluster:
            host.power_off()
            try:
                with pytest.raises(Transient):
                    each.with_options(retries=0)(cluster)
            finally:
                back = threading.Timer(3, host.power_on)
                back.start()
            try:
                return each.with_options(retries=20, retry_delay_seconds=1)(cluster)
            finally:
                back.join()

    assert in_flow(work).ok


@pytest.mark.slow
def test_a_failure_that_the_flow_swallows_stops_all_further_tasks_and_is_resumed(make_lab, prefect_server):
    lab = make_lab(members=1, tls=False, profile="openshift", keys=20, writer_rate=2)
    configure(lab)

    def swallowing():
        with open_cluster(lab.cluster_file, approved=True) as cluster:
            failing_stop = script_begins_with(lab.hosts[0].supervisorctl, 'test "$1" != stop || exit 1')
            with failing_stop, suppress(LiftError):
                migrate(cluster)
            with pytest.raises(Refused, match="failed half way"):
                rewrite_config(cluster)

    def resuming():
        with open_cluster(lab.cluster_file, approved=True) as cluster:
            return migrate(cluster)

    with pytest.raises(LiftError, match="is open"):
        in_flow(swallowing)
    await_writes(lab, 2)
    assert in_flow(resuming).downtime.seconds
    await_writes(lab, 3)


@pytest.mark.slow
def test_a_finding_keeps_its_data_and_cannot_be_overlooked(lab):
    from etcdlift.flows.verify import verify as verify_flow

    def work():
        with open_cluster(lab.cluster_file, approved=True) as cluster:
            migrate(cluster)
            V2(lab).put("/lab/stray", "late")

    with pytest.raises(NotOk, match="/lab/stray") as found:
        in_flow(work)
    assert found.value.result.migration.keys == 20
    with pytest.raises(NotOk) as found:
        verify_flow(str(lab.cluster_file))
    assert [mismatch["key"] for mismatch in found.value.result.mismatches] == ["/lab/stray"]


@pytest.mark.slow
def test_leases_by_rule_are_a_run_of_their_own_that_a_lossless_rollback_passes_over(lab, lift):
    configure(lab, migration={"ttl_rules": [{"prefix": "/lab/events", "ttl": 900}]})

    def work():
        with open_cluster(lab.cluster_file, approved=True) as cluster:
            migrate(cluster)
            lab.etcdctl("put", "/lab/events/1", "of a client that gives no lease")
            return reattach_ttls(cluster)

    assert in_flow(work).leased == 1 and "lease" in v3_store(lab)["/lab/events/1"]
    lift("rollback", lab.cluster_file, "--keep-writes", "--yes")
    assert "/lab/events/1" in V2(lab).store()


@pytest.mark.slow
def test_it_opens_outside_any_flow_and_in_an_async_one_and_keeps_to_a_window(lab):
    with open_cluster(str(lab.cluster_file)) as cluster:
        assert preflight(cluster).migration.keys == 20
        with pytest.raises(TypeError, match="cannot leave its process"):
            pickle.dumps(cluster)
    with pytest.raises(Refused, match="not_after"), open_cluster(lab.cluster_file, not_after=datetime.now()):
        pass
    EtcdCluster.from_file(lab.cluster_file).save(name := f"t-{id(lab)}")

    @flow
    async def too_late():
        with open_cluster(name, approved=True, not_after=datetime.now().astimezone()) as cluster:
            migrate(cluster)

    with pytest.raises(Stopped, match="window ended"):
        asyncio.run(too_late())
    assert not v3_store(lab)
