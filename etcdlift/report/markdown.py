"""Outcomes as Markdown, for Prefect's artifacts. No text in them is read as markup."""

import re
from collections.abc import Sequence
from typing import Any

from rich.cells import set_cell_size

from etcdlift.base import printable
from etcdlift.report import layout
from etcdlift.report.outcome import Diff, Lines, Outcome, Part, cell_text

MOST_LINES = 500  # of one part; Prefect's database is no place for more
# The characters that the UI has room for. It breaks the cells of a wider table anywhere, also in a number.
_PHONE = 42
_LAPTOP = 66


def escaped(value: object) -> str:
    def word(text: str) -> str:
        is_link = re.search(r"://|www\.|@", text)  # the UI would make it one, escaped or not
        return f"`{text}`" if is_link else re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", text)

    return "".join(map(word, re.split(r"([ `|])", cell_text(value))))


def outcome_markdown(outcome: Outcome) -> str:
    summary = [escaped(line) for line in outcome.summary.splitlines()]
    return "\n\n".join([*summary, *map(_part, layout.grouped(outcome.parts))])


def _part(part: Part) -> str:
    lines: Sequence[Any]
    title = part.title
    if isinstance(part, Diff):
        title = f"On {part.hosts}"  # in a heading, the path would run off a phone's screen
        lines = part.text.split("\n")
        body = _code_block([part.path, *lines[:MOST_LINES]], "diff")
    elif isinstance(part, Lines):
        lines = part.lines
        body = _code_block(lines[:MOST_LINES], "text") if part.verbatim else _listed(lines)
    else:
        lines = part.rows
        body = _table(layout.cells(part)[: MOST_LINES + 1])
    if len(lines) > MOST_LINES:
        body += f"\n\n{len(lines) - MOST_LINES} more lines are left out."
    return f"### {escaped(title)}\n\n{body}"


def _table(rows: Sequence[Sequence[str]]) -> str:
    if layout.fits(rows, _PHONE):
        head, *rest = ("| " + " | ".join(map(escaped, row)) + " |" for row in rows)
        return "\n".join([head, "|---" * len(rows[0]) + "|", *rest])
    if layout.fits(rows, _LAPTOP):  # a phone scrolls a code block sideways
        widths = layout.widths(rows)
        return _code_block(["  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows], "text")
    items = []
    for (first, *_), record in zip(rows[1:], layout.records(rows), strict=True):
        items.append(f"- {escaped(first.strip())}  \n  {escaped(record.removeprefix(first).strip())}")
    return "\n".join(items)


def _listed(lines: Sequence[str]) -> str:
    shown = [line.strip(" ") for line in lines[:MOST_LINES]]
    if all(line.startswith(f"{number}. ") for number, line in enumerate(shown, 1)):
        return "\n".join(f"1. {escaped(line.partition(' ')[2])}" for line in shown)
    nested = ["  " if line.startswith(" ") and not lines[0].startswith(" ") else "" for line in lines]
    return "\n".join(f"{indent}- {escaped(line)}" for indent, line in zip(nested, shown, strict=False))


def _code_block(lines: Sequence[str], language: str) -> str:
    text = "\n".join(map(printable, lines))
    quotes = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{quotes}{language}\n{text}\n{quotes}"
