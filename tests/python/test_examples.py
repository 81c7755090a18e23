"""The example flows, from a wheel outside the checkout: as a script, and deployed on a real worker."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from uuid import uuid4

import pytest

from tests.harness.cluster_file import configure
from tests.harness.interruptions import held_after
from tests.harness.masters import await_writes
from tests.harness.prefect_api import eventually
from tests.harness.processes import family
from tests.harness.stores import V2, assert_migrated

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
MASTER = "origin-master"


@pytest.fixture
def listener():
    """Stands for the load balancer and the chat room. Its `heard` has the body of each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_PUT(self):
            server.heard += json.loads(self.rfile.read(int(self.headers["Content-Length"]))).values()
            self.send_response(204)
            self.end_headers()

        do_POST = do_PUT

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def deployed(installed, prefect_server):
    """Deploys both examples and `verify` under this name, and starts a worker for them."""
    name = f"t-{uuid4().hex[:8]}"
    prefect = ("-m", "prefect", "--no-prompt")
    installed.python(*prefect, "work-pool", "create", name, "--type", "process")
    flows = (
        "examples/drain_and_notify.py:drain_and_upgrade",
        "examples/own_upgrade.py:my_upgrade",
        "etcdlift.flows.verify.verify",
    )
    entries = [{"name": name, "entrypoint": flow, "work_pool": {"name": name}} for flow in flows]
    (installed.folder / f"{name}.yaml").write_text(json.dumps({"deployments": entries}))
    installed.python(*prefect, "deploy", "--all", "--prefect-file", f"{name}.yaml")
    env = installed.env | {"PREFECT_WORKER_QUERY_SECONDS": "2", "no_proxy": "127.0.0.1"}
    command = [sys.executable, *prefect, "worker", "start", "--pool", name]
    with subprocess.Popen(command, env=env, cwd=installed.folder) as worker:
        yield name
        for pid in family(worker.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@pytest.fixture
def lab(make_lab):
    lab = make_lab(members=1, tls=False, profile="openshift", keys=20, writer_rate=2)
    configure(lab)
    return lab


def state_of(api, run):
    return api.get(f"/flow_runs/{run}")["state"]


def subflow_of(api, run):
    return api.post("/flow_runs/filter", flow_runs={"parent_flow_run_id": {"any_": [run]}})[0]["id"]


def cancel(api, run):
    api.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})


def test_the_composed_upgrade_runs_as_a_script_and_again(installed, prefect_server, make_lab, lift):
    lab = make_lab(members=1, keys=20)
    lab.offer("3.3")
    configure(lab)
    before = V2(lab).store()
    script = (installed.examples / "own_upgrade.py", lab.cluster_file, "3.3")
    assert "pass approved=True" in installed.python(*script, expect=1).stderr
    assert f"{len(before)} keys have moved." in installed.python(*script, "--yes").stdout
    assert_migrated(lab, before, late_by=5)
    assert "0 keys have moved." in installed.python(*script, "--yes").stdout
    assert "Nothing to do" in lift("plan", lab.cluster_file, "--to", "3.3").out


def test_a_flow_that_calls_upgrade_pauses_and_is_cancelled_in_a_long_cut_over(deployed, api, lab, listener):
    host = lab.hosts[0]
    parameters = {"cluster": str(lab.cluster_file), "balancer": listener.url, "chat": listener.url}
    run = api.start(f"drain-and-upgrade/{deployed}", **parameters)
    assert "Resume approves this plan" in api.await_state(run, "PAUSED")["message"]
    assert listener.heard == ["drained"] and "Waiting for approval" in str(api.artifacts(run))
    with held_after(host, "stop", MASTER) as reached:
        api.post(f"/flow_runs/{run}/resume")
        reached()
        cancel(api, run)
        eventually(lambda: state_of(api, run)["name"] == "Stopping", "Prefect's kill")
        time.sleep(5)
        assert state_of(api, run)["name"] == "Stopping" and not host.pid(MASTER)
    for each in (run, subflow_of(api, run)):
        assert "the clients are on v2" in api.await_message(each, "CANCELLED", "has been started again")
    await_writes(lab, 2)

    run = api.start(f"drain-and-upgrade/{deployed}", **parameters)
    api.await_state(run, "PAUSED")
    api.post(f"/flow_runs/{subflow_of(api, run)}/resume")
    api.await_state(run, "COMPLETED")
    assert listener.heard[-3:-1] == ["drained", "ready"] and "copied to v3 and verified" in listener.heard[-1]
    await_writes(lab, 3)


def test_a_composed_flow_pauses_and_says_how_a_cancel_has_left_the_cluster(deployed, api, lab):
    run = api.start(f"my-upgrade/{deployed}", name=str(lab.cluster_file), to="3.2")
    api.await_state(run, "PAUSED")
    with held_after(lab.hosts[0], "stop", MASTER) as reached:
        api.post(f"/flow_runs/{run}/resume")
        reached()
        cancel(api, run)
        time.sleep(5)
    message = api.await_message(run, "CANCELLED", "stopped at a safe point")
    time.sleep(10)  # Prefect has a word of its own, once it has seen the process end
    assert state_of(api, run)["message"] == message and "the clients are on v2" in message
    await_writes(lab, 2)


def test_a_caller_of_run_deployment_gets_the_result_and_a_findings_data(deployed, lab, lift):
    from prefect.deployments import run_deployment

    from etcdlift.errors import NotOk

    def verified():
        parameters = {"cluster": str(lab.cluster_file)}
        return run_deployment(
            f"etcdlift-verify/{deployed}", parameters=parameters, poll_interval=1
        ).state.result()

    lift("upgrade", lab.cluster_file, "--yes")
    assert verified().mismatch_count == 0
    V2(lab).put("/kubernetes.io/configmaps/stray", "late")
    with pytest.raises(NotOk) as found:
        verified()
    assert found.value.result.mismatch_count == 1
