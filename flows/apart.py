"""Runs a deployment's work in a process of its own, which Prefect cannot kill.

Prefect kills a run's process 30 s after a cancel, and then calls the run cancelled successfully. So that
process only waits for this one, to which its end is a request to stop.
"""

import importlib
import inspect
import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from prefect import get_client, get_run_logger
from prefect.client.schemas.objects import State
from prefect.states import Crashed

from etcdlift import prefect_private
from etcdlift.base import LiftError
from etcdlift.flows.conduct import conduct
from etcdlift.tasks.recorder import Recorder
from etcdlift.tasks.run_page import RunPage

_LAST_WORD = 45  # seconds within which Prefect has set a state of its own, if it will


def run_apart(name: str, parameters: dict[str, Any]) -> State[Any]:
    """Returns the final state of the flow `name`."""
    context = prefect_private.run_context()
    reading, writing = os.pipe()
    # It keeps our stdout, so that `serve` or the worker counts the run as going on, and waits for it.
    child = subprocess.Popen(
        [sys.executable, "-m", __name__, str(writing)],
        stdin=subprocess.PIPE,
        pass_fds=[writing],
        start_new_session=True,
        env={"MALLOC_ARENA_MAX": "2", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    os.close(writing)
    assert child.stdin
    with suppress(BrokenPipeError, EOFError), child.stdin, open(reading, "rb") as answer:
        pickle.dump((name, parameters, context), child.stdin)
        child.stdin.flush()
        kind, message = pickle.load(answer)
        state: State[Any] = State(type=kind, message=message)
        state.data = None if state.is_completed() else LiftError(message)
        return state
    died = f"The run's process died with status {child.wait()}."
    return Crashed(message=died, data=LiftError(died))


def _work(answer: int) -> None:
    name, parameters, context = pickle.load(sys.stdin.buffer)
    flow = getattr(importlib.import_module(f"etcdlift.flows.{name}"), name)
    recorders: list[Recorder] = []

    def follow_parent(recorder: Recorder) -> None:
        def wait() -> None:
            os.read(0, 1)
            recorder.cancelled = True

        recorders.append(recorder)
        threading.Thread(target=wait, daemon=True).start()

    with prefect_private.within(context, flow), get_client(sync_client=True) as client:
        try:
            state = conduct(inspect.unwrap(flow.fn), parameters, follow_parent)
        except Exception:
            get_run_logger().exception("The run has met a fault in etcdlift.")
            return
        cancelled = recorders[0].cancelled
        with suppress(BrokenPipeError):
            os.write(answer, pickle.dumps((state.type, state.message)))
        overruled = cancelled and not recorders[0].was_given_up
        _have_the_last_word(RunPage(client, recorders[0].flow_run, print), state, overruled)


def _have_the_last_word(page: RunPage, wanted: State[Any], expected: bool) -> None:
    """Sets the state again if Prefect replaces it, as is `expected` after a cancel that it has not ended."""
    deadline = time.monotonic() + _LAST_WORD
    while (state := page.state()) and not (state.is_scheduled() or state.is_pending()):  # as by Retry
        is_wanted = state.message == wanted.message
        late = time.monotonic() > deadline
        if not is_wanted and (state.is_final() or late):
            page.force(wanted)
            return
        if is_wanted and (late or not expected):
            return
        time.sleep(0.5)


if __name__ == "__main__":
    _work(int(sys.argv[1]))
