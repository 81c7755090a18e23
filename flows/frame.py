"""What every job runs in: the cluster and its lock, the watchdog, and the signals that ask it to stop."""

import itertools
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from etcdlift.base import LiftError, Stopped
from etcdlift.cluster import Cluster
from etcdlift.cluster.safe_points import SafePoints
from etcdlift.cluster.state.policy import POLICIES
from etcdlift.errors import Locked
from etcdlift.operations.operation import Operation
from etcdlift.report.operator import Operator
from etcdlift.report.result import Result
from etcdlift.run.explain import explain
from etcdlift.run.hooks_due import hooks_on_failure
from etcdlift.run.resume import recover_own_changes
from etcdlift.run.watchdog import Watchdog
from etcdlift.tasks.closing import close_run
from etcdlift.tasks.job import Job, JobOperator
from etcdlift.tasks.opening import open_run
from etcdlift.tasks.recorder import Recorder

R = TypeVar("R", bound=Result)
Op = TypeVar("Op", bound=Operation[Result])
Steps = Callable[[Job[R], Op], None]
STEPS: dict[str, Steps[Any, Any]] = {}  # by the operation's name; each flow adds its own as it is imported
_LOCK_WAIT = 1800  # seconds; schedules can fall due together
_SHORT_LOCK_WAIT = 120  # for a run that comes every few minutes, so that such runs do not pile up


@contextmanager
def open_job(operation: Operation[R], cluster: Cluster, operator: Operator) -> Iterator[Job[R]]:
    """Yields a job without the lock. It can change nothing until `take_lock`."""
    job = Job(operation, cluster, operator)
    with cluster, stopping_on_signal(cluster.safe_points, operator):
        if isinstance(operator, JobOperator):
            operator.job = job
        if operation.may_stop_services and isinstance(operator, Recorder):
            job.run.watchdog = Watchdog("etcdlift.flows.rescue:rescue")
            job.run.watchdog.tell(
                operation=operation, spec=cluster.spec, credentials=cluster.credentials, runs=operator.runs
            )
        try:
            with hooks_on_failure(job.run):
                yield job
        except LiftError as error:
            if isinstance(error, Stopped) and job.run.changed and cluster.safe_points.asked_to_stop:
                _start_what_is_stopped(job, error)
            if not error.facts:  # else it comes from a job within this one, on another cluster
                explain(job.run, error)
            raise


def _start_what_is_stopped(job: Job[Result], stop: Stopped) -> None:
    """A run that is asked to stop leaves nothing stopped, wherever its safe point lay."""
    try:
        recover_own_changes(job.run)
    except LiftError as error:
        stop.state = f"what it had stopped could not be started again: {error.headline}"


def take_lock(job: Job[Result], flow: str, target: dict[str, Any]) -> None:
    """Takes the lock. Any run waits for a watchdog that holds it, and a scheduled run for any holder.

    A scheduled health pass does not, since it soon comes again.
    """
    scheduled = job.operator.is_scheduled
    is_patient = scheduled and not POLICIES[flow].is_frequent
    comes_soon = scheduled and job.operation.takes_only_changes
    deadline = time.monotonic() + (_SHORT_LOCK_WAIT if comes_soon else _LOCK_WAIT)
    for attempt in itertools.count():
        try:
            job.run.begin(flow, **target)
            return
        except Locked as refusal:
            if not (is_patient or refusal.by_watchdog) or time.monotonic() >= deadline:
                raise
            if not attempt:
                job.operator.say(f"Waiting, since {refusal.what}")
        time.sleep(2)
        job.run.checkpoint()


def open_and_close(job: Job[R], steps: Steps[R, Any]) -> None:
    """Runs a flow's steps between the opening and the closing. The job has the lock."""
    changing = cast(Job, job)
    open_run(changing)
    steps(job, job.operation)
    if not job.run.recorded:
        return
    policy = job.run.record.policy
    if policy.is_repair or policy.needs_no_majority:
        job.run.record.is_closing = True
        job.run.save()
    close_run(changing)


@contextmanager
def stopping_on_signal(safe_points: SafePoints, operator: Operator) -> Iterator[None]:
    def request_stop(number: int, frame: object) -> None:
        if safe_points.stop_requested and number == signal.SIGINT:
            raise KeyboardInterrupt
        safe_points.stop_requested = True
        notice = "Stopping at the next safe point. Ctrl-C now stops at once."
        threading.Thread(target=operator.say, args=[notice]).start()  # it may need a lock that we hold

    main = threading.current_thread() is threading.main_thread()
    before = {
        n: signal.signal(n, request_stop) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if main
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
