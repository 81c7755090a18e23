"""The operator of a flow run: Prefect's logs, artifacts, pause and cancel, beside any terminal.

Prefect is a view of the run, so a server that has gone away fails nothing here but an approval.
"""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from prefect import get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.logging.loggers import flow_run_logger, get_logger
from prefect.states import Running

from etcdlift import prefect_private
from etcdlift.base import LiftError, Refused, printable
from etcdlift.hosts.host import WouldChange
from etcdlift.report.console import TerminalOperator
from etcdlift.report.operator import Operator
from etcdlift.report.outcome import Lines, Outcome, with_note
from etcdlift.report.result import Result
from etcdlift.run.run import clients_are_down
from etcdlift.tasks.approval import await_resume
from etcdlift.tasks.flow_runs import FlowRuns
from etcdlift.tasks.job import JobOperator
from etcdlift.tasks.run_page import ON_DEMAND, RunPage, is_cancel, is_pause

STOPPING = "Stopping"  # the name of the state of a run that Prefect has given up, and that is still at work
_POLL = 2.0
_WINDING_DOWN = "It stops at the next safe point, once what it has stopped runs again."
_NO_PAUSE = "A run cannot wait with something stopped, so Pause counts as Cancel."


class Recorder(JobOperator):
    outlives_the_run = False  # as a watchdog's does, after Prefect has ended the run's process

    def __init__(self, runs: FlowRuns, terminal: Operator | None) -> None:
        self.runs = runs
        self.pages = [RunPage(run, runs.name, self.say, runs.words) for run in runs.chain]
        # The operator looks at the present run, or at the one that they started in the UI.
        self._read = [page for page in self.pages if page is self.pages[0] or page.run is runs.deployed]
        self.cancelled = {page for page in self.pages if is_cancel(page.run.state)}
        self.given_up: set[RunPage] = set()  # by Prefect, which has set a final state while the work went on
        self.plan: Outcome | None = None  # the last that was shown
        self.final_state: State[Any] | None = None
        self._terminal = terminal
        self._shown_to = terminal or Operator()
        self.is_scheduled = runs.is_scheduled
        self.way = self._shown_to.way
        if runs.deployed and not terminal:
            self.way = _way_of(runs.deployed)
            self.way_of_asking = "by Resume in Prefect"
        self.log = flow_run_logger(runs.chain[0]) if runs.chain else get_logger("etcdlift")
        self._step = ""
        self._progress: tuple[str, float] | None = None  # a step's title, and its percentage
        self.is_at_work = False  # on an approved plan
        self._showing = threading.Lock()
        self._over = threading.Event()

    def begin(self, title: str) -> None:
        self._step = title
        self._shown_to.begin(title)

    def end(self, title: str, note: str, seconds: float, ok: bool) -> None:
        self._shown_to.end(title, note, seconds, ok)
        if ok and self._progress and self._progress[0] == title:
            self._progress = title, 100
        line = printable(f"{with_note(title, note.removesuffix(':'))} ({seconds:.1f} s)")
        self.log.log(logging.INFO if ok else logging.ERROR, "%s", line)

    def say(self, text: str) -> None:
        self._shown_to.say(text)
        self.log.info("%s", "\n".join(map(printable, text.split("\n"))))

    def progress(self, done: int, total: int) -> None:
        self._shown_to.progress(done, total)
        self._progress = self._step, min(100 * done / total, 100) if total else 100

    def wants_stop(self) -> bool:
        return bool(self.cancelled) or self._shown_to.wants_stop()

    def conclude(self, result: Result | LiftError) -> None:
        self._shown_to.conclude(result)

    def show(self, heading: str, outcome: Outcome, report: str = "") -> None:
        """Rewrites the summary, with the last plan below it."""
        for page in self._read:
            page.show(heading, outcome, report=report, plan=self.plan)

    def approve(self, plan: Outcome, in_advance: bool) -> None:
        """A deployment's run pauses. Any other asks on its terminal, and is refused if it has none."""
        pauses = self.runs.deployed and not (in_advance or self._terminal)
        asked = plan.summary
        if plan.stakes not in asked:
            asked += f" {plan.stakes}"
        if pauses:
            asked += " Resume approves this plan, and Cancel refuses it."
        with self._showing:
            self.is_at_work = False
            self.plan = None
            self.show("Waiting for approval", replace(plan, summary=asked))
            self.plan = plan
        if pauses:
            self.say(f"{asked} It is in the summary, under Artifacts.")
            runs = [page.run.id for page in self._read]
            tick = self.job.run.checkpoint if self.job else lambda: None
            await_resume(get_client(sync_client=True), runs, asked, tick)
        elif self._terminal or in_advance:
            self._shown_to.approve(plan, in_advance)
        elif sys.stdin and sys.stdin.isatty():
            TerminalOperator().approve(plan, in_advance)
        else:
            advice = "pass approved=True, or run it from a terminal or as a deployment, where it asks"
            raise Refused("the plan was not approved", advice=advice)
        self.is_at_work = True
        self.log.info("The plan is approved%s.", " in advance" if in_advance else "")

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Polls for a cancel, and keeps the page true. A thread does that, so that it holds up no step."""
        for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
            logging.getLogger(name).addFilter(_adds_something)
        if self.pages and self.runs.is_own(self.pages[0].run):
            if not self.is_scheduled and ON_DEMAND not in self.pages[0].run.tags:
                self.pages[0].tag(ON_DEMAND)
            if self.pages[0].run is self.runs.deployed:
                prefect_private.ignore_suspension()
        thread = threading.Thread(target=self._watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._over.set()
            thread.join(5)

    def look_for_cancel(self) -> None:
        # `serve` waits for the watchdog's word. A worker does not, and would write over it.
        words = self.runs.words
        speaks_first = self.outlives_the_run and bool(words and words.served)
        for page in self.pages:
            state = page.state()
            if is_cancel(state):
                self.cancelled.add(page)
            if is_pause(state) and self.runs.is_own(page.run):
                self.cancelled.add(page)
                self.say(_NO_PAUSE)
                page.force(Running(name=STOPPING, message=f"{_NO_PAUSE} {_WINDING_DOWN}"))
            if not state or page not in self.cancelled:
                continue
            if state.is_final():
                self.given_up.add(page)
            if state.is_final() or (state.is_cancelling() and speaks_first):
                page.force(Running(name=STOPPING, message=_WINDING_DOWN))

    def _watch(self) -> None:
        sent = None
        shown = None
        while not self._over.wait(_POLL):
            self.look_for_cancel()
            with self._showing:
                if self.is_at_work and not self._over.is_set() and (now := self._present()) != shown:
                    shown = now
                    self.show(*shown)
            sent = self._send_progress(sent)
        self._send_progress(sent)

    def _send_progress(self, sent: tuple[str, float] | None) -> tuple[str, float] | None:
        if (now := self._progress) and now != sent and self.pages:
            self.pages[0].progress(*now)
        return now

    def are_clients_down(self) -> bool:
        return bool(self.job and clients_are_down(self.job.run.record))

    def _present(self) -> tuple[str, Outcome]:
        """Returns what the page says meanwhile, which stays there if this machine dies."""
        lines = ["THE CLIENTS ARE STOPPED."] if self.are_clients_down() else []
        if self.cancelled:
            lines.append(f"The run is cancelled. {_WINDING_DOWN}")
        lines.append("If this stops changing, `etcdlift status` tells whether the run is alive.")
        present = Outcome(f"Its step is: {self._step}.", parts=[Lines("State", lines, "lead")])
        return STOPPING if self.cancelled else "Running", present


def _way_of(run: FlowRun) -> str:
    """Prefect Cloud knows who has made a run. Prefect's own server has no users."""
    way = f"as the {'scheduled ' if run.auto_scheduled else ''}Prefect run {run.id}"
    maker = run.created_by
    return f"{way} of {maker.display_value}" if maker and maker.type == "USER" else way


def _adds_something(record: logging.LogRecord) -> bool:
    """Filters out a LiftError's traceback and Prefect's lines that repeat our own, and would bury them."""
    if record.name == "prefect.task_runs" and record.getMessage().startswith("Finished in state"):
        return False
    is_ours = str(getattr(record, "flow_name", "")).startswith("etcdlift-")
    if is_ours and record.getMessage().startswith("Finished in state Failed"):
        return False
    return not (record.exc_info and isinstance(record.exc_info[1], LiftError | WouldChange))
