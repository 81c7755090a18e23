"""Asks for approval by pausing Prefect's runs."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID, uuid4

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import State
from prefect.states import Paused, Running

from etcdlift.base import Refused, Stopped, printable
from etcdlift.tasks.run_page import SERVER_FAULTS, is_cancel, is_pause

_TIMEOUT = 3600


def await_resume(
    client: SyncPrefectClient, runs: Sequence[UUID], asked: str, tick: Callable[[], None]
) -> None:
    """Pauses the runs, and returns once one of them is resumed. `tick` is called meanwhile, and may raise.

    Prefect's own pause_flow_run sleeps through a cancel, and the lock would be held all that time.
    """
    key = uuid4().hex
    pause: State[None] = Paused(timeout_seconds=_TIMEOUT, reschedule=False, pause_key=key)
    pause.message = printable(asked)
    deadline = time.monotonic() + _TIMEOUT
    paused: list[UUID] = []
    try:
        # A run that waits for another plan's answer is not paused again, so one Resume approves one plan.
        while not paused and time.monotonic() < deadline:
            for run in runs:
                if _is_paused_by(client.set_flow_run_state(run, pause).state, key):
                    paused.append(run)
            if not paused:
                _states_after_a_while(client, runs, tick)
        while time.monotonic() < deadline:
            states = _states_after_a_while(client, paused, tick)
            if any(state.is_final() for state in states):
                break
            if not all(_is_paused_by(state, key) for state in states):
                return
    except SERVER_FAULTS as error:
        raise Refused(
            f"lost the Prefect server while waiting for approval: {error}",
            advice="bring the server back and retry the run, or run the command from a terminal",
        ) from None
    finally:
        with suppress(*SERVER_FAULTS):
            for run in paused:
                if _is_paused_by(client.read_flow_run(run).state, key):
                    client.set_flow_run_state(run, Running(), force=True)
    advice = f"retry the run, and resume it within {_TIMEOUT // 60} minutes"
    raise Refused("the plan was not approved", advice=advice)


def _is_paused_by(state: State[Any] | None, key: str) -> bool:
    return bool(state and state.is_paused() and state.state_details.pause_key == key)


def _states_after_a_while(
    client: SyncPrefectClient, runs: Sequence[UUID], tick: Callable[[], None]
) -> list[State[Any]]:
    time.sleep(1)
    states = [state for run in runs if (state := client.read_flow_run(run).state)]
    if any(is_cancel(state) or is_pause(state) for state in states):
        raise Stopped("the plan was refused", advice="retry the run when you are ready")
    tick()
    return states
