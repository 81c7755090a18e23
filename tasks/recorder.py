"""The operator of a flow run: Prefect's logs, artifacts, pause and cancel, beside any terminal.

Prefect is a view of the run, so a server that has gone away fails nothing here but an approval.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

from prefect import get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.states import Paused, Running

from etcdlift.base import LiftError, Refused, Stopped, printable
from etcdlift.report.operator import Operator, current_operator
from etcdlift.report.outcome import Lines, Outcome, with_note
from etcdlift.report.result import Result
from etcdlift.run.run import clients_are_down
from etcdlift.tasks.job import JobOperator
from etcdlift.tasks.run_page import SERVER_FAULTS, RunPage

APPROVAL_TIMEOUT = 3600
_STOPPING = "Stopping"  # the name of the state of a run that Prefect has given up, and that is still at work
_POLL = 2.0
_WINDING_DOWN = "It stops at the next safe point, once what it has stopped runs again."


class Recorder(JobOperator):
    def __init__(self, client: SyncPrefectClient, terminal: Operator | None) -> None:
        context = FlowRunContext.get()
        assert context and context.flow_run
        self.flow_run = context.flow_run
        self.page = RunPage(client, self.flow_run, self.say)
        self.plan: Outcome | None = None  # the last that was shown
        self.cancelled = False
        self.was_given_up = False  # by Prefect, which has set a final state while the work went on
        self._client = client
        self._attended = terminal is not None
        self._terminal = terminal or Operator()
        self._log = get_run_logger()
        self._step = ""
        self._progress: tuple[str, float] | None = None  # a step's title, and its percentage
        self._approved = False
        self._showing = threading.Lock()

    def begin(self, title: str) -> None:
        self._step = title
        self._terminal.begin(title)

    def end(self, title: str, note: str, seconds: float, ok: bool) -> None:
        self._terminal.end(title, note, seconds, ok)
        if ok and self._progress and self._progress[0] == title:
            self._progress = title, 100
        line = printable(f"{with_note(title, note)} ({seconds:.1f} s)")
        self._log.log(logging.INFO if ok else logging.ERROR, "%s", line)

    def say(self, text: str) -> None:
        self._terminal.say(text)
        self._log.info("%s", "\n".join(map(printable, text.split("\n"))))

    def progress(self, done: int, total: int) -> None:
        self._terminal.progress(done, total)
        self._progress = self._step, min(100 * done / total, 100) if total else 100

    def wants_stop(self) -> bool:
        return self.cancelled or self._terminal.wants_stop()

    def approve(self, plan: Outcome, in_advance: bool) -> None:
        self.plan = plan
        self._approved = False
        paused = not (in_advance or self._attended) and self.flow_run.deployment_id
        asked = plan.summary
        if plan.stakes not in asked:
            asked += f" {plan.stakes}"
        if paused:
            asked += " Resume approves this plan, and Cancel refuses it."
        with self._showing:
            self.page.show("Waiting for approval", Outcome(asked, parts=plan.parts))
        if paused:
            self.say(f"{asked} It is in the summary, under Artifacts.")
            try:
                self._await_resume(asked)
            except SERVER_FAULTS as error:
                raise Refused(
                    f"lost the Prefect server while waiting for approval: {error}",
                    advice="bring the server back and retry the run, or run the command from a terminal",
                ) from None
        else:
            self._terminal.approve(plan, in_advance)
        self._approved = True
        self._log.info("The plan is approved%s.", " in advance" if in_advance else "")

    def conclude(self, result: Result | LiftError) -> None:
        self._terminal.conclude(result)

    def watch(self, over: threading.Event) -> None:
        """Polls for a cancel, and keeps the page true. It runs in a thread, so that it holds up no step."""
        sent = None
        shown = None
        while not over.wait(_POLL):
            if state := self.page.state():
                self.cancelled |= state.is_cancelling() or state.is_cancelled()
                if self.cancelled and state.is_final():
                    self.was_given_up = True
                    self.page.force(Running(name=_STOPPING, message=_WINDING_DOWN))
            with self._showing:
                if self._approved and not over.is_set() and (now := self._present()) != shown:
                    shown = now
                    self.page.show(*shown, plan=self.plan)
            if self._progress and self._progress != sent:
                sent = self._progress
                self.page.progress(*sent)
        if self._progress and self._progress != sent:
            self.page.progress(*self._progress)

    def _present(self) -> tuple[str, Outcome]:
        """Returns what the page says meanwhile, which stays there if this machine dies."""
        lines = ["THE CLIENTS ARE STOPPED."] if self.job and clients_are_down(self.job.run.record) else []
        if self.cancelled:
            lines.append(f"The run is cancelled. {_WINDING_DOWN}")
        lines.append("If this stops changing, `etcdlift status` tells whether the run is alive.")
        present = Outcome(f"Its step is: {self._step}.", parts=[Lines("State", lines, "lead")])
        return _STOPPING if self.cancelled else "Running", present

    def _await_resume(self, asked: str) -> None:
        # Not pause_flow_run: it sleeps through a cancel, and the lock would be held all that time.
        pause: State[None] = Paused(timeout_seconds=APPROVAL_TIMEOUT, reschedule=False, pause_key=uuid4().hex)
        pause.message = printable(asked)
        state = self._client.set_flow_run_state(self.flow_run.id, pause).state
        paused = bool(state and state.is_paused())
        deadline = time.monotonic() + APPROVAL_TIMEOUT
        while state and state.is_paused() and time.monotonic() < deadline:
            time.sleep(1)
            if self.cancelled:
                break
            if self.job:
                self.job.run.checkpoint()
            state = self._client.read_flow_run(self.flow_run.id).state
        if self.cancelled or (state and (state.is_cancelling() or state.is_cancelled())):
            self.cancelled = True
            raise Stopped("the plan was refused", advice="retry the run when you are ready")
        if not (paused and state and state.is_running()):
            advice = f"retry the run, and resume it within {APPROVAL_TIMEOUT // 60} minutes"
            raise Refused("the plan was not approved", advice=advice)


def _adds_something(record: logging.LogRecord) -> bool:
    """Filters out a LiftError's traceback and Prefect's line on each step, which would bury our own."""
    if record.name == "prefect.task_runs" and record.getMessage().startswith("Finished in state"):
        return False
    return not (record.exc_info and isinstance(record.exc_info[1], LiftError))


@contextmanager
def recording(client: SyncPrefectClient) -> Iterator[Recorder]:
    for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_adds_something)
    recorder = Recorder(client, current_operator.get())
    over = threading.Event()
    watcher = threading.Thread(target=recorder.watch, args=[over], daemon=True)
    watcher.start()
    token = current_operator.set(recorder)
    try:
        yield recorder
    finally:
        current_operator.reset(token)
        over.set()
        watcher.join(5)
