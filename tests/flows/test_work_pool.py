"""A fleet of two on Prefect's own workers, deployed from deployments/prefect.yaml as it is."""

from uuid import uuid4

import pytest

from tests.harness.cluster_file import set_in_cluster_file
from tests.harness.interruptions import held_after
from tests.harness.masters import await_writes
from tests.harness.prefect_api import eventually
from tests.harness.stores import V2
from tests.harness.work_pool import kill

pytestmark = pytest.mark.slow


def in_v3(lab):
    return set(lab.etcdctl("get", "", "--prefix", "--keys-only").split("\n")) - {""}


@pytest.mark.timeout(900)
def test_two_clusters_upgrade_side_by_side_and_one_outlives_its_worker(make_lab, api, start_worker, tmp_path):
    from etcdlift.blocks import EtcdCluster

    def start(lab, **parameters):
        return api.start("etcdlift-upgrade/fleet", cluster=names[lab], **parameters)

    unlucky, lucky = (make_lab(members=1, tls=False, keys=1500, ttl_share=0) for _ in range(2))
    names = {lab: f"t-{uuid4().hex[:8]}" for lab in (unlucky, lucky)}
    runs, workers = {}, {}
    for lab, name in names.items():
        set_in_cluster_file(lab, {("name",): name, ("migration", "rate_limit"): 150})
        EtcdCluster.from_file(lab.cluster_file).save(name)
        workers[lab], runs[lab] = start_worker(), start(lab)
        api.await_state(runs[lab], "PAUSED")  # which fills this worker, so that the next run is the other's

    for run in runs.values():
        api.post(f"/flow_runs/{run}/resume")
    eventually(lambda: in_v3(unlucky) and in_v3(lucky), "both copies to begin")
    kill(workers[unlucky])
    assert len(in_v3(unlucky)) < 1500

    # The other worker's machine would not have the dead one's journal.
    set_in_cluster_file(unlucky, {("state_dir",): str(tmp_path / "elsewhere")})
    EtcdCluster.from_file(unlucky.cluster_file).save(names[unlucky], overwrite=True)
    again = start(unlucky, approved=True)
    api.await_state(runs[lucky], "COMPLETED")
    api.await_state(again, "COMPLETED")
    for lab in names:
        assert in_v3(lab) == {entry.key for entry in lab.seeded() if entry.value is not None}


@pytest.mark.timeout(900)
def test_the_rollback_deployment_keeps_writes_once_it_is_approved(make_lab, lift, api, start_worker):
    from etcdlift.blocks import EtcdCluster

    lab, name = make_lab(members=1, tls=False, keys=5, ttl_share=0), f"t-{uuid4().hex[:8]}"
    set_in_cluster_file(lab, {("name",): name})
    lift("upgrade", lab.cluster_file, "--yes")
    lab.etcdctl("put", "/lab/new", "on v3")
    EtcdCluster.from_file(lab.cluster_file).save(name)
    start_worker()
    run = api.start("etcdlift-rollback/fleet", cluster=name, keep_writes=True)
    api.await_state(run, "PAUSED")
    assert "/lab/new" not in V2(lab).store()

    api.post(f"/flow_runs/{run}/resume")
    api.await_state(run, "COMPLETED")
    assert V2(lab).store()["/lab/new"][0] == "on v3" and not in_v3(lab)


@pytest.mark.timeout(900)
def test_the_rehearsal_deployment_moves_a_copy_and_not_the_cluster(make_lab, api, start_worker):
    from etcdlift.blocks import EtcdCluster

    lab, name = make_lab(members=1, tls=False, keys=5, ttl_share=0), f"t-{uuid4().hex[:8]}"
    set_in_cluster_file(lab, {("name",): name})
    EtcdCluster.from_file(lab.cluster_file).save(name)
    before = V2(lab).store()
    start_worker()
    run = api.start("etcdlift-rehearse/fleet", cluster=name)
    api.await_state(run, "COMPLETED")
    assert "rolled back" in api.get(f"/flow_runs/{run}")["state"]["message"]
    assert V2(lab).store() == before and not in_v3(lab)


@pytest.mark.timeout(900)
def test_a_cancel_on_a_worker_ends_with_the_clients_running_however_long_that_takes(
    make_lab, api, start_worker
):
    from etcdlift.blocks import EtcdCluster

    lab, name = (
        make_lab(members=1, tls=False, profile="openshift", keys=5, writer_rate=2),
        f"t-{uuid4().hex[:8]}",
    )
    EtcdCluster.from_file(lab.cluster_file).save(name)
    start_worker()
    with held_after(lab.hosts[0], "stop", "origin-master") as reached:
        run = api.start("etcdlift-upgrade/fleet", cluster=name, approved=True)
        reached()
        api.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
        eventually(lambda: api.get(f"/flow_runs/{run}")["state"]["name"] == "Stopping", "Prefect's kill")
    assert "the clients are on v2" in api.await_message(run, "CANCELLED", "has been started again")
    await_writes(lab, 2)
