"""A cancel or a kill in the clients' downtime, under `serve` and in a browser. The tests go in order."""

import os
import re
import signal

import pytest

from tests.harness.cluster_file import configure
from tests.harness.interruptions import held_after
from tests.harness.masters import await_writes
from tests.harness.prefect_api import eventually
from tests.harness.processes import family, watchdogs_of
from tests.harness.served import ARTIFACT, browsing, choose, open_summary, serving, shows

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
MASTER = "origin-master"


@pytest.fixture(scope="module")
def served(make_module_lab, tmp_path_factory):
    lab = make_module_lab(members=1, tls=False, profile="openshift", keys=20, writer_rate=2)
    configure(lab, schedules=dict.fromkeys(("health", "backup", "config", "preflight"), "off"))
    with serving(lab, tmp_path_factory.mktemp("prefect")) as served:
        yield served


@pytest.fixture(scope="module")
def page(served):
    with browsing(served) as page:
        yield page


def processes_of_runs(served):
    """Returns each run's process and its watchdog."""
    runs = [pid for pid, words in family(served.process.pid).items() if "prefect.engine" in words]
    return [(pid, *watchdogs_of(pid)) for pid in runs]


def states_of(served, run):
    return served.api.get(f"/flow_run_states/?flow_run_id={run}")


def test_a_cancelled_upgrade_outlasts_prefects_patience_and_brings_the_clients_back(served, page):
    api, host = served.api, served.lab.hosts[0]
    with held_after(host, "stop", MASTER) as reached:
        run = api.start("etcdlift-upgrade/lab upgrade", approved=True)
        reached()
        choose(served, page, run, "Cancel")
        eventually(lambda: api.get(f"/flow_runs/{run}")["state"]["name"] == "Stopping", "Prefect's kill")
        assert not host.pid(MASTER)
        open_summary(served, page, run)
        shows(page, re.compile("Stopping.*THE CLIENTS ARE STOPPED", re.DOTALL), "stopping", ARTIFACT)
        page.goto(f"{served.url}/v2/runs/flow-run/{run}?tab=Details")
        shows(page, "It stops at the next safe point", "stopping-run")

    message = api.await_message(run, "CANCELLED", "has been started again")
    await_writes(served.lab, 2)
    assert "the clients are on v2" in message and "run the deployment `lab upgrade` again" in message
    assert float(re.search(r"downtime: ([\d.]+) s\.", message)[1]) > 30 and "\n" not in message
    shows(page, "the clients are on v2", "cancelled")  # on the page that has been open
    assert not [state for state in states_of(served, run) if "successfully" in (state["message"] or "")]
    open_summary(served, page, run)
    shows(
        page, re.compile("Stopped.*the clients are on v2.*downtime", re.DOTALL), "cancelled-summary", ARTIFACT
    )


def test_a_killed_upgrade_is_recovered_and_its_page_says_so(served):
    api, host = served.api, served.lab.hosts[0]
    with held_after(host, "stop", MASTER) as reached:
        run = api.start("etcdlift-upgrade/lab upgrade", approved=True)
        reached()
        ((process, _),) = processes_of_runs(served)
        os.kill(process, signal.SIGKILL)
    message = api.await_message(run, "CRASHED", "the run's process has died")
    assert "has been started again" in message and "the clients are on v2" in message
    assert "Crashed" in api.artifacts(run)["lab-upgrade-summary"]["description"]
    await_writes(served.lab, 2)


def test_a_rollback_that_is_cancelled_too_late_says_what_it_discarded(served, page):
    api, host = served.api, served.lab.hosts[0]
    api.await_state(api.start("etcdlift-upgrade/lab upgrade", approved=True), "COMPLETED")
    await_writes(served.lab, 3)

    with held_after(host, "start", MASTER) as reached:
        run = api.start("etcdlift-rollback/lab rollback", approved=True, discard_writes=True)
        reached()
        choose(served, page, run, "Cancel")
        eventually(lambda: api.get(f"/flow_runs/{run}")["state"]["name"] == "Stopping", "the cancel")
    message = api.await_message(run, "COMPLETED", "The cancel came too late to stop it.")
    assert re.search(r"is rolled back\. It discarded \d+ revision", message)
    open_summary(served, page, run)
    shows(page, re.compile("too late.*It discarded", re.DOTALL), "cancelled-rollback", ARTIFACT)
    await_writes(served.lab, 2)


def test_pause_counts_as_cancel_and_the_state_says_so(served, page):
    api, host = served.api, served.lab.hosts[0]
    api.await_state(api.start("etcdlift-upgrade/lab upgrade", approved=True), "COMPLETED")

    with held_after(host, "start", MASTER) as reached:
        run = api.start("etcdlift-rollback/lab rollback", approved=True, discard_writes=True)
        reached()
        choose(served, page, run, "Pause")
        shows(page, "Pause counts as Cancel", "paused")
        assert api.get(f"/flow_runs/{run}")["state"]["name"] == "Stopping"
    message = api.await_message(run, "COMPLETED", "The cancel came too late to stop it.")
    assert "is rolled back" in message and "watchdog" not in message
    await_writes(served.lab, 2)
