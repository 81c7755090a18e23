"""Outcomes as Rich output. All text goes through `Text`, so none of it is read as markup."""

import io
import os
import re
from textwrap import fill

from rich.cells import set_cell_size
from rich.console import Console
from rich.text import Text

from etcdlift.base import printable
from etcdlift.report import layout
from etcdlift.report.outcome import Diff, Lines, Outcome, Part

_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_INDENT = " " * layout.GAP
_NO_EDGE = 10_000
# A command, and a number with its unit, are never broken over two lines.
_UNBROKEN = re.compile(r"`[^`]*`|(?<=: )etcdlift .*|(?<=\d) (?:s|[KMG]i?B)\b")
_GLUE = "\0"  # it stands for a space while a line is wrapped; printable text has none


def open_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False, soft_wrap=True)
    if not (console.is_terminal or os.environ.get("COLUMNS")):
        console.width = _NO_EDGE
    return console


def plain(text: object, style: str = "") -> Text:
    return Text("\n".join(printable(line) for line in str(text).split("\n")), style=style)


def say(console: Console, text: object, style: str = "", indent: str = "", end: str = "\n") -> None:
    """Prints text that is wrapped between words, so that an id, a path or a command can be copied whole."""
    lines = (f"{indent}{printable(line)}" for line in str(text).split("\n"))
    wrapped = "\n".join(_wrapped(line, console.width) for line in lines)
    console.print(Text(wrapped, style=style), soft_wrap=True, end=end)


def _wrapped(line: str, width: int) -> str:
    """Rich would break a command or a path over two lines, where it can no longer be copied."""
    hanging = line.removesuffix(line.lstrip(" ")) + _INDENT
    glued = _UNBROKEN.sub(lambda found: found[0].replace(" ", _GLUE), line.rstrip(" "))
    filled = fill(glued, width, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False)
    return filled.replace(_GLUE, " ")


def show(console: Console, outcome: Outcome, *, verbose: bool = False) -> None:
    """Prints the parts, and then the summary. Without `verbose`, the details are only named."""
    if outcome.heading and (outcome.parts or outcome.summary):
        say(console, outcome.heading, "dim")
    hidden = [part for part in outcome.parts if part.weight == "detail" and not verbose]
    for part in layout.grouped((p for p in outcome.parts if p not in hidden), line_numbers=verbose):
        say(console, part.title, "bold")
        _show_body(console, part)
        console.print()
    if hidden:
        titles = dict.fromkeys(part.title[:1].lower() + part.title[1:] for part in hidden)
        say(console, f"--verbose adds: {'; '.join(titles)}.", "dim")
    if outcome.summary:
        say(console, outcome.summary, "bold green" if outcome.ok else "bold red")


def as_text(outcome: Outcome) -> str:
    """Returns all that `show` can print, with no colour and no wrapping."""
    text = io.StringIO()
    show(Console(file=text, width=_NO_EDGE, color_system=None, soft_wrap=True), outcome, verbose=True)
    return text.getvalue()


def _show_body(console: Console, part: Part) -> None:
    def as_it_is(line: str, style: str = "") -> None:
        console.print(Text(_INDENT + printable(line), style=style), soft_wrap=True)

    def wrapped(line: str) -> None:
        say(console, printable(line), indent=_INDENT)

    if isinstance(part, Diff):
        for line in part.text.split("\n"):
            if line.startswith("# "):
                wrapped(line)
            else:
                as_it_is(line, _DIFF_STYLES.get(line[:1], ""))
    elif isinstance(part, Lines):
        write = as_it_is if part.verbatim else wrapped
        for line in part.lines:
            write(line)
    elif layout.fits(rows := layout.cells(part), min(console.width, 200)):
        widths = layout.widths(rows)
        for row in rows:
            as_it_is(_INDENT.join(map(set_cell_size, row, widths)).rstrip(), "dim" if row is rows[0] else "")
    else:
        for line in layout.records(rows):
            wrapped(line)
