"""Words in a form that the terminal, Prefect artifacts and the HTML report can each show.

Every string here is plain text. Escaping is the business of whatever shows it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from etcdlift.base import printable

# A `lead` part is in a run's message and heads its summary. A terminal shows `detail` only with --verbose.
Weight = Literal["lead", "plain", "detail"]


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    weight: Weight = "plain"


@dataclass(frozen=True)
class Lines:
    title: str
    lines: Sequence[str]
    weight: Weight = "plain"
    verbatim: bool = False  # commands, paths or keys, which are neither wrapped nor reworded

    def __post_init__(self) -> None:
        """Splits a message of several lines. The rest is indented, so it cannot pass for a new message."""
        if not self.verbatim and any("\n" in line for line in self.lines):
            lines = []
            for message in self.lines:
                first, *rest = message.split("\n")
                lines += [first, *(f"  {line}" for line in rest if line.strip())]
            object.__setattr__(self, "lines", lines)


@dataclass(frozen=True)
class Diff:
    hosts: str
    path: str
    text: str
    weight: Weight = "plain"

    @property
    def title(self) -> str:
        return f"{self.hosts}: {self.path}"


Part = Table | Lines | Diff


@dataclass
class Step:
    """A step of a flow, as the report shows it."""

    title: str
    started: float
    ended: float | None = None
    note: str = ""
    ok: bool = True


@dataclass
class Outcome:
    """The words of a plan or of a result."""

    summary: str = ""
    ok: bool = True
    parts: list[Part] = field(default_factory=list)
    stakes: str = ""  # what a plan stops or loses, which the question repeats
    heading: str = ""  # the cluster, its hosts, the time and etcdlift's version


def cell_text(value: object) -> str:
    return printable("" if value is None else value)


def with_note(title: str, note: str) -> str:
    """Returns a step's title, with its note if it has one."""
    return f"{title}: {note}" if note else title
