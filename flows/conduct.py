"""Conducts a flow's work, and ends it with a report, a summary and a state that says what has happened."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from prefect import get_client, get_run_logger
from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Completed, Failed

from etcdlift.base import LiftError, Stopped
from etcdlift.report.outcome import Lines, Outcome, with_note
from etcdlift.report.result import Result
from etcdlift.tasks.html import Attempt, write_report
from etcdlift.tasks.recorder import Recorder, recording
from etcdlift.tasks.summary import downtime, summed_up, verdict


def conduct(
    work: Callable[..., Result],
    parameters: dict[str, Any],
    begun: Callable[[Recorder], None] = lambda _: None,
) -> State[Any]:
    """Returns the final state. A run fails when its outcome is not ok, so that automations can alert."""
    cluster = parameters["cluster"]
    began = time.time()
    with get_client(sync_client=True) as client:
        with recording(client) as recorder:
            begun(recorder)
            result: Result | LiftError
            try:
                result = work(**parameters)
            except LiftError as error:
                result = error
            except BaseException as error:
                crash = LiftError(f"ended by {type(error).__name__}", advice="run it again to resume")
                crash.changed = True
                _report(recorder, cluster, crash, began)
                raise
            report = _report(recorder, cluster, result, began)
            recorder.conclude(result)
        summary = _summary(recorder, result)
        if not (
            summary.ok and _is_routine(recorder) and recorder.page.says(verdict(_words(result)), summary)
        ):
            recorder.page.show(verdict(_words(result)), summary, report=report, plan=recorder.plan)
        state = _final_state(recorder, result, recorder.page.message(summary))
        get_run_logger().info("%s: %s", verdict(_words(result)), state.message)  # the page opens on its logs
        now = recorder.page.state()
        if now and (recorder.cancelled or now.is_cancelling()):
            recorder.was_given_up |= now.is_final()
            recorder.page.force(state)
        return state


def _words(result: Result | LiftError) -> Outcome | LiftError:
    return result.words if isinstance(result, Result) else result


def _is_routine(recorder: Recorder) -> bool:
    """Returns whether this is a scheduled run that did nothing. Those are many, so they leave little."""
    return recorder.flow_run.auto_scheduled and not (recorder.job and recorder.job.run.recorded)


def _report(recorder: Recorder, cluster: str, result: Result | LiftError, began: float) -> str:
    job = recorder.job
    if not (job and job.run.record.flow) or (job.run.record.policy.is_frequent and _is_routine(recorder)):
        return ""
    attempt = Attempt(job.cluster.spec, job.run.record, job.result, job.steps)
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
    if job.run.recorded:
        steps = [
            with_note(step.title if step.ok else f"FAILED: {step.title}", step.note) for step in job.steps
        ]
        summary.parts.append(Lines("The steps that ran", steps, "detail"))
    return summary


def _final_state(recorder: Recorder, result: Result | LiftError, message: str) -> State[Any]:
    if isinstance(result, Result):
        if result.ok:
            return Completed(message=message, data=result)
        return Failed(message=message, data=LiftError(result.summary))
    asked = recorder.job and recorder.job.cluster.safe_points.asked_to_stop
    if asked and isinstance(result, Stopped) and not result.outage:
        return Cancelled(message=message, data=result)
    return Failed(message=message, data=result)
