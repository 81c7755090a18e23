"""What surrounds every flow: its place in Prefect, the cluster and its lock, and signals."""

import inspect
import itertools
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Flow
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from etcdlift.base import LiftError, Stopped, printable
from etcdlift.blocks.cluster import resolve_cluster
from etcdlift.cluster import Cluster
from etcdlift.cluster.profiles import load_profile
from etcdlift.cluster.state.lock import Locked
from etcdlift.cluster.state.policy import POLICIES
from etcdlift.flows.apart import run_apart
from etcdlift.flows.conduct import conduct
from etcdlift.flows.crash import after_crash
from etcdlift.operations.operation import Operation
from etcdlift.report.operator import Operator, current_operator
from etcdlift.report.result import Result
from etcdlift.run.explain import explain
from etcdlift.run.resume import recover_own_changes
from etcdlift.spec.load import is_block_name, load_cluster
from etcdlift.tasks.closing import close_run
from etcdlift.tasks.job import Job, JobOperator, look
from etcdlift.tasks.opening import open_run
from etcdlift.tasks.recorder import Recorder

P = ParamSpec("P")
R = TypeVar("R", bound=Result)
Op = TypeVar("Op", bound=Operation[Result])
Steps = Callable[[Job[R], Op], None]
_LOCK_WAIT = 1800  # seconds; schedules can fall due together


def cluster_flow(kind: Callable[P, Op], *, takes_lock: bool = True) -> Callable[[Steps[R, Op]], Flow[P, R]]:
    """Makes an operation's flow of its steps. They run under the lock, between the opening and the closing.

    Without `takes_lock`, the steps take the lock themselves if they need it.
    """
    return lambda steps: _make_flow(kind, steps, takes_lock)


def looking_flow(kind: Callable[P, Operation[R]]) -> Flow[P, R]:
    """Makes the flow of an operation that only looks."""
    return cast(Flow[P, R], _make_flow(kind, lambda job, operation: None, takes_lock=False))


def _make_flow(kind: Any, steps: Steps[Any, Any], takes_lock: bool) -> Any:
    name = kind.NAME.replace("-", "_")
    signature = _signature(kind)

    def work(*args: Any, **kwargs: Any) -> Result:
        operation: Operation[Result] = kind(*args, **kwargs)
        return _carry_out(operation, steps, takes_lock)

    def run(*args: Any, **kwargs: Any) -> State[Any]:
        given = signature.bind(*args, **kwargs).arguments
        if _is_deployed() and kind(**given).may_stop_services:
            return run_apart(name, given)
        return conduct(work, given)

    # Prefect makes the flow's form from these, and finds the flow again by them.
    described = "".join(f"\n    {p.name}: {p.option.help}" for p in kind.parameters() if p.option.in_flow)
    run.__doc__ = f"{kind.description()}\n\nArgs:{described}"
    run.__name__ = run.__qualname__ = name
    run.__module__ = f"etcdlift.flows.{name}"
    run.__annotations__ = {p.name: p.annotation for p in signature.parameters.values()}
    vars(run).update(__signature__=signature, __wrapped__=work)
    return _PlainFlow(
        run,
        name=f"etcdlift-{kind.NAME}",  # a server may hold other projects' `backup` and `health`
        description=kind.description(),
        flow_run_name=lambda: _run_name(kind.NAME, flow_run.parameters),
        persist_result=False,
        on_crashed=[after_crash],
    )


class _PlainFlow(Flow[..., Any]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect's own imports FastAPI, which takes as long as a small backup."""
        if all(isinstance(value, str | int | float | None) for value in parameters.values()):
            return dict(parameters)
        return super().serialize_parameters(parameters)


def _signature(kind: type[Operation[Result]]) -> inspect.Signature:
    """Returns the flow's signature: that of the operation's constructor, with the plain types."""
    declared = inspect.signature(kind).parameters
    in_flow = [parameter for parameter in kind.parameters() if parameter.option.in_flow]
    return inspect.Signature([declared[p.name].replace(annotation=p.type) for p in in_flow])


def _carry_out(operation: Operation[R], steps: Steps[R, Any], takes_lock: bool) -> R:
    operation.check()
    with _open_job(operation) as job:
        if operation.only_looks:
            return look(job)
        if not takes_lock:
            steps(job, operation)
            return job.result
        changing = cast(Job, job)
        take_lock(changing, operation.NAME, operation.target)
        open_run(changing)
        steps(job, operation)
        if job.run.recorded:
            close_run(changing)
        return job.result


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
def _open_job(operation: Operation[R]) -> Iterator[Job[R]]:
    """Yields a job without the lock. It can change nothing until `job.run.begin`."""
    operator = current_operator.get() or Operator()
    job = Job(operation, _open(operation.cluster, operator), operator)
    with job.cluster, _stopping_on_signal(job):
        if isinstance(operator, JobOperator):
            operator.job = job
        try:
            yield job
            job.run.finish()
        except LiftError as error:
            if isinstance(error, Stopped) and job.run.changed and job.cluster.safe_points.asked_to_stop:
                _start_what_is_stopped(job, error)
            explain(job.run, error)
            raise


def _start_what_is_stopped(job: Job[Result], stop: Stopped) -> None:
    """A run that is asked to stop leaves nothing stopped, wherever its safe point lay."""
    try:
        recover_own_changes(job.run)
    except LiftError as error:
        stop.state = f"what it had stopped could not be started again: {error.headline}"


def _open(cluster: str, operator: Operator) -> Cluster:
    if isinstance(operator, JobOperator) and (own := operator.own_cluster()):
        return own
    spec, credentials = resolve_cluster(cluster)
    return Cluster(spec, load_profile, credentials, operator)


def take_lock(job: Job, flow: str, target: dict[str, Any]) -> None:
    """Takes the lock. A scheduled run waits for it, apart from a health pass, which soon comes again."""
    scheduled = isinstance(job.operator, Recorder) and job.operator.flow_run.auto_scheduled
    deadline = time.monotonic() + (_LOCK_WAIT if scheduled and not POLICIES[flow].is_frequent else 0)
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
def _stopping_on_signal(job: Job[Result]) -> Iterator[None]:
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
