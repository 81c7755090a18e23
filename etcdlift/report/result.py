"""What a command hands back: typed fields, which are its `--json`, and the words that show them."""

import time
from collections.abc import Callable
from typing import Any, ClassVar, Self

from pydantic import BaseModel, Field, SkipValidation, model_serializer

from etcdlift.base import some
from etcdlift.report.layout import utc
from etcdlift.report.outcome import Outcome, Part
from etcdlift.version import __version__


class Fields(BaseModel, populate_by_name=True, defer_build=True):
    """Typed fields for `--json`. One whose default is None is left out until it has been given a value.

    No field may be named `keys`, since Prefect calls dict() on the model. A dataclass may have such a field.
    """

    @model_serializer(mode="wrap")
    def _without_unset(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        fields = dump(self)
        for name, field in type(self).model_fields.items():
            if field.default is None and name not in self.model_fields_set:
                fields.pop(field.serialization_alias or name, None)
        return fields


class Heading(Fields):
    """What a plan or a result is about, and when it was made."""

    cluster: str
    hosts: list[str]
    at: float = Field(default_factory=time.time)
    version: str = __version__

    def __str__(self) -> str:
        hosts = f" on {some(self.hosts)}" if self.hosts else ""
        return f"{self.cluster}{hosts}, {utc(self.at)} UTC, etcdlift {self.version}"


class Result(Fields):
    """How a command has ended. Each command has a subclass with its own fields."""

    IS_OF_A_COPY: ClassVar[bool] = False  # what it tells of, such as a downtime, touched no real client

    ok: bool = True
    summary: str = ""
    heading: Heading | None = None
    report: str | None = None  # the path of the HTML report

    parts: SkipValidation[list[Part]] = Field(default_factory=list, exclude=True)  # shown below the summary
    failure_status: int = Field(default=3, exclude=True)  # the exit status if it is not ok
    may_pass: bool = Field(default=False, exclude=True)  # it is not ok only by faults that may pass
    stdout: str | None = Field(default=None, exclude=True)  # printed as it is; the words then go to stderr

    @property
    def words(self) -> Outcome:
        """What a terminal, an artifact or a report shows of this result."""
        return Outcome(self.summary, ok=self.ok, parts=self.parts, heading=str(self.heading or ""))

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)
