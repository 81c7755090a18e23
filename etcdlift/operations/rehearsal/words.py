"""Words a rehearsal's result, with the copy's paths as the real hosts would have them."""

import dataclasses
import re
from typing import Any, TypeVar, cast

from etcdlift.base import some
from etcdlift.operations.rehearsal.private_copy import PrivateCopy
from etcdlift.operations.rehearsal.result import Fault, Rehearsal, Stage
from etcdlift.operations.rehearsal.settings import left_out
from etcdlift.report.outcome import Diff, Lines, Outcome, Part, Table

T = TypeVar("T")
_STAGES: dict[Stage, str] = {
    "restore": "Restore of the backup",
    "upgrade": "Upgrade",
    "verify": "Verification",
    "rollback": "Rollback",
}
_FROM_THE_PLAN = ("findings", "migration", "leases", "actions", "client_changes", "config_drift", "hops")
_FROM_THE_UPGRADE = ("findings", "migration", "leases", "downtime", "release", "purge")
_NEVER_SHOWN = (
    "your hosts' units, containers, certificates, disks and network, and nodes; `etcdlift plan` checks those",
    "your applications: no client ran, so none was paused, started on v3 or asked whether it is ready",
    "writers, readers and watchers that nobody listed; `etcdlift v2-usage` finds those",
    "your times: these are of one machine with no load, and the downtime lacks the clients' stop and start",
)


def as_on_hosts(value: T, copy: PrivateCopy) -> T:
    """Returns text, or whatever holds text, without the folders that stand for the hosts' roots."""
    roots = re.compile("|".join(rf"{re.escape(str(root))}(?=/)" for root in copy.roots))

    def cleaned(item: Any) -> Any:
        if isinstance(item, str):
            return roots.sub("", item)
        if isinstance(item, dict):
            return {key: cleaned(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return list(map(cleaned, item))
        if isinstance(item, Table | Lines | Diff):
            return type(item)(**cleaned(vars(item)))
        return item

    return cast(T, cleaned(value))


def rehearsal_outcome(
    result: Rehearsal, copy: PrivateCopy, plan: Outcome | None, upgraded: Outcome | None, backup: Outcome
) -> Outcome:
    """`plan` and `upgraded` are the copy's, as far as it came. `backup` tells of one taken for it."""
    planned, done = plan or Outcome(), upgraded or Outcome()
    data = {name: planned.data[name] for name in _FROM_THE_PLAN if name in planned.data}
    data |= {name: done.data[name] for name in _FROM_THE_UPGRADE if name in done.data}
    # The result's tables have the leases that were granted, and the plan's diffs include the hops'.
    titles = ("Warnings", "Keys", "Leases", "Where each TTL")
    parts: list[Part] = [part for part in (upgraded or planned).parts if part.title.startswith(titles)]
    parts += [part for part in planned.parts if isinstance(part, Diff) or part.title == "Steps"]
    limits, downtime = _limits(result, copy), data.get("downtime", {}).get("seconds")
    parts += [_releases(result), _times(result, downtime), Lines("What a copy cannot show", limits)]
    if result.faults:
        parts.append(Lines("What would fail", [line for f in result.faults for line in _lines(f)], "lead"))
    data["rehearsal"] = {
        "backup": result.backup,
        "members": len(copy.hosts),
        "releases": [
            {"wanted": str(p.wanted), "used": str(p.used), "from": p.origin} for p in result.programs
        ],
        "stages": {name: _verdict(result, name) for name in _STAGES},
        "seconds": {name: round(seconds, 1) for name, seconds in result.seconds.items()},
        "faults": list(map(dataclasses.asdict, result.faults)),
        "not_shown": limits,
    }
    summary = as_on_hosts(_summary(result, plan is not None), copy)
    data, parts = backup.data | as_on_hosts(data, copy), backup.parts + as_on_hosts(parts, copy)
    return Outcome(summary, not result.faults, data, parts)


def _summary(result: Rehearsal, had_work: bool) -> str:
    if faults := result.faults:
        first, more = _lines(faults[0])[0], f" (and {len(faults) - 1} more)" if faults[1:] else ""
        summary = f"The rehearsal on a copy of {result.backup} failed{more}. {first.rstrip(':.')}."
    elif had_work:
        back = "rolled back" if "rollback" in result.seconds else "purged, which no rollback undoes"
        summary = f"The rehearsal on a copy of {result.backup} passed: upgraded, verified and {back}."
    else:
        summary = f"The backup {result.backup} was restored and verified. An upgrade has nothing to do."
    if others := [f"{p.used} for {p.wanted}" for p in result.programs if p.used != p.wanted]:
        summary += f" It ran etcd {', and '.join(others)}, which was not to be had."
    return summary


def _lines(fault: Fault) -> list[str]:
    where = "".join(filter(None, (fault.check and f"[{fault.check}] ", fault.host and f"{fault.host}: ")))
    first, *rest = fault.what.split("\n")
    rest += [f"Next: {fault.advice}"] if fault.advice else []
    return [f"{_STAGES[fault.stage]}: {where}{first}", *(f"  {line}" for line in rest)]


def _verdict(result: Rehearsal, stage: Stage) -> str:
    if result.failed(stage):
        return "failed"
    return "passed" if stage in result.seconds else "not run"


def _releases(result: Rehearsal) -> Table:
    rows = [(str(found.wanted), str(found.used), found.origin) for found in result.programs]
    return Table("Releases", ("Yours", "The copy's", "From"), rows)


def _times(result: Rehearsal, downtime: float | None) -> Table:
    rows: list[tuple[str, str, str]] = []
    for stage, title in _STAGES.items():
        rows.append(
            (
                title,
                _verdict(result, stage),
                f"{result.seconds[stage]:.1f}" if stage in result.seconds else "",
            )
        )
        if stage == "upgrade" and downtime is not None:
            rows.append(("of that, the clients' downtime", "", f"{downtime:.1f}"))
    return Table("Measured on this machine", ("Stage", "Result", "Seconds"), rows)


def _limits(result: Rehearsal, copy: PrivateCopy) -> list[str]:
    limits = list(_NEVER_SHOWN)
    settings = copy.settings.values()
    if flags := {flag for own in settings for flag in left_out(own.running | own.next_start)}:
        limits.append(f"these settings, which may name an address, a file or a secret: {some(flags)}")
    if any(own.from_files_alone for own in settings):
        limits.append("etcd's command-line flags, which a backup from an earlier etcdlift does not hold")
    if copy.lacking:
        limits.append(f"the configs of {some(set(copy.lacking))}, which the backup lacks")
    limits += [
        f"etcd {p.wanted} itself: {p.used} ran in its place" for p in result.programs if p.used != p.wanted
    ]
    return limits
