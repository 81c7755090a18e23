"""What surrounds every flow: its place in Prefect, the cluster and its lock, and signals."""

import functools
import inspect
import itertools
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ParamSpec, cast

from prefect import Flow, flow
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from etcdlift.base import LiftError, Stopped, printable
from etcdlift.blocks.cluster import resolve_cluster
from etcdlift.cluster import Cluster
from etcdlift.cluster.profiles import load_profile
from etcdlift.cluster.state.lock import Locked
from etcdlift.flows.apart import run_apart
from etcdlift.flows.conduct import conduct
from etcdlift.flows.crash import after_crash, may_stop_services
from etcdlift.operations.kinds import wind_down
from etcdlift.report.operator import Operator, current_operator
from etcdlift.report.outcome import Outcome
from etcdlift.report.parameters import PARAMETERS
from etcdlift.run.explain import explain
from etcdlift.spec.load import is_block_name, load_cluster
from etcdlift.tasks.closing import close_run
from etcdlift.tasks.job import Job
from etcdlift.tasks.opening import open_run
from etcdlift.tasks.recorder import Recorder
from etcdlift.tasks.rehearsal import CopyOperator

P = ParamSpec("P")
_LOCK_WAIT = 1800  # seconds; schedules can fall due together


def cluster_flow(work: Callable[P, Outcome]) -> Flow[P, Outcome]:
    command = work.__name__.replace("_", "-")
    signature = inspect.signature(work)

    @functools.wraps(work)
    def run(*args: P.args, **kwargs: P.kwargs) -> State[Any]:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        if _is_deployed() and may_stop_services(given.arguments):
            return run_apart(work.__name__, given.arguments)
        return conduct(work, given.arguments)

    described = "".join(f"\n    {n}: {PARAMETERS[n]}" for n in signature.parameters if n in PARAMETERS)
    run.__doc__ = f"{inspect.getdoc(work)}\n\nArgs:{described}"
    decorate = flow(
        name=f"etcdlift-{command}",  # a server may hold other projects' `backup` and `health`
        description=inspect.getdoc(work),
        flow_run_name=lambda: _run_name(command, flow_run.parameters),
        persist_result=False,
        on_crashed=[after_crash],
    )
    return cast(Flow[P, Outcome], decorate(run))


def _is_deployed() -> bool:
    context = FlowRunContext.get()
    return bool(context and context.flow_run and context.flow_run.deployment_id)


def _run_name(command: str, parameters: dict[str, Any]) -> str:
    name = str(parameters.get("cluster"))
    if not is_block_name(name):
        with suppress(LiftError):
            name = load_cluster(Path(name)).name
    return printable(" ".join(filter(None, (name, command, parameters.get("host")))))[:200]


@contextmanager
def looking_at(cluster: str) -> Iterator[Job]:
    """Yields a job without the lock. It can change nothing until `job.run.begin`."""
    operator = current_operator.get() or Operator()
    job = Job(_open(cluster, operator), operator)
    with job.cluster, _stopping_on_signal(job):
        if isinstance(job.operator, Recorder):
            job.operator.job = job
        try:
            yield job
            job.run.finish()
        except LiftError as error:
            if isinstance(error, Stopped) and job.run.changed and job.cluster.safe_points.asked_to_stop:
                _wind_down(job, error)
            explain(job.run, error)
            raise


def _wind_down(job: Job, stop: Stopped) -> None:
    """A run that is asked to stop leaves nothing stopped, wherever its safe point lay."""
    try:
        wind_down(job.run)
    except LiftError as error:
        stop.state = f"what it had stopped could not be started again: {error.headline}"


def _open(cluster: str, operator: Operator) -> Cluster:
    if isinstance(operator, CopyOperator):  # a rehearsal runs the flows on its copy, and on nothing else
        return operator.copy.open(operator)
    spec, credentials = resolve_cluster(cluster)
    return Cluster(spec, load_profile, credentials, operator)


@contextmanager
def changing(cluster: str, flow: str, **target: Any) -> Iterator[Job]:
    """Yields a job that holds the lock. `flow` is the command's name, and `target` is kept for a resume."""
    with looking_at(cluster) as job:
        take_lock(job, flow, target)
        open_run(job)
        yield job
        if job.run.recorded:
            close_run(job)


def take_lock(job: Job, flow: str, target: dict[str, Any]) -> None:
    """Takes the lock. A scheduled run waits for it, apart from a health pass, which soon comes again."""
    scheduled = isinstance(job.operator, Recorder) and job.operator.flow_run.auto_scheduled
    deadline = time.monotonic() + (_LOCK_WAIT if scheduled and flow != "health" else 0)
    for attempt in itertools.count():
        try:
            job.run.begin(flow, **target)
            return
        except Locked as refusal:
            if time.monotonic() >= deadline:
                raise
            if not attempt:
                job.operator.say(f"Waiting, since {refusal.what}")
        time.sleep(2)
        job.run.checkpoint()


@contextmanager
def _stopping_on_signal(job: Job) -> Iterator[None]:
    def request_stop(number: int, frame: object) -> None:
        if job.cluster.safe_points.stop_requested and number == signal.SIGINT:
            raise KeyboardInterrupt
        job.cluster.safe_points.stop_requested = True
        notice = "Stopping at the next safe point. Ctrl-C now stops at once."
        threading.Thread(target=job.operator.say, args=[notice]).start()  # it may need a lock that we hold

    main = threading.current_thread() is threading.main_thread()
    before = {
        n: signal.signal(n, request_stop) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if main
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
