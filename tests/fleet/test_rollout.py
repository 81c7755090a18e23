"""`rollout` on real clusters, from this machine and through a work pool."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.certificates import issue, lab_ca, save
from tests.harness.cluster_file import configure, editing
from tests.harness.interruptions import held_after
from tests.harness.masters import assert_writes_kept, await_writes
from tests.harness.prefect_api import eventually
from tests.harness.stores import v3_store
from tests.harness.work_pool import kill, worker_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
MASTERS = {"profile": "openshift", "writer_rate": 1}


def states(result):
    return [cluster["state"] for cluster in result["clusters"]]


def rollout_process(*words):
    command = [sys.executable, "-m", "etcdlift", "rollout", *map(str, words), "--yes"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_nothing_begins_unless_every_cluster_passes_and_is_named_once(make_fleet, lift):
    folder, (first, second) = make_fleet(2)
    configure(first, migration={"no_clients": True})
    said = lift("rollout", folder, "--yes", expect=2).err
    assert "c2: preflight failed" in said
    assert "[no-clients]" in said

    configure(second, migration={"no_clients": True})
    with editing(first, folder / "again.yaml") as document:
        document["name"] = "another"
        document["etcd"]["hosts"][0]["state_dir"] += "-elsewhere"
    assert "are the same cluster" in lift("rollout", folder, "--yes", expect=2).err

    (folder / "again.yaml").unlink()
    assert "no terminal to ask on" in lift("rollout", folder, expect=2).err
    assert "no work pool 'none'" in lift("rollout", folder, "--pool", "none", "--yes", expect=2).err
    assert v3_store(first) == v3_store(second) == {}


def test_nothing_begins_if_a_cluster_would_fail_the_health_check_after_its_upgrade(make_lab, lift):
    lab = make_lab(members=1, keys=5)
    (host,) = lab.hosts
    save(issue(lab_ca(lab), host.name, ["127.0.0.1"], days=10), host.etcd_config.parent / "server")
    file = configure(lab, migration={"no_clients": True})
    assert "renew-certs" in lift("rollout", file, "--yes", expect=2).err
    assert v3_store(lab) == {}


def test_a_canary_that_falls_ill_stops_it_now_and_when_it_is_run_again(make_fleet, lift):
    folder, (canary, *others) = make_fleet(3, **MASTERS)
    (host,) = canary.hosts
    run = rollout_process(folder, "--soak", "10m", "--batch", "2")
    try:
        next(line for line in run.stdout if "Soak the canaries" in line)
        host.stop(host.master_services[0])
        assert "stopped at c1" in run.communicate(timeout=120)[0]
    finally:
        run.kill()
    assert run.returncode == 1
    assert "c1: " in lift("rollout", folder, "--yes", expect=2).err
    assert [v3_store(lab) for lab in others] == [{}, {}]

    host.start(host.master_services[0])
    await_writes(canary, 3)
    done = lift("rollout", folder, "--canary", "0", "--batch", "2", "--yes", "--json").json
    assert states(done) == ["nothing to do", "upgraded", "upgraded"]
    assert "c3: What stops" in Path(done["report"]).read_text()


def test_ctrl_c_lets_the_run_in_progress_end_and_a_changed_cluster_is_refused(make_fleet, prefect_server):
    folder, (first, second, third) = make_fleet(3, **MASTERS)

    def roll_out(held, meanwhile):
        with held_after(held.hosts[0], "stop", "origin-master") as reached:
            run = rollout_process(folder, "--soak", "0")
            reached()
            meanwhile(run)
        said = run.communicate(timeout=240)[0]
        assert run.returncode == 1
        await_writes(held, 3)
        return said

    assert "stopped as asked: 1 upgraded" in roll_out(first, lambda run: run.send_signal(signal.SIGINT))
    assert v3_store(second) == {}
    assert "+ polled" in roll_out(second, lambda _: configure(third, waive=["polled"]))
    assert v3_store(third) == {}


def test_six_clusters_on_two_workers_outlast_a_failure_and_a_dead_worker(make_fleet, lift, api, start_worker):
    folder, labs = make_fleet(6, **MASTERS)
    workers = [start_worker(), start_worker()]
    words = (folder, "--pool", "etcdlift", "--batch", "2", "--soak", "1s")
    planted = folder / "planted"
    planted.touch()
    configure(labs[1], hooks={"before_outage": f"test ! -e {planted}"})

    with held_after(labs[2].hosts[0], "stop", "origin-master") as reached:
        run = rollout_process(*words)
        try:
            reached()
            eventually(
                lambda: [r for r in api.runs("c2 upgrade") if r["state_type"] == "FAILED"], "c2 to fail"
            )
            kill(worker_of(workers, labs[2]))
            said = run.communicate(timeout=240)[0]
        finally:
            run.kill()
    assert run.returncode == 1
    assert "stopped at c2, c3: 1 upgraded, 0 with nothing to do, 3 not begun" in said
    assert "c3: Its worker has died" in said
    assert [v3_store(lab) for lab in labs[3:]] == [{}, {}, {}]

    planted.unlink()
    start_worker()
    done = lift("rollout", *words, "--yes", "--json").json
    assert states(done) == ["nothing to do", *["upgraded"] * 5]
    for lab in labs:
        await_writes(lab, 3)
        assert_writes_kept(lab)
