"""A result in a form that the terminal, Prefect artifacts and the HTML report can each show.

Every string here is plain text. Escaping is the business of whatever shows it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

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
    summary: str = ""
    ok: bool = True
    data: dict[str, Any] = field(default_factory=dict)  # the fields of --json
    parts: list[Part] = field(default_factory=list)
    failure_status: int = 3  # the exit status when not ok
    stdout: str | None = None  # printed as it is; the parts then go to stderr
    stakes: str = ""  # what a plan stops or loses, which the question repeats

    def absorb(self, other: "Outcome") -> None:
        if self.ok and not other.ok:
            self.ok = False
            self.failure_status = other.failure_status
        self.data |= other.data
        self.parts += other.parts

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "summary": self.summary, **self.data}


def cell_text(value: object) -> str:
    return printable("" if value is None else value)


def with_note(title: str, note: str) -> str:
    """Returns a step's title, with its note if it has one."""
    return f"{title}: {note}" if note else title
