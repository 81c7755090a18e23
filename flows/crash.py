"""What `serve` or a worker does once a deployment's run has been killed."""

import time
from contextlib import suppress
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Crashed

from etcdlift.base import LiftError
from etcdlift.blocks.cluster import resolve_cluster
from etcdlift.cluster import Cluster
from etcdlift.cluster.profiles import load_profile
from etcdlift.cluster.state.lock import Locked
from etcdlift.operations.catalog import OPERATIONS
from etcdlift.report.operator import Operator
from etcdlift.report.outcome import Outcome
from etcdlift.report.result import Result
from etcdlift.run.explain import explain
from etcdlift.run.resume import recover_own_changes
from etcdlift.run.run import Run
from etcdlift.tasks.run_page import RunPage
from etcdlift.tasks.summary import downtime, summed_up


def after_crash(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """Starts what the run has left stopped, if that is safe, and says on its page how the cluster stands."""
    operation = OPERATIONS[flow.name.removeprefix("etcdlift-")](**flow_run.parameters)
    if not (flow_run.deployment_id and operation.may_stop_services):
        return
    with suppress(Locked), get_client(sync_client=True) as client:  # the work goes on, or has been retried
        flow_run = client.read_flow_run(flow_run.id)
        summary = _look(operation.NAME, flow_run)
        page = RunPage(client, flow_run, print)
        page.show("Crashed", summary)
        page.force(Crashed(message=page.message(summary)))


def _look(command: str, flow_run: FlowRun) -> Outcome:
    error = LiftError("the run's process has died")
    spec, credentials = resolve_cluster(flow_run.parameters["cluster"])
    with Cluster(spec, load_profile, credentials, Operator()) as cluster:
        run = Run(cluster)
        try:
            run.begin(command)
            if flow_run.start_time and recover_own_changes(run, since=flow_run.start_time.timestamp()):
                error.state = "what it had stopped has been started again"
        except Locked:
            raise
        except LiftError as second:
            error.state = f"WHAT IT HAD STOPPED MAY STILL BE DOWN: {second.headline}"
        explain(run, error)
        return summed_up(error, Outcome(), downtime(Result(), run.record, time.time()))
