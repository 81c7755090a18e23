"""What a rehearsal did and found, with the copy's paths as the real hosts would have them."""

import dataclasses
import re
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, cast

from pydantic import Field

from etcdlift.base import LiftError, some
from etcdlift.operations.migration.words import MigrationFields
from etcdlift.operations.rehearsal.private_copy import PrivateCopy
from etcdlift.operations.rehearsal.programs import Programs
from etcdlift.operations.rehearsal.settings import left_out
from etcdlift.operations.repair.purge_operation import PurgeResult
from etcdlift.operations.result import ConfigChange
from etcdlift.operations.upgrade.conclusion import UpgradeResult
from etcdlift.operations.upgrade.plan_result import PlannedHop, PlanResult
from etcdlift.report.outcome import Diff, Lines, Table
from etcdlift.report.result import Fields, Result

Stage = Literal["restore", "upgrade", "verify", "rollback"]
T = TypeVar("T")
_STAGES: dict[Stage, str] = {
    "restore": "Restore of the backup",
    "upgrade": "Upgrade",
    "verify": "Verification",
    "rollback": "Rollback",
}
_FROM_THE_PLAN = ("findings", "migration", "leases", "actions", "client_changes", "config_drift", "hops")
_FROM_THE_UPGRADE = ("findings", "migration", "leases", "downtime", "release", "purge")
_TITLES_SHOWN = ("Warnings", "Keys", "Leases", "Where each TTL")
_NEVER_SHOWN = (
    "your hosts' units, containers, certificates, disks and network, and nodes; `etcdlift plan` checks those",
    "your applications: no client ran, so none was paused, started on v3 or asked whether it is ready",
    "writers, readers and watchers that nobody listed; `etcdlift v2-usage` finds those",
    "your times: these are of one machine with no load, and the downtime lacks the clients' stop and start",
)


@dataclass(frozen=True)
class Fault:
    """Something that the real cluster would meet too, as far as a copy can tell."""

    stage: Stage
    what: str
    host: str | None = None
    advice: str = ""
    check: str | None = None  # the name of a preflight check

    def lines(self) -> list[str]:
        check = f"[{self.check}] " if self.check else ""
        host = f"{self.host}: " if self.host else ""
        first, *rest = self.what.split("\n")
        if self.advice:
            rest.append(f"Next: {self.advice}")
        return [f"{_STAGES[self.stage]}: {check}{host}{first}", *(f"  {line}" for line in rest)]


@dataclass
class Rehearsal:
    """What the stages have found so far."""

    backup: str = ""
    keeps_writes: bool = False  # in its rollback
    programs: list[Programs] = field(default_factory=list)  # the first are those that the copy starts on
    seconds: dict[Stage, float] = field(default_factory=dict)  # of the stages that were begun
    faults: list[Fault] = field(default_factory=list)

    @property
    def substitutes(self) -> list[Programs]:
        """The programs of another release than the one that the real cluster would run."""
        return [found for found in self.programs if found.used != found.wanted]

    def target_for_copy(self, to: str | None) -> str | None:
        """Returns the copy's `--to`. An exact release gives way to the one that stands in for it."""
        used = {str(found.wanted): str(found.used) for found in self.programs}
        return used.get((to or "").strip().removeprefix("v"), to)

    def verdict(self, stage: Stage) -> str:
        if any(fault.stage == stage for fault in self.faults):
            return "failed"
        return "passed" if stage in self.seconds else "not run"

    def add_result(self, stage: Stage, result: Result) -> None:
        if not result.ok:
            self.faults.append(Fault(stage, result.summary))

    def add_error(self, stage: Stage, error: LiftError) -> None:
        """Takes each finding of a failed preflight as a fault of its own."""
        findings = error.details.get("findings")
        errors = [f for f in findings if f["level"] == "error"] if isinstance(findings, list) else []
        found = [Fault(stage, f["message"], f["host"], f["advice"], f["check"]) for f in errors]
        # The advice on resuming and rolling back is true only of the copy.
        advice = error.advice if error.remedy is None else error.remedy
        self.faults += found or [Fault(stage, error.what, error.host, advice)]


class ReleaseUsed(Fields):
    wanted: str
    used: str
    origin: str = Field(serialization_alias="from")


class RehearsalReport(Fields):
    backup: str
    members: int
    releases: list[ReleaseUsed]
    stages: dict[Stage, str]
    seconds: dict[Stage, float]
    faults: list[Fault]
    not_shown: list[str]


class RehearseResult(PurgeResult, MigrationFields):
    """Some fields of the plan and of the result of the copy's upgrade, and how each stage went."""

    IS_OF_A_COPY = True

    actions: list[str] | None = None
    client_changes: list[ConfigChange] | None = None
    config_drift: list[ConfigChange] | None = None
    hops: list[PlannedHop] | None = None
    release: str | None = None
    rehearsal: RehearsalReport | None = None

    def add_rehearsal(
        self, found: Rehearsal, copy: PrivateCopy, plan: PlanResult | None, upgraded: UpgradeResult | None
    ) -> None:
        """`plan` and `upgraded` are the copy's. Each is None if its upgrade did not come that far."""
        planned = plan or PlanResult()
        for source, names in ((planned, _FROM_THE_PLAN), (upgraded or UpgradeResult(), _FROM_THE_UPGRADE)):
            for name in source.model_fields_set.intersection(names):
                setattr(self, name, as_on_hosts(getattr(source, name), copy))
        rows = [(str(p.wanted), str(p.used), p.origin) for p in found.programs]
        report = RehearsalReport(
            backup=found.backup,
            members=len(copy.hosts),
            releases=[ReleaseUsed(wanted=wanted, used=used, origin=origin) for wanted, used, origin in rows],
            stages={name: found.verdict(name) for name in _STAGES},
            seconds={name: round(seconds, 1) for name, seconds in found.seconds.items()},
            faults=found.faults,
            not_shown=_limits(found, copy),
        )
        # The result's tables have the leases that were granted, and the plan's diffs include the hops'.
        parts = [part for part in (upgraded or planned).parts if part.title.startswith(_TITLES_SHOWN)]
        parts += [part for part in planned.parts if isinstance(part, Diff) or part.title == "Steps"]
        parts.append(Table("Releases", ("Yours", "The copy's", "From"), rows))
        parts.append(self._times(found))
        parts.append(Lines("What a copy cannot show", report.not_shown))
        if found.faults:
            parts.append(Lines("What would fail", [line for f in found.faults for line in f.lines()], "lead"))
        self.ok = not found.faults
        self.summary = as_on_hosts(_summary(found, had_work=plan is not None), copy)
        self.rehearsal = as_on_hosts(report, copy)
        self.parts += as_on_hosts(parts, copy)

    def _times(self, found: Rehearsal) -> Table:
        rows = []
        for stage, title in _STAGES.items():
            seconds = f"{found.seconds[stage]:.1f}" if stage in found.seconds else ""
            rows.append((title, found.verdict(stage), seconds))
            if stage == "upgrade" and self.downtime:
                rows.append(("of that, the clients' downtime", "", f"{self.downtime.seconds:.1f}"))
        return Table("Measured on this machine", ("Stage", "Result", "Seconds"), rows)


def as_on_hosts(value: T, copy: PrivateCopy) -> T:
    """Returns text, or whatever holds text, without the folders that stand for the hosts' roots."""
    roots = re.compile("|".join(rf"{re.escape(str(root))}(?=/)" for root in copy.roots))

    def cleaned(item: Any) -> Any:
        if isinstance(item, str):
            return roots.sub("", item)
        if isinstance(item, dict):
            return {key: cleaned(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return type(item)(map(cleaned, item))
        if isinstance(item, Fields):
            given = {name: getattr(item, name) for name in item.model_fields_set}
            return item.model_copy(update=cleaned(given))
        if dataclasses.is_dataclass(item):
            return cast(Any, type(item))(**cleaned(vars(item)))
        return item

    return cast(T, cleaned(value))


def _summary(result: Rehearsal, had_work: bool) -> str:
    if faults := result.faults:
        first = faults[0].lines()[0]
        more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        summary = f"The rehearsal on a copy of {result.backup} failed{more}. {first.rstrip(':.')}."
    elif had_work:
        back = "rolled back" if "rollback" in result.seconds else "purged, which no rollback undoes"
        back += " by --keep-writes" if result.keeps_writes else ""
        summary = f"The rehearsal on a copy of {result.backup} passed: upgraded, verified and {back}."
    else:
        summary = f"The backup {result.backup} was restored and verified. An upgrade has nothing to do."
    if others := [f"{p.used} for {p.wanted}" for p in result.substitutes]:
        summary += f" It ran etcd {', and '.join(others)}, which was not to be had."
    return summary


def _limits(result: Rehearsal, copy: PrivateCopy) -> list[str]:
    limits = list(_NEVER_SHOWN)
    if result.keeps_writes:
        limits.append("whether what your clients will write to v3 can be carried back to v2")
    settings = copy.settings.values()
    if flags := {flag for own in settings for flag in left_out(own.running | own.next_start)}:
        limits.append(f"these settings, which may name an address, a file or a secret: {some(flags)}")
    if any(own.from_files_alone for own in settings):
        limits.append("etcd's command-line flags, which a backup from an earlier etcdlift does not hold")
    if copy.lacking:
        limits.append(f"the configs of {some(set(copy.lacking))}, which the backup lacks")
    limits += [f"etcd {p.wanted} itself: {p.used} ran in its place" for p in result.substitutes]
    return limits
