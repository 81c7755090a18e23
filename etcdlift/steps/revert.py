"""Merges two edits of one text, so that an undo can keep a later edit."""

import re
from difflib import SequenceMatcher
from itertools import pairwise

Hunk = tuple[int, int, tuple[str, ...]]  # start and end in the base's lines, and the replacement
# A line that means the same wherever it stands: a whole setting of etcd's, a comment, or nothing.
_SETTING = r"""(export )?ETCD_\w+=|[a-z0-9-]+: +\S|\s*- ["']?--[a-z0-9-]+="""  # shell, YAML or a pod
_STANDS_ALONE = re.compile(rf"({_SETTING}|#).*(?<!\\)|\s*")


def merge(base: str, one: str, other: str) -> str | None:
    """Returns `base` with the changes of both versions, or None if they change the same lines.

    Changes to adjacent lines conflict too, unless each of those lines is a whole setting by itself.
    """
    lines = base.splitlines(keepends=True)
    hunks = sorted(_hunks(lines, one) | _hunks(lines, other))
    if any(_conflict(lines, first, second) for first, second in pairwise(hunks)):
        return None
    for start, end, new in reversed(hunks):
        lines[start:end] = new
    return "".join(lines)


def _conflict(base: list[str], first: Hunk, second: Hunk) -> bool:
    if first[1] != second[0]:
        return first[1] > second[0]
    if _names(first[2]) & _names(second[2]):
        return True
    touched = [*base[first[0] : second[1]], *first[2], *second[2]]
    return not all(line.endswith("\n") and _STANDS_ALONE.fullmatch(line.rstrip("\r\n")) for line in touched)


def _names(lines: tuple[str, ...]) -> set[str]:
    """Returns the names of the settings in these lines."""
    return {re.split("[=:]", line)[0] for line in lines if line.strip() and not line.startswith("#")}


def _hunks(base: list[str], text: str) -> set[Hunk]:
    lines = text.splitlines(keepends=True)
    changes = SequenceMatcher(None, base, lines, autojunk=False).get_opcodes()
    return {(start, end, tuple(lines[low:high])) for tag, start, end, low, high in changes if tag != "equal"}
