"""One cluster's upgrade within a rollout: a run of its own, on this machine or on a work pool.

Either way it is another process, so it ends safely whatever happens to the rollout's.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol, cast
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowFilter, FlowFilterName, WorkPoolFilter, WorkPoolFilterName
from prefect.client.schemas.objects import FlowRun, State
from prefect.deployments import run_deployment
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelling, Crashed

from etcdlift.base import LiftError, Refused, attempt_each
from etcdlift.cluster.state.lock import live_holder
from etcdlift.operations.fleet.rollout import RolledOut
from etcdlift.operations.fleet.rollout_plan import Planned
from etcdlift.tasks.run_page import SERVER_FAULTS

_POLL = 2  # seconds
_WITHOUT_LOCK = 45  # seconds for which a running run may hold no lock, as it does at its start and its end
_SERVER_PATIENCE = 600  # seconds
_DIED = "Its worker has died. ITS CLIENTS MAY BE STOPPED until it is resumed or rolled back."


class Place(Protocol):
    def upgrade(self, planned: Planned, reason: str, entry: RolledOut, stop: threading.Event) -> None:
        """Returns once the run has ended, and fills in `entry`. After `stop` it need not begin."""


class ThisMachine:
    def __init__(self, settings: Mapping[str, str]) -> None:
        """`settings` lead to the rollout's Prefect server."""
        own = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT__")}
        self._environment = own | dict(settings) | {"PYTHONPATH": os.pathsep.join(sys.path)}

    def upgrade(self, planned: Planned, reason: str, entry: RolledOut, stop: threading.Event) -> None:
        flags = [f"--plan={planned.keep()}", f"--reason={reason}", "--yes", "--json"]
        with tempfile.TemporaryFile("w+", errors="replace") as said:  # a pipe would break if the rollout died
            ran = subprocess.run(
                [sys.executable, "-P", "-m", "etcdlift", "upgrade", *flags, "--", planned.named.source],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=said,
                env=self._environment,
                start_new_session=True,  # Ctrl-C is for the rollout
            )
            said.seek(0)
            last_words = " ".join(said.read().splitlines()[-3:])
        entry.state = "failed" if ran.returncode else "upgraded"
        entry.summary = f"Its process ended with status {ran.returncode}. {last_words}"
        with suppress(ValueError):
            told = json.loads(ran.stdout)
            entry.report = told.get("report")
            entry.summary = told.get("summary") or _in_words(told)


def _in_words(error: Mapping[str, str]) -> str:
    whole = LiftError(error["error"], host=error["host"], state=error["state"], advice=error["next"])
    return " ".join(str(whole).replace("\nState:", ". State:").replace("\nNext:", ". Next:").split())


class WorkPool:
    def __init__(self, pool: str, own: RunnerDeployment) -> None:
        """Takes the pool's deployment of the upgrade. If it has none, `own` is applied when it is needed."""
        client = get_client(sync_client=True)
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            advice = "create it and start its workers, and point PREFECT_API_URL at their server"
            raise Refused(f"Prefect has no work pool {pool!r}", advice=advice) from None
        found = client.read_deployments(
            flow_filter=FlowFilter(name=FlowFilterName(any_=[str(own.flow_name)])),
            work_pool_filter=WorkPoolFilter(name=WorkPoolFilterName(any_=[pool])),
        )
        self._deployment: UUID | None = min(found, key=lambda one: one.name != "fleet").id if found else None
        self._own = own
        self._applying = threading.Lock()

    def upgrade(self, planned: Planned, reason: str, entry: RolledOut, stop: threading.Event) -> None:
        planned.keep()
        with self._applying:
            self._deployment = self._deployment or cast(UUID, self._own.apply())
        # A deployment's own defaults for the target must not count.
        parameters = planned.reviewed.target.model_dump() | {"dry_run": False, "approved": True}
        parameters |= {"cluster": planned.named.source, "plan": planned.reviewed.text, "reason": reason}
        run = cast(FlowRun, run_deployment(self._deployment, parameters=parameters, timeout=0))
        entry.flow_run = str(run.id)
        entry.state = "failed"
        state, has_begun = _await_end(run.id, planned, stop)
        entry.summary = state.message or f"Its run is {state.name}."
        if state.is_completed():
            entry.state = "upgraded"
        elif stop.is_set() and state.is_cancelled() and not has_begun:
            entry.state = "not begun"
            entry.summary = ""


def _await_end(run_id: UUID, planned: Planned, stop: threading.Event) -> tuple[State[object], bool]:
    """Returns the last state, and whether a worker had taken the run.

    Prefect does not notice a worker that dies with its run. The cluster's lock shows it.
    """
    client = get_client(sync_client=True)
    alive = answered = time.monotonic()
    while True:
        time.sleep(_POLL)
        try:
            run = client.read_flow_run(run_id)
        except SERVER_FAULTS as error:
            if time.monotonic() - answered > _SERVER_PATIENCE:
                raise LiftError(f"lost the Prefect server, so its run may still go on: {error}") from None
            continue
        answered = time.monotonic()
        assert run.state
        if run.state.is_final():
            return run.state, bool(run.run_count)
        is_waiting = run.state.is_scheduled() or (run.state.is_pending() and not stop.is_set())
        if is_waiting or (answered - alive > _WITHOUT_LOCK / 3 and _may_be_locked(planned)):
            alive = answered
        with suppress(*SERVER_FAULTS):
            if answered - alive > _WITHOUT_LOCK:
                client.set_flow_run_state(run_id, Crashed(message=_DIED), force=True)
            elif stop.is_set() and not run.run_count:
                client.set_flow_run_state(run_id, Cancelling(message="The rollout has stopped."))


def _may_be_locked(planned: Planned) -> bool:
    with planned.named.look_at() as cluster:
        found = attempt_each(lambda member: live_holder(member.host), cluster.members)
    return found.count(None) <= len(found) // 2
