"""What the checks found."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeVar

from etcdlift.base import LiftError, Refused, Stopped, Transient, attempt_each
from etcdlift.cluster.check_details import MOST_UNOWNED_SHOWN, CheckDetails
from etcdlift.errors import WHEN_REPAIRED
from etcdlift.report.outcome import Lines, Part, Table

T = TypeVar("T")
R = TypeVar("R")
Level = Literal["error", "warning", "waived"]
_PART_OF = {"peer-certificates": "certificates"}  # waiving the whole waives the part


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    host: str | None
    message: str
    advice: str

    def __str__(self) -> str:
        where = f"{self.host}: " if self.host else ""
        return f"[{self.check}] {where}{self.message}" + (f" ({self.advice})" if self.advice else "")


class PassingFault(Refused, Transient):
    """Preflight failed only by faults that may pass, so its task is tried again."""


class Findings:
    """Collects warnings and errors, so that an operator sees them all at once."""

    def __init__(self, waived: Collection[str] = ()) -> None:
        self.all: list[Finding] = []
        self.checked: list[str] = []
        self.details = CheckDetails()
        self._waived = waived
        self._passing: set[tuple[str, str | None]] = set()  # the message and host of each Transient error

    @property
    def checks(self) -> list[str]:
        """The checks that ran, each once. `checked` has a name again for each part of a check."""
        return list(dict.fromkeys(self.checked))

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.all if finding.level == "error"]

    def fail(
        self, check: str, message: str, host: str | None = None, *, advice: str, waivable: bool = False
    ) -> None:
        """Records a refusal. `advice` may be empty only where it comes from an error with no known remedy."""
        waived = waivable and (check in self._waived or _PART_OF.get(check) in self._waived)
        if waivable and not waived:
            advice = "; ".join(filter(None, (advice, f"to accept this, add {check} to `waive`")))
        if not waived:
            advice = advice or WHEN_REPAIRED
        self._add(Finding(check, "waived" if waived else "error", host, message, advice))

    def warn(self, check: str, message: str, host: str | None = None, advice: str = "") -> None:
        self._add(Finding(check, "warning", host, message, advice))

    def attempt(self, check: str, look: Callable[[], R]) -> R | None:
        """Returns what `look` returns. If it fails, records the error as a finding and returns None."""
        return self.attempt_each(check, lambda _: look(), [None]).get(None)

    def attempt_each(self, check: str, look: Callable[[T], R], items: Iterable[T]) -> dict[T, R]:
        """Does what `attempt` does for several items in parallel. Those that fail are left out."""
        if check not in self.checked:
            self.checked.append(check)
        results = {}
        items = list(items)
        for item, result in zip(items, attempt_each(look, items), strict=True):
            if isinstance(result, Stopped):
                raise result
            if isinstance(result, Transient):
                self._passing.add((result.what, result.host))
            if isinstance(result, LiftError):
                self.fail(check, result.what, result.host, advice=result.advice)
            else:
                results[item] = result
        return results

    @property
    def may_pass(self) -> bool:
        """Whether there are errors, and all are of a kind that may pass, such as a dropped connection."""
        return bool(self.errors) and all((e.message, e.host) in self._passing for e in self.errors)

    def require_none(self) -> None:
        """Raises Refused, with every error, if there is one."""
        if self.errors:
            kind = PassingFault if self.may_pass else Refused
            error = kind(
                "preflight failed:\n" + "\n".join(f"  {finding}" for finding in self.errors),
                advice="do what each finding says in its brackets, and run this again",
            )
            error.details = self.to_json()
            raise error

    @property
    def summary(self) -> str:
        failed = sorted({finding.check for finding in self.errors})
        return f"Preflight failed: {', '.join(failed)}." if failed else "Preflight passed."

    @property
    def parts(self) -> list[Part]:
        """What is shown of the findings."""
        failed = {finding.check for finding in self.errors}
        passed = [check for check in self.checks if check not in failed]
        warnings = [
            f"{f}. This is waived." if f.level == "waived" else str(f) for f in self.all if f.level != "error"
        ]
        listings = (
            Lines("Refused", list(map(str, self.errors)), "lead"),
            Lines("Warnings", warnings),
            Lines("Checks that passed", [", ".join(passed)] if passed else [], "detail"),
        )
        parts: list[Part] = [listing for listing in listings if listing.lines]
        if self.details.auth:
            parts += self.details.auth.parts
        if len(unowned := self.details.unowned_prefixes or []) > MOST_UNOWNED_SHOWN:
            columns = ("Prefix", "Keys", "Likely", "Policy")
            parts.append(Table("Prefixes with no owner", columns, [one.row for one in unowned], "detail"))
        if self.details.readiness:
            rows = [answer.row for answer in self.details.readiness]
            parts.append(Table("Readiness checks", ("Host", "Check", "Now", "Afterwards"), rows, "detail"))
        return parts

    def _add(self, finding: Finding) -> None:
        if finding not in self.all:
            self.all.append(finding)

    def to_json(self) -> dict[str, Any]:
        return {"checks": self.checks, "findings": list(map(asdict, self.all)), **self.details.model_dump()}
