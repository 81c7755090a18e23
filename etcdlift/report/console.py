"""The operator at a terminal. Everything here goes to stderr."""

import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace

from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn

from etcdlift.base import LiftError, Refused, printable
from etcdlift.report.operator import Operator
from etcdlift.report.outcome import Lines, Outcome, with_note
from etcdlift.report.result import Result
from etcdlift.report.terminal import open_console, plain, say, show


class TerminalOperator(Operator):
    way = "from a terminal"

    def __init__(self, *, verbose: bool = False) -> None:
        self._verbose = verbose
        self._console = open_console(stderr=True)
        self._bar: Progress | None = None
        self.result: Result | LiftError | None = None

    def begin(self, title: str) -> None:
        if self._console.is_terminal:
            label = TextColumn("{task.description}", markup=False)
            self._bar = Progress(SpinnerColumn(), label, console=self._console, transient=True)
            self._bar.add_task(printable(title))
            self._bar.start()
        else:
            self.say(f"... {title}")

    def progress(self, done: int, total: int) -> None:
        if self._bar:
            self._bar.columns = (*self._bar.columns[:2], BarColumn(), MofNCompleteColumn())
            self._bar.update(self._bar.task_ids[0], completed=done, total=total)

    def end(self, title: str, note: str, seconds: float, ok: bool) -> None:
        with suppress(OSError):  # a terminal that has hung up must not end the run
            if self._bar:
                self._bar.stop()
            self._bar = None
            mark = plain("ok  ", "green") if ok else plain("no  ", "red")
            details = plain(f"{with_note('', note)} ({seconds:.1f} s)", "dim")
            self._console.print(mark + plain(title) + details, soft_wrap=True)

    def say(self, text: str) -> None:
        with suppress(OSError):
            say(self._console, text)

    def conclude(self, result: Result | LiftError) -> None:
        self.result = result

    def approve(self, plan: Outcome, in_advance: bool) -> None:
        if in_advance:
            words = [part for part in plan.parts if isinstance(part, Lines) and part.weight != "detail"]
            with suppress(OSError):  # the tables and diffs come with the result
                show(self._console, replace(plan, parts=[*words]))
            return
        show(self._console, plan, verbose=self._verbose)
        if not (sys.stdin and sys.stdin.isatty()):
            raise Refused("there is no terminal to ask on", advice="add --yes to carry out this plan")
        say(self._console, f"{plan.stakes} Go ahead? [y/N]".lstrip(), end=" ")
        if _answer().strip().lower() not in ("y", "yes"):
            raise Refused("you said no", advice="run the command again when you are ready")


def _answer() -> str:
    """Returns the line that the operator types. Ctrl-C means no, at once."""
    if threading.current_thread() is not threading.main_thread():
        return sys.stdin.readline()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return sys.stdin.readline()
    except KeyboardInterrupt:
        return ""
    finally:
        signal.signal(signal.SIGINT, before)
