"""What the flows over many clusters share: a page in Prefect, and a final state that says what happened."""

import time
from collections.abc import Callable
from typing import TypeVar, cast

from etcdlift.base import LiftError, Stopped
from etcdlift.flows.conduct import final_state, persist, sum_up
from etcdlift.report.operator import current_operator
from etcdlift.report.result import Result
from etcdlift.tasks.flow_runs import FlowRuns
from etcdlift.tasks.recorder import Recorder

R = TypeVar("R", bound=Result)


def conduct_fleet(name: str, work: Callable[[Recorder], R]) -> R:
    """Returns the flow's final state, of which Prefect gives its caller the result."""
    recorder = Recorder(FlowRuns.of_this_call(name, is_ours=True), current_operator.get())
    began = time.time()
    result: Result | LiftError
    try:
        with recorder.watching():
            result = work(recorder)
    except LiftError as error:
        result = error
    recorder.conclude(result)
    summary = sum_up(recorder, name, result, began)
    state = final_state(recorder, result, summary, is_stop=isinstance(result, Stopped))
    if recorder.pages[0] in recorder.cancelled:
        recorder.pages[0].force(state)
    persist(recorder, state)
    return cast(R, state)
