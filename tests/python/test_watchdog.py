"""A run's process dies alone in an outage, and nobody helps."""

import os
import signal
import time

import pytest

from tests.harness.cluster_file import configure
from tests.harness.interruptions import held_after
from tests.harness.masters import await_writes
from tests.harness.stores import v3_store

MASTER = "origin-master"
STOPPED = ("outage downtime", 1, "stopped")


@pytest.fixture
def lab(make_lab):
    lab = make_lab(members=1, tls=False, profile="openshift", keys=20, writer_rate=2)
    configure(lab)
    return lab


def said(run):
    return " ".join(run.err.split())


def killed_alone(killer, lab, *words, at, **options):
    return killer.kill(words[0], lab.cluster_file, *words[1:], "--yes", at=at, alone=True, **options)


@pytest.mark.live
def test_the_clients_come_back_on_the_api_that_the_journal_names(lab, killer, api):
    run = killed_alone(killer, lab, "upgrade", at=STOPPED).rescued()
    assert "has been started again" in said(run) and "the clients are on v2" in said(run)
    await_writes(lab, 2)
    state = next(found for found in api.runs("lab upgrade") if lab.folder.name in str(found["parameters"]))[
        "state"
    ]
    assert state["type"] == "CRASHED" and "has been started again" in state["message"]

    run = killed_alone(killer, lab, "upgrade", at=("cut-over", 1, "after")).rescued()
    assert "the clients are on v3" in said(run)
    await_writes(lab, 3)


@pytest.mark.slow
def test_it_needs_no_prefect_server_and_a_run_that_starts_meanwhile_waits(lab, killer):
    own_server = {"PREFECT_API_URL": "", "PREFECT_API_AUTH_STRING": ""}
    with held_after(lab.hosts[0], "start", MASTER) as reached:
        first = killed_alone(killer, lab, "upgrade", at=STOPPED, env=own_server)
        second = killer.start("upgrade", lab.cluster_file, "--yes")
        reached()
        time.sleep(3)
        assert not (second.folder / "status").exists()
    assert "Waiting, since the cluster is locked: the watchdog" in said(second.wait(0))
    assert "has been started again" in said(first.rescued())
    await_writes(lab, 3)


@pytest.mark.slow
def test_a_restore_and_a_rollback_are_finished(lab, killer):
    killer.run("upgrade", lab.cluster_file, "--yes")
    killer.run("backup", lab.cluster_file)
    lab.etcdctl("put", "/later", "1")
    run = killed_alone(killer, lab, "restore", "latest", at=("swap-data", 1, "during")).rescued()
    assert "its watchdog has finished it" in said(run) and "/later" not in v3_store(lab)
    await_writes(lab, 3)

    killer.kill("rollback", lab.cluster_file, "--discard-writes", "--yes", at=("outage undo", 1, "committed"))
    run = killed_alone(killer, lab, "rollback", at=("outage undo", 1, "committed")).rescued()
    assert "its watchdog has finished it" in said(run) and "/later" in v3_store(lab)
    await_writes(lab, 3)


@pytest.mark.slow
def test_a_second_ctrl_c_ends_the_process_at_once_and_leaves_the_rest_to_the_watchdog(lab, killer):
    run = killer.freeze("upgrade", lab.cluster_file, "--yes", at=STOPPED)
    with held_after(lab.hosts[0], "start", MASTER) as reached:
        os.kill(run.pid, signal.SIGINT)
        run.go_on()
        reached()  # it is on its way to a safe point
        os.kill(run.pid, signal.SIGINT)
        time.sleep(1)
    assert "interrupted" in said(run.wait(1))
    assert "The watchdog takes over" in said(run.rescued())
    await_writes(lab, 2)


@pytest.mark.slow
@pytest.mark.timeout(0)  # Prefect needs the alarm signal
def test_a_timeout_of_the_users_flow_in_the_outage_leaves_no_client_stopped(lab, prefect_server, monkeypatch):
    from prefect import flow

    from etcdlift import open_cluster
    from etcdlift.tasks import migrate

    def time_is_up(*_):
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        time.sleep(30)

    monkeypatch.setattr("etcdlift.operations.migration.move.Move.verify_rest", time_is_up)

    @flow(timeout_seconds=200)
    def impatient():
        with open_cluster(lab.cluster_file, approved=True) as cluster:
            migrate(cluster)

    assert impatient(return_state=True).name == "TimedOut"
    assert lab.hosts[0].pid(MASTER)
    await_writes(lab, 2)
