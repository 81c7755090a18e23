"""Decides how an interrupted outage ends: before its commit it goes back, and after it forward.

The exceptions all serve one purpose, that no acknowledged write is lost.
"""

from dataclasses import dataclass
from typing import Literal

Phase = Literal[
    "stopping",  # the clients are being paused and stopped
    "stopped",  # the work is under way, and can still be taken back
    "committed",  # the new state counts
    "starting",  # what was stopped is being started on it
    "done",
]
Cause = Literal[
    "kill",  # a later run has found the outage unfinished
    "failure",  # an error or a cancel before the start
    "failed start",
    "lost lock",
]
Action = Literal[
    "go back",
    "commit",  # and then go forward
    "go forward",
    "leave",  # as it is, for the next run
]


@dataclass(frozen=True)
class Facts:
    """What an outage's user has found on the hosts. With no fact set, the plain rule holds."""

    work_is_complete: bool = False  # only the commit is missing, and the new state may be in use
    new_has_writes: bool = False  # clients have written to the new state before the commit
    only_old_has_writes: bool = False  # since the commit, clients have written to the old state and no other
    undo_keeps_writes: bool = False  # going back takes along whatever was written since the commit


def is_committed(phase: Phase) -> bool:
    return phase not in ("stopping", "stopped")


def decide(phase: Phase, cause: Cause, facts: Facts) -> Action:
    """Returns what to do with an outage that was interrupted in this phase."""
    if cause == "lost lock":  # the hosts would reject every change
        return "leave"
    if not is_committed(phase):
        if facts.new_has_writes or (cause == "kill" and facts.work_is_complete):
            return "commit"
        return "go back"
    if cause == "kill":
        return "go back" if facts.only_old_has_writes else "go forward"
    if facts.undo_keeps_writes:
        return "go back"
    return "leave" if cause == "failed start" else "go forward"
