"""The `reattach-ttls` command: its plan, its result and their words."""

from dataclasses import astuple, dataclass, fields

from etcdlift.base import counted, some
from etcdlift.operations.operation import Approved, Operation
from etcdlift.operations.repair.reattach import Repair, RuleLeases
from etcdlift.operations.result import RunResult
from etcdlift.report.outcome import Lines, Outcome, Part, Table
from etcdlift.run.run import Run


class ReattachResult(RunResult):
    leases: list[RuleLeases] | None = None
    leased: int | None = None
    gone_from_v2: list[str] | None = None
    dropped: list[str] | None = None
    unknown_life: list[str] | None = None

    def add_repair(self, repair: Repair) -> None:
        counts = repair.counts
        self.leases = list(counts.rules.values())
        self.leased = repair.leased
        self.gone_from_v2 = _first_keys(counts.gone_from_v2)
        self.dropped = _first_keys(counts.dropped)
        self.unknown_life = _first_keys(counts.unknown_life)
        self.parts += _parts(repair)


@dataclass(frozen=True)
class ReattachTtlsOperation(Operation[ReattachResult]):
    """Leases the keys that should expire on a cluster that another tool migrated. Clients keep running."""

    NAME = "reattach-ttls"

    approved: Approved = False

    def plan(self, run: Run) -> Repair:
        return Repair(run.cluster)


def plan_words(repair: Repair) -> Outcome:
    summary = "Nothing to do: no key lacks a lease."
    if repair.counts.due:
        summary = f"Lease {counted(repair.counts.due, 'key')}, which will then expire."
    return Outcome(summary, parts=_parts(repair))


def _parts(repair: Repair) -> list[Part]:
    counts = repair.counts
    columns = [field.name.replace("_", " ").capitalize() for field in fields(RuleLeases)]
    rows = [[rule.prefix or "(no rule)", *astuple(rule)[1:]] for rule in counts.rules.values()]
    parts: list[Part] = [Table("Leases (TTLs in seconds)", columns, rows)]
    listed = {
        "gone from v2, and permanent in v3 unless you add a rule": counts.gone_from_v2,
        "hidden keys that v2 has and v3 lacks": counts.dropped,
        "left without a lease, since they may be meant to last": counts.unknown_life,
    }
    notes = [f"{what}: {some(keys)}" for what, keys in listed.items() if keys]
    if not repair.v2_served:
        notes.insert(0, "the v2 API is off, so no remaining life is known and only rules apply")
    if notes:
        parts.append(Lines("Notes", notes))
    return parts


def _first_keys(keys: list[bytes]) -> list[str]:
    return [key.decode(errors="backslashreplace") for key in keys[:100]]
