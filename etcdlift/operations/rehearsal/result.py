"""What a rehearsal did and found."""

from dataclasses import dataclass, field
from typing import Any, Literal

from etcdlift.base import LiftError
from etcdlift.operations.rehearsal.programs import Programs
from etcdlift.operations.rehearsal.resume import Target

Stage = Literal["restore", "upgrade", "verify", "rollback"]


@dataclass(frozen=True)
class Fault:
    """Something that the real cluster would meet too, as far as a copy can tell."""

    stage: Stage
    what: str
    host: str | None = None
    advice: str = ""
    check: str | None = None  # the name of a preflight check


@dataclass
class Rehearsal:
    backup: str = ""
    programs: list[Programs] = field(default_factory=list)  # the first are those that the copy starts on
    seconds: dict[Stage, float] = field(default_factory=dict)  # of the stages that were begun
    faults: list[Fault] = field(default_factory=list)

    def target_for_copy(self, target: Target) -> dict[str, Any]:
        """Returns the upgrade's parameters. An exact release gives way to the one that stands in for it."""
        used = {str(found.wanted): str(found.used) for found in self.programs}
        return target.model_dump() | {"to": used.get((target.to or "").strip().removeprefix("v"), target.to)}

    def failed(self, stage: Stage) -> bool:
        return any(fault.stage == stage for fault in self.faults)

    def add_error(self, stage: Stage, error: LiftError) -> None:
        """Takes each finding of a failed preflight as a fault of its own."""
        findings = error.details.get("findings")
        errors = [f for f in findings if f["level"] == "error"] if isinstance(findings, list) else []
        found = [Fault(stage, f["message"], f["host"], f["advice"], f["check"]) for f in errors]
        # What the error adds on resuming and rolling back is true only of the copy.
        advice = error.advice.partition("Otherwise run `etcdlift ")[0].removesuffix(". ")
        is_only_resume = advice.startswith("run `etcdlift ") and "again to resume" in advice
        self.faults += found or [Fault(stage, error.what, error.host, "" if is_only_resume else advice)]
