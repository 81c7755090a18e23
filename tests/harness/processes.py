"""Finds what a process that a test has started has started in its turn."""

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
