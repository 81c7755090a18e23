"""A kill of a run's process alone, which its watchdog outlives, and what that watchdog must then do."""

import inspect
import json
import re
import time

from tests.soak.judge import Guilty

KILL = "a kill of the process alone"
KILL_AND_RUN = "a kill of the process alone and a run at once"
KINDS = (KILL, KILL_AND_RUN)
NEXT_RUN = ("defrag", "--above", "99")  # it takes the lock, and finds nothing to do
_FINISHED = "its watchdog has finished it"
_MOST_SECONDS = 60


def are_possible(killer):
    """An old release has no watchdog."""
    return "alone" in inspect.signature(killer.start).parameters


def await_watchdog(child, start_next_run=None):
    """Returns the faults that leave the site fit to go on with. A run that it has finished gets status 0."""
    died = time.monotonic()
    following = start_next_run and start_next_run()
    child.rescued()
    seconds = time.monotonic() - died
    faults = [f"the watchdog has taken {seconds:.0f} s"] if seconds > _MOST_SECONDS else []
    if following and "locked" in (error := following.wait().json.get("error", "")):
        faults.append(f"the next run has not waited for the watchdog: {error}")
    if output := output_of_finished(child.err):
        child.status = 0
        child.out = json.dumps(output)
    return faults


def output_of_finished(err):
    """Returns what --json would have had, as far as the watchdog's words tell it, or None."""
    said = " ".join(err.partition("The watchdog takes over")[2].split())
    if _FINISHED not in said:
        return None
    output = {"summary": f"The process has died, and {_FINISHED}."}
    if restored := re.search(r"Restored (\S+)\.", said):
        output["restored"] = restored[1]
    if undone := re.search(r"Run (\S+) is rolled back\.(?: It discarded (\w+))?", said):
        count = undone[2] or "0"
        output |= {"rolled_back": undone[1], "discarded_writes": int(count) if count.isdigit() else None}
    return output


def require_finished(words, ran):
    """A restore that has begun its outage, or a rollback that has begun to discard, has no way back."""
    changes = {point[0] for point in ran.points}
    is_restoring = words[0] == "restore" and any(change.startswith("outage") for change in changes)
    is_undoing = words[0] == "rollback" and "--keep-writes" not in words and "undo" in changes
    if ran.status != 0 and (is_restoring or is_undoing):
        raise Guilty(f"the watchdog has not finished the {words[0]}: {' '.join(ran.err.split())[-400:]}")
