"""Conducts a job, and ends it with a report, a summary and a state that says what has happened."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from prefect.client.schemas.objects import State
from prefect.results import ResultStore
from prefect.states import Cancelled, Completed, Failed

from etcdlift.base import LiftError, Stopped
from etcdlift.errors import NotOk
from etcdlift.operations.result import heading_of
from etcdlift.report import layout
from etcdlift.report.outcome import Lines, Outcome, with_note
from etcdlift.report.result import Result
from etcdlift.run.resume import leaves_something_stopped
from etcdlift.tasks.html import Attempt, write_report
from etcdlift.tasks.recorder import Recorder
from etcdlift.tasks.summary import downtime, message, summed_up, verdict


@contextmanager
def conducted(recorder: Recorder, cluster: str) -> Iterator[None]:
    """Goes round the job that is opened for `recorder`, and sets that one's `final_state`."""
    began = time.time()
    try:
        with recorder.watching():
            yield
    except LiftError as error:
        _end(recorder, cluster, error, began)
        raise
    except BaseException as error:
        _break_off(recorder, cluster, error, began)
        raise
    assert recorder.job
    _end(recorder, cluster, recorder.job.result, began)


def _end(recorder: Recorder, cluster: str, result: Result | LiftError, began: float) -> None:
    watchdog = recorder.job.run.watchdog if recorder.job else None
    recorder.conclude(result)
    try:
        summary = sum_up(recorder, cluster, result, began)
        asked = bool(recorder.job and recorder.job.cluster.safe_points.asked_to_stop)
        state = recorder.final_state = final_state(recorder, result, summary, is_stop=asked)
        for page in recorder.cancelled:
            true = state if recorder.runs.is_own(page.run) else as_cancelled(state)
            is_deployed = page.run is recorder.runs.deployed
            # A deployed flow of the user's stays in Cancelling, or Prefect might not end its process.
            if recorder.runs.is_own(page.run) or not is_deployed:
                page.force(true)
            if is_deployed and watchdog:
                watchdog.tell(last_word=State(type=true.type, message=true.message))
                watchdog.hand_over(wait=False)
                watchdog = None
    finally:
        if watchdog:
            watchdog.dismiss()


def _break_off(recorder: Recorder, cluster: str, error: BaseException, began: float) -> None:
    """Ends a job that an exception of another kind has cut short, such as a timeout or a second Ctrl-C."""
    if not (job := recorder.job):
        return
    if watchdog := job.run.watchdog:
        if leaves_something_stopped(job.run.record):
            watchdog.tell(runs=None)  # this process lives, so Prefect sets their states
            watchdog.hand_over(wait=not isinstance(error, KeyboardInterrupt))
        else:
            watchdog.dismiss()
    crash = LiftError(f"ended by {type(error).__name__}", advice="run it again to resume")
    crash.changed = True
    sum_up(recorder, cluster, crash, began)


def sum_up(recorder: Recorder, cluster: str, result: Result | LiftError, began: float) -> Outcome:
    """Writes the report, shows the summary and returns it."""
    if recorder.job:
        recorder.job.result.heading = heading_of(recorder.job.cluster.spec)
    report = _report(recorder, cluster, result, began)
    recorder.look_for_cancel()
    summary = _summary(recorder, result)
    has_died = recorder.job and recorder.job.run.is_watchdog and isinstance(result, LiftError)
    heading = "Crashed" if has_died and not recorder.cancelled else verdict(_words(result))
    if not (summary.ok and _is_routine(recorder) and recorder.pages[0].says(heading, summary)):
        recorder.show(heading, summary, report)
    said = _message(recorder, summary).removeprefix(f"{heading}: ")
    recorder.log.info("%s: %s", heading, said)  # the page opens on its logs
    return summary


def final_state(
    recorder: Recorder, result: Result | LiftError, summary: Outcome, is_stop: bool
) -> State[Any]:
    """A run fails when its result is not ok, so that automations can alert."""
    words = _message(recorder, summary)
    if isinstance(result, Result):
        return (
            Completed(message=words, data=result) if result.ok else Failed(message=words, data=NotOk(result))
        )
    if is_stop and isinstance(result, Stopped) and not result.outage:
        return Cancelled(message=words, data=result)
    return Failed(message=words, data=result)


def persist(recorder: Recorder, state: State[Any]) -> None:
    """Keeps the result or the error in Prefect's result storage, for a caller of `run_deployment`.

    Prefect's own switch for that would also keep one for each terminal command and each scheduled pass.
    """
    runs = recorder.runs
    if runs.deployed is not runs.chain[0] or runs.is_scheduled:
        return
    try:
        store = ResultStore()  # the run's own stores nothing
        record = store.create_result_record(state.data)
        store.persist_result_record(record)
    except Exception as error:  # whatever the storage raises, the work is done
        recorder.say(f"Prefect did not store the result: {error}")
    else:
        state.data = record


def as_cancelled(state: State[Any]) -> State[Any]:
    """Returns the state for a cancelled flow that has called ours. It has not completed, even if ours has."""
    return Cancelled(message=state.message) if state.is_completed() else state


def _message(recorder: Recorder, summary: Outcome) -> str:
    summary = replace(summary, parts=layout.by_weight(summary.parts))
    words = recorder.runs.words
    return message(words.outcome(summary) if words else summary)


def _words(result: Result | LiftError) -> Outcome | LiftError:
    return result.words if isinstance(result, Result) else result


def _is_routine(recorder: Recorder) -> bool:
    """Returns whether this is a scheduled run that did nothing. Those are many, so they leave little."""
    return recorder.runs.is_scheduled and not (recorder.job and recorder.job.run.recorded)


def _report(recorder: Recorder, cluster: str, result: Result | LiftError, began: float) -> str:
    job = recorder.job
    if not job and isinstance(result, Result):  # of many clusters, whose flow has written its own
        return result.report or ""
    if not (job and job.run.record.flow) or job.cluster.is_read_only:
        return ""
    if (job.run.record.policy.is_frequent or job.operation.takes_only_changes) and _is_routine(recorder):
        return ""
    attempt = Attempt(job.cluster.spec, job.run.record, job.result, job.steps, job.run.start)
    try:
        path = str(write_report(attempt, cluster, _words(result), began))
    except OSError as error:
        recorder.say(f"Could not write the report: {error}")
        return ""
    if isinstance(result, Result):
        result.report = path
    else:
        result.details["report"] = path
    recorder.say(f"Report: {path}")
    return path


def _summary(recorder: Recorder, result: Result | LiftError) -> Outcome:
    if not (job := recorder.job):
        return summed_up(_words(result), Outcome(), None)
    summary = summed_up(_words(result), job.result.words, downtime(job.result, job.run.record, time.time()))
    if recorder.cancelled and isinstance(result, Result) and job.run.changed:
        summary = replace(summary, summary=f"The cancel came too late to stop it. {summary.summary}")
    if isinstance(result, Result) and result.stdout:
        summary.parts.append(Lines("Output", result.stdout.splitlines(), verbatim=True))
    if job.run.recorded:
        steps = [
            with_note(step.title if step.ok else f"FAILED: {step.title}", step.note) for step in job.steps
        ]
        summary.parts.append(Lines("The steps that ran", steps, "detail"))
    return summary
