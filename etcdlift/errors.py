"""Every failure that etcdlift expects. The class decides whether a task is tried again."""

import copyreg
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from etcdlift.report.result import Result

WHEN_REPAIRED = "run the same command again once the cause is gone"  # for a fault that has no known remedy


class LiftError(Exception):
    """A failure that says what failed, where, the state it left and what to run next."""

    def __init__(self, what: str, *, host: str | None = None, state: str = "", advice: str = "") -> None:
        super().__init__(what)
        self.what = what
        self.host = host
        self.state = state
        self.advice = advice
        self.changed = False  # set by the flow once the run has changed something
        self.outage = False  # set by the flow if clients are stopped or quorum is lost
        self.facts: list[str] = []  # the sentences of `state`, once the flow has completed it
        self.remedy: str | None = None  # `advice` as it was before the flow added how to resume
        self.details: dict[str, object] = {}  # extra fields for --json
        self.may_be_retried = True  # if it is a Transient; False once a step has had its tries

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets Prefect store it. Python would call the class with `what` alone."""
        return copyreg.__newobj__, (type(self), *self.args), vars(self)  # type: ignore[attr-defined]

    @property
    def exit_status(self) -> int:
        return 1 if self.changed else 2

    @property
    def headline(self) -> str:
        return f"{self.host}: {self.what}" if self.host else self.what

    def __str__(self) -> str:
        lines = [self.headline]
        if self.state:
            lines.append(f"State: {self.state}")
        if self.advice:
            lines.append(f"Next: {self.advice}")
        return "\n".join(lines)


class Refused(LiftError):
    """Going on would be unsafe or the input is wrong. Trying again cannot help, so each has a remedy.

    `advice` names the command that repairs it, or says what the operator must do.
    """

    def __init__(self, what: str, *, advice: str, host: str | None = None, state: str = "") -> None:
        super().__init__(what, host=host, state=state, advice=advice)


class BadFile(Refused):
    """A file that cannot be understood. Without `advice`, the cause says what is to be corrected."""

    def __init__(self, source: str, line: int | None, cause: str, *, advice: str = "") -> None:
        where = f"{source}, line {line}" if line else source
        super().__init__(f"{where}: {cause}", advice=advice or f"correct {source}, and run this again")


class Locked(Refused):
    """Another run holds the cluster's lock."""

    by_watchdog = False  # that run has died, and its watchdog lets go as soon as nothing is left stopped


class NotOk(LiftError):
    """The work came to its end, and found something wrong. `result` has all that it found."""

    def __init__(self, result: "Result") -> None:
        super().__init__(result.summary)
        self.result = result


class Transient(LiftError):
    """A fault that may pass, such as a dropped connection or an election."""


class Unreachable(Transient):
    """SSH could not reach the host."""


class Stopped(LiftError):
    """The run was asked to stop, or lost its lock, and did so at a safe point."""
