"""What a watchdog does once its run's process has died: it ends the outage, and tells Prefect the truth."""

import importlib
import time
from collections.abc import Callable
from typing import Any

from prefect.client.schemas.objects import State
from prefect.states import Crashed

from etcdlift import prefect_private
from etcdlift.base import LiftError, Stopped, Transient
from etcdlift.cluster import Cluster
from etcdlift.cluster.profiles import load_profile
from etcdlift.cluster.state.starts import Start
from etcdlift.errors import Locked
from etcdlift.flows.conduct import as_cancelled, final_state, sum_up
from etcdlift.flows.frame import STEPS, open_and_close
from etcdlift.operations.operation import Operation
from etcdlift.report.console import TerminalOperator
from etcdlift.report.outcome import Outcome
from etcdlift.report.result import Result
from etcdlift.run.explain import explain
from etcdlift.run.hooks_due import require_hooks_done
from etcdlift.run.resume import can_only_be_finished, recover_own_changes
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.credentials import Credentials
from etcdlift.tasks.flow_runs import FlowRuns
from etcdlift.tasks.job import Job
from etcdlift.tasks.recorder import Recorder
from etcdlift.tasks.run_page import RunPage

_DIED = "the run's process has died"
_PAUSES = (1, 2, 4, 8, 15)  # seconds between the attempts
_LAST_WORD = 45  # seconds within which Prefect has set a state of its own after a cancel


class _Unattended(Recorder):
    way_of_asking = "by that attempt's approval"
    outlives_the_run = True
    were_clients_down = False  # as the run died

    def are_clients_down(self) -> bool:
        return super().are_clients_down() if self.job and self.job.run.recorded else self.were_clients_down

    def approve(self, plan: Outcome, in_advance: bool) -> None:
        """Goes on with what was approved before the process died."""

    def wants_stop(self) -> bool:
        return False


def rescue(
    operation: Operation[Result],
    spec: ClusterSpec,
    credentials: Credentials,
    runs: FlowRuns | None,
    flow: str = "",
    target: dict[str, Any] | None = None,
    is_approved: bool = False,
    has_changed: bool = False,
    are_clients_down: bool = False,
    last_word: State[Any] | None = None,
) -> None:
    """Takes what the run has told its watchdog. `flow` and `target` come once it has the lock.

    With `last_word` the run has ended in order, after a cancel.
    """
    runs = runs or FlowRuns()
    runs.point_prefect_at_them()
    prefect_private.keep_logs_off_the_terminal()
    terminal = TerminalOperator()
    recorder = _Unattended(runs, terminal)
    if last_word:
        _have_the_last_word(recorder.pages[-1], last_word)
        return

    def open_job() -> Job[Result]:
        recorder.job = Job(operation, Cluster(spec, load_profile, credentials, recorder), recorder)
        recorder.job.run.is_watchdog = True
        recorder.job.run.start = Start(way="as the watchdog of the attempt before")
        recorder.job.run.changed = has_changed
        return recorder.job

    began = time.time()
    recorder.is_at_work = is_approved
    recorder.were_clients_down = are_clients_down
    recorder.say(f"The watchdog takes over, since {_DIED}.")
    with recorder.watching():
        result = _end_outage(open_job, flow, target or {}, is_approved)
    terminal.say(f"Error: {result}" if isinstance(result, LiftError) else result.summary)
    summary = sum_up(recorder, operation.cluster, result, began)
    _set_states(recorder, final_state(recorder, result, summary, is_stop=True))


def _end_outage(
    open_job: Callable[[], Job[Result]], flow: str, target: dict[str, Any], is_approved: bool
) -> Result | LiftError:
    pauses = list(_PAUSES)
    while True:
        job = open_job()
        died = Stopped(_DIED)
        with job.cluster:
            try:
                if flow:
                    with job.step("Take over the lock"):
                        job.run.begin(flow, **target)
                if is_approved and can_only_be_finished(job.run.record):
                    return _finish(job)
                if is_approved:
                    with job.step("Start what the run had stopped"):
                        if recover_own_changes(job.run):
                            died.state = "what it had stopped has been started again"
            except Exception as error:
                if isinstance(error, Transient | Locked) and pauses:
                    time.sleep(pauses.pop(0))
                    continue
                cause = error.headline if isinstance(error, LiftError) else type(error).__name__
                died.state = f"WHAT IT HAD STOPPED MAY STILL BE DOWN: {cause}"
                died.advice = error.advice if isinstance(error, LiftError) else ""
                explain(job.run, died)
                died.outage |= job.run.changed and not job.cluster.safe_points.lock
            else:
                explain(job.run, died)
        return died


def _finish(job: Job[Result]) -> Result:
    """Runs the flow's steps again, which resumes them."""
    name = job.operation.NAME
    importlib.import_module(f"etcdlift.flows.{name.replace('-', '_')}")
    open_and_close(job, STEPS[name])
    require_hooks_done(job.run)
    job.run.close()
    job.result.summary += " Its process died on the way, and its watchdog has finished it."
    return job.result


def _set_states(recorder: Recorder, state: State[Any]) -> None:
    """Every flow in the process has died with it. Only ours can have been completed since."""
    for page in recorder.pages:
        if state.is_completed() and recorder.runs.is_own(page.run):
            true = state
        elif recorder.cancelled:
            true = as_cancelled(state)
        else:
            true = Crashed(message=state.message)
        page.force(true)
    if recorder.pages:
        prefect_private.flush()
    if recorder.runs.deployed and (page := recorder.pages[-1]) in recorder.cancelled - recorder.given_up:
        _have_the_last_word(page, true)


def _have_the_last_word(page: RunPage, true: State[Any]) -> None:
    """Sets the state again once Prefect has called the run cancelled successfully."""
    deadline = time.monotonic() + _LAST_WORD
    while (state := page.state()) and not (state.is_scheduled() or state.is_pending()):  # as by Retry
        is_late = time.monotonic() > deadline
        is_replaced = state.message != true.message
        if is_replaced and (state.is_final() or is_late):
            page.force(true)
        if is_late or (is_replaced and state.is_cancelled()):
            return
        time.sleep(0.5)
