"""Merges two edits of one text, so that an undo can keep a later edit."""

import re
from difflib import SequenceMatcher
from itertools import pairwise

Hunk = tuple[int, int, tuple[str, ...]]  # start and end in the base's lines, and the replacement
# A line that means the same wherever it stands: a whole setting of etcd's, a comment, or nothing.
_SETTING = r"""(export )?ETCD_\w+=|[a-z0-9-]+: +\S|\s*- ["']?--[a-z0-9-]+="""  # shell, YAML or a pod
_STANDS_ALONE = re.compile(rf"({_SETTING}|#).*(?<!\\)|\s*")
_SECTION = re.compile(r"etcd3?:\s*(#.*\s*)?")  # Patroni's, which the move to v3 renames
_FLAG = re.compile(r"""(--[a-z][a-z0-9_-]*=[^\s"'\\]+)""")


def merge(base: str, one: str, other: str) -> str | None:
    """Returns `base` with the changes of both versions, or None if they change the same thing.

    It goes by lines, and failing that by the flags within a line. Changes to adjacent pieces conflict too,
    unless each of those pieces is a whole setting by itself, or one only renames the other's section.
    """
    for split in (_lines, _lines_and_flags):
        pieces = split(base)
        hunks = sorted(_hunks(pieces, split(one)) | _hunks(pieces, split(other)))
        if not any(_conflict(pieces, first, second) for first, second in pairwise(hunks)):
            for start, end, new in reversed(hunks):
                pieces[start:end] = new
            return "".join(pieces)
    return None


def _lines(text: str) -> list[str]:
    return text.splitlines(keepends=True)


def _lines_and_flags(text: str) -> list[str]:
    return [piece for line in _lines(text) for piece in _FLAG.split(line) if piece]


def _conflict(base: list[str], first: Hunk, second: Hunk) -> bool:
    if first[1] != second[0]:
        return first[1] > second[0]
    if _renames_section(base, first) and all(line.startswith((" ", "\t")) for line in second[2]):
        return False
    if _names(first[2]) & _names(second[2]):
        return True
    return not all(map(_stands_alone, [*base[first[0] : second[1]], *first[2], *second[2]]))


def _renames_section(base: list[str], hunk: Hunk) -> bool:
    old = base[hunk[0] : hunk[1]]
    return len(old) == len(hunk[2]) == 1 and all(map(_SECTION.fullmatch, (*old, *hunk[2])))


def _stands_alone(piece: str) -> bool:
    if piece.endswith("\n"):
        return bool(_STANDS_ALONE.fullmatch(piece.rstrip("\r\n")))
    return piece.isspace() or bool(_FLAG.fullmatch(piece))


def _names(lines: tuple[str, ...]) -> set[str]:
    """Returns the names of the settings in these lines."""
    return {re.split("[=:]", line.strip())[0] for line in lines if line.strip() and not line.startswith("#")}


def _hunks(base: list[str], lines: list[str]) -> set[Hunk]:
    changes = SequenceMatcher(None, base, lines, autojunk=False).get_opcodes()
    return {(start, end, tuple(lines[low:high])) for tag, start, end, low, high in changes if tag != "equal"}
