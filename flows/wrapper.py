"""What surrounds every flow: the cluster and its lock, signals, the report, and a truthful final state."""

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
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed

from etcdlift.backup.age_identity import check_identity
from etcdlift.base import LiftError, Stopped, printable
from etcdlift.blocks.cluster import resolve_cluster
from etcdlift.cluster import Cluster, Findings
from etcdlift.profiles import load_profile
from etcdlift.recovery.explain import explain
from etcdlift.report.html import Attempt, write_report
from etcdlift.report.operator import Operator, current_operator
from etcdlift.report.outcome import Lines, Outcome, Table
from etcdlift.spec.load import is_block_name, load_cluster
from etcdlift.state.lock import Locked
from etcdlift.tasks.checks import require_success
from etcdlift.tasks.job import Job
from etcdlift.tasks.recorder import Recorder, recording
from etcdlift.tasks.rehearsal import CopyOperator

P = ParamSpec("P")
_LOCK_WAIT = 1800  # seconds; schedules can fall due together

# A parameter means the same in every flow. The UI shows these beside its form's fields.
PARAMETERS = {
    "cluster": "The name of a saved cluster block, or the path of a cluster file on the worker.",
    "approved": "Carry out the plan without pausing for approval.",
    "to": "The etcd to end on, as a minor such as 3.4 or an exact release. Empty keeps the present one.",
    "strategy": "How v2 data moves to v3. Empty means online.",
    "purge_v2": "Also delete the migrated data from v2, as etcd 3.6 demands. No rollback undoes that.",
    "not_after": "The end of the maintenance window. No downtime and no restart begins after it.",
    "watch": "How long to watch for v2 clients, such as 10m. Empty watches only while v2 is read.",
    "fence": "Leave keys in v2 that make a client with an old config fail loudly.",
    "users": "Also remove v2's users and roles, which etcd 3.6 refuses.",
    "wave": "Take only the wave with this number. Empty purges all waves, or rolls back the last run.",
    "compact": "First discard the history of v3, and keep only the present revision.",
    "quota": "A size such as 4GiB, to which the backend quota is raised. Empty leaves it.",
    "above": "Take only members of whose database this percentage is free. Empty takes all.",
    "apply": "Remove the drift, and not only show it.",
    "remediate": "Restart or replace what has been unhealthy for too long.",
    "policy": "The path of a MachineHealthCheck manifest on the worker. Empty takes the cluster's policy.",
    "output": "The path of a .prom file on the worker, for node_exporter's textfile collector.",
    "host": "The etcd host, as the cluster names it.",
    "days": "How long the new certificates last. Empty means five years.",
    "if_due": "Renew only certificates that expire within 30 days, or that a newer etcd would reject.",
    "folder": "A folder on the worker with certificates made elsewhere, as HOST/peer.crt and so on.",
    "backup": "The id of a backup, `latest`, or a backup's folder or URL.",
    "discard_writes": "Go on although the writes that clients have made since will be lost.",
    "keep_writes": "Carry the writes that clients have made since back, to v2 or to the older etcd.",
}


def cluster_flow(work: Callable[P, Outcome]) -> Flow[P, Outcome]:
    """A flow's run fails when its outcome is not ok, so that automations can alert on it."""
    command = work.__name__.replace("_", "-")
    signature = inspect.signature(work)

    @functools.wraps(work)
    def run(*args: P.args, **kwargs: P.kwargs) -> State[Any]:
        cluster, began = signature.bind(*args, **kwargs).arguments["cluster"], time.time()
        with recording() as recorder:
            result: Outcome | LiftError
            try:
                result = work(*args, **kwargs)
            except LiftError as error:
                result = error
            except BaseException as error:
                crash = LiftError(f"ended by {type(error).__name__}", advice="run it again to resume")
                crash.changed = True
                _report(recorder, cluster, crash, began)
                raise
            _report(recorder, cluster, result, began)
            recorder.conclude(result)
            _publish(recorder, result)
        return _final_state(recorder, result)

    described = "".join(f"\n    {n}: {PARAMETERS[n]}" for n in signature.parameters if n in PARAMETERS)
    run.__doc__ = f"{inspect.getdoc(work)}\n\nArgs:{described}"
    decorate = flow(
        name=f"etcdlift-{command}",  # a server may hold other projects' `backup` and `health`
        description=inspect.getdoc(work),
        flow_run_name=lambda: _run_name(command, flow_run.parameters),
        persist_result=False,
    )
    return cast(Flow[P, Outcome], decorate(run))


def _run_name(command: str, parameters: dict[str, Any]) -> str:
    name = str(parameters.get("cluster"))
    if not is_block_name(name):
        with suppress(LiftError):
            name = load_cluster(Path(name)).name
    return printable(" ".join(filter(None, (name, command, parameters.get("host")))))[:200]


def _is_routine(recorder: Recorder) -> bool:
    """Returns whether this is a scheduled run that did nothing. Those are many, so they leave little."""
    return recorder.flow_run.auto_scheduled and not (recorder.job and recorder.job.run.recorded)


def _report(recorder: Recorder, cluster: str, result: Outcome | LiftError, began: float) -> None:
    job = recorder.job
    if not (job and job.run.record.flow) or (job.run.record.flow == "health" and _is_routine(recorder)):
        return
    try:
        path = write_report(
            Attempt(job.cluster.spec, job.run.record, job.outcome, job.steps), cluster, result, began
        )
    except OSError as error:
        recorder.say(f"Could not write the report: {error}")
    else:
        (result.data if isinstance(result, Outcome) else result.details)["report"] = str(path)
        recorder.say(f"Report: {path}")


def _publish(recorder: Recorder, result: Outcome | LiftError) -> None:
    if isinstance(result, LiftError):
        parts = recorder.job.outcome.parts if recorder.job else []
        recorder.publish(Outcome(parts=[*parts, Lines("Error", str(result).split("\n"))]))
    elif not (result.ok and _is_routine(recorder)):
        steps = recorder.job.steps if recorder.job and recorder.job.run.recorded else []
        rows = [(step.title, step.note or "passed") for step in steps if step.ok and "Verify" in step.title]
        checks = [Table("Verification", ("Check", "Result"), rows)] if rows else []
        recorder.publish(Outcome(parts=[*result.parts, *checks]))


def _final_state(recorder: Recorder, result: Outcome | LiftError) -> State[Any]:
    text = result.summary if isinstance(result, Outcome) else str(result)
    message = "\n".join(map(printable, text.split("\n")))
    error = result if isinstance(result, LiftError) else LiftError(text)
    asked = isinstance(result, Stopped) and recorder.job and recorder.job.cluster.safe_points.stop_requested
    if recorder.cancelled or asked:  # a run that is being cancelled may take no other state
        return Cancelled(message=message, data=error)
    if isinstance(result, Outcome) and result.ok:
        return Completed(message=message, data=result)
    return Failed(message=message, data=error)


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
            explain(job.run, error)
            raise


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
        if flow != "backup":  # which is meant to run with public keys alone
            for finding in check_identity(job.cluster, Findings()).all:
                job.operator.say(f"Warning: {finding}")
        yield job
        if job.run.recorded:
            require_success(job)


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
