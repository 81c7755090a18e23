"""Finds what a process that a test has started has started in its turn."""

import os
import signal
from contextlib import suppress
from pathlib import Path


def family(pid):
    """Returns the command line of a process and of each of its descendants, by their ids."""
    found = {}
    with suppress(FileNotFoundError, ProcessLookupError):
        found[pid] = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        for child in " ".join(
            path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")
        ).split():
            found |= family(int(child))
    return found


def watchdogs_of(pid):
    return [child for child, words in family(pid).items() if "etcdlift.run.watchdog" in words]


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def kill_watchdog(pid):
    for watchdog in watchdogs_of(pid):
        with suppress(ProcessLookupError):
            os.kill(watchdog, signal.SIGKILL)


def kill_with_watchdog(pid):
    """Ends a run as its machine's death does, so that nothing starts what it has stopped."""
    kill_watchdog(pid)
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
