"""Outcomes as Markdown, for Prefect's artifacts. No text in them is read as markup."""

import re
from collections.abc import Sequence
from typing import Any

from etcdlift.base import printable
from etcdlift.report import layout
from etcdlift.report.outcome import Diff, Lines, Outcome, Part, cell_text

MOST_LINES = 500  # of one part; Prefect's database is no place for more
_WIDTH = 80  # characters, beyond which the UI prints a table's cells over each other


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
    if isinstance(part, Diff):
        lines = part.text.split("\n")
        body = _code_block(lines, "diff")
    elif isinstance(part, Lines):
        lines = part.lines
        body = _code_block(lines, "text") if part.verbatim else _listed(lines)
    else:
        lines = part.rows
        body = _table(layout.cells(part)[: MOST_LINES + 1])
    if len(lines) > MOST_LINES:
        body += f"\n\n{len(lines) - MOST_LINES} more lines are left out."
    return f"### {escaped(part.title)}\n\n{body}"


def _table(rows: Sequence[Sequence[str]]) -> str:
    if not layout.fits(rows, _WIDTH):
        return _listed(layout.records(rows))
    head, *rest = ("| " + " | ".join(map(escaped, row)) + " |" for row in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *rest])


def _listed(lines: Sequence[str]) -> str:
    shown = [line.strip(" ") for line in lines[:MOST_LINES]]
    if all(line.startswith(f"{number}. ") for number, line in enumerate(shown, 1)):
        return "\n".join(f"1. {escaped(line.partition(' ')[2])}" for line in shown)
    nested = ["  " if line.startswith(" ") and not lines[0].startswith(" ") else "" for line in lines]
    return "\n".join(f"{indent}- {escaped(line)}" for indent, line in zip(nested, shown, strict=False))


def _code_block(lines: Sequence[str], language: str) -> str:
    text = "\n".join(map(printable, lines[:MOST_LINES]))
    quotes = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{quotes}{language}\n{text}\n{quotes}"
