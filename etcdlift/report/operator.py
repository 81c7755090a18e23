"""Whoever started the run: a person at a terminal, or Prefect's UI."""

from contextvars import ContextVar

from etcdlift.base import LiftError, Refused
from etcdlift.report.outcome import Outcome
from etcdlift.report.result import Result


class Observer:
    """The base class ignores all that it is told."""

    is_scheduled = False

    def say(self, text: str) -> None:
        """Tells of something that is worth knowing now."""

    def progress(self, done: int, total: int) -> None:
        """Tells how far the present step has come."""

    def wants_stop(self) -> bool:
        """Returns whether to stop. It is asked at each safe point, so it must be quick."""
        return False


class Operator(Observer):
    """The base class shows nothing, and approves only what was approved in advance."""

    # For the journal
    way = "from Python"
    way_of_asking = "at the terminal"

    def begin(self, title: str) -> None:
        """Tells that a step starts."""

    def end(self, title: str, note: str, seconds: float, ok: bool) -> None:
        """Tells that the step is over."""

    def approve(self, plan: Outcome, in_advance: bool) -> None:
        """Shows the plan, and returns only if it is to be carried out."""
        if not in_advance:
            raise Refused("the plan was not approved", advice="approve it in advance with --yes")

    def conclude(self, result: Result | LiftError) -> None:
        """Tells how the flow has ended."""


current_operator: ContextVar[Operator | None] = ContextVar("operator", default=None)
