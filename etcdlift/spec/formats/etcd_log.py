"""Finds in etcd's log why it ended."""

import re

_START = re.compile(r"etcd Version|Running: |etcd-version", re.IGNORECASE)  # among etcd's first lines
_CRASH = re.compile(r' C \| |"level":"(fatal|panic)"|^panic: |^fatal error: ')
_ERROR = re.compile(r' E \| |"level":"error"')
LONGEST_LINE = 400
LINES_TO_READ = 300  # a panic's stack comes after its cause


def fault_lines(log: str) -> list[str]:
    """Returns the errors, fatal lines and panics since etcd's last start."""
    lines = log.splitlines()
    start = max((number for number, line in enumerate(lines) if _START.search(line)), default=0)
    return [line for line in lines[start:] if _CRASH.search(line) or _ERROR.search(line)]


def cause_or_tail(log: str) -> str:
    """Quotes the last fatal lines and panics since etcd's last start, or else the end of the log."""
    if crashes := [line[:LONGEST_LINE] for line in fault_lines(log) if _CRASH.search(line)]:
        return "\n".join(["Its log says:", *crashes[-3:]])
    return "\n".join(["Its log ends:", *log.splitlines()[-15:]])
