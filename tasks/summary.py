"""How a run has ended: its verdict, its downtime, and the summary that comes before all else."""

from dataclasses import replace
from typing import NamedTuple

from etcdlift.base import LiftError, Refused, Stopped, printable
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.operations.result import RunResult
from etcdlift.report.outcome import Lines, Outcome, Part
from etcdlift.report.result import Result
from etcdlift.run.outage import Outage

_LONGEST_MESSAGE = 1500  # characters; it goes into alerts


class Period(NamedTuple):
    began: float
    ended: float
    note: str


def verdict(result: Outcome | LiftError) -> str:
    if isinstance(result, Outcome):
        return "Done" if result.ok else "Failed"
    if isinstance(result, Stopped):
        return "Stopped"
    return "Failed" if result.changed else "Refused"


def downtime(result: Result, record: RunRecord, now: float) -> Period | None:
    """Returns the clients' downtime. A run that did not come to its end has it only in its journal."""
    if result.IS_OF_A_COPY:
        return None
    if isinstance(result, RunResult) and (period := result.downtime):
        return Period(period.began, period.ended, f"{period.seconds:.1f} s")
    for change in reversed(record.changes):
        if isinstance(change, Outage) and (since := getattr(change, "stopped_at", None)):
            back = getattr(change, "restarted_at", None) or change.ended
            if back:
                return Period(since, back, f"{back - since:.1f} s")
            return Period(since, now, f"{now - since:.1f} s so far")
    return None


def summed_up(result: Outcome | LiftError, so_far: Outcome, down: Period | None) -> Outcome:
    """Returns a result or an error with what has happened first, then the downtime and the next step."""
    lasted: list[Part] = [Lines("The clients' downtime", [down.note], "lead")] if down else []
    if isinstance(result, Outcome):
        return replace(result, parts=[*lasted, *result.parts])
    first, *causes = result.headline.split("\n")
    if isinstance(result, Refused) and not result.changed:
        first = f"Refused: {first.removesuffix(':')}"
    state = result.facts or result.state.splitlines()
    before = [Lines(title, lines, "lead") for title, lines in (("Cause", causes), ("State", state)) if lines]
    after = [Lines("Next", [result.advice], "lead")] if result.advice else []
    parts = [*before, *lasted, *after, *so_far.parts]
    return Outcome(sentence(first), ok=False, parts=parts, heading=so_far.heading)


def sentence(text: str) -> str:
    """Ends text with a full stop. Its first word stays as it is, since it may be a host or a key."""
    return text if text.endswith((".", ":", "?")) else f"{text}."


def message(summary: Outcome) -> str:
    """Returns one line for a run's state. That of a failed run names the cause and the next step."""
    leads = [p for p in summary.parts if isinstance(p, Lines) and p.weight == "lead" and not summary.ok]
    told = [sentence(f"{part.title}: {'; '.join(line.strip() for line in part.lines)}") for part in leads]
    texts = [summary.summary.replace("\n", " "), *told]
    share = _LONGEST_MESSAGE // len(texts)
    return printable(" ".join(text if len(text) <= share else f"{text[:share]}..." for text in texts))
