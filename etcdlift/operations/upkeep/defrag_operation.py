"""The `defrag` command."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from etcdlift.cluster.state.policy import Policy
from etcdlift.etcd.limits import format_size, roomy_quota
from etcdlift.operations.operation import Approved, ChangingOperation, Option
from etcdlift.operations.result import RunResult
from etcdlift.operations.upkeep.defrag import DefragPlan, plan_defrag, read_request
from etcdlift.operations.upkeep.defrag_member import Space
from etcdlift.report.outcome import Table
from etcdlift.report.result import Fields
from etcdlift.run.run import Run

_CROWDED = 0.8  # of the quota


class Database(Fields):
    """A member's database, with its sizes in bytes."""

    name: str
    route: Literal["offline", "online"] | None  # None if it was left alone
    before: int
    after: int
    quota: int


class DefragResult(RunResult):
    compacted_to: int | None = None
    members: list[Database] | None = None
    alarm_cleared: bool | None = None

    def conclude(self, plan: DefragPlan, after: Sequence[Space], disarmed: bool) -> None:
        """Takes in the databases' sizes at the end of the run, and whether an alarm was cleared."""
        self.add_findings(plan.findings, show=False)
        self.alarm_cleared = disarmed
        self.members = []
        rows = []
        crowded = []
        for (member, old), new in zip(plan.spaces.items(), after, strict=True):
            route = plan.route(member)
            self.members.append(
                Database(name=member.name, route=route, before=old.size, after=new.size, quota=new.quota)
            )
            rows.append(
                (member.name, route or "left alone", *map(format_size, (old.size, new.size, new.quota)))
            )
            if new.in_use >= _CROWDED * new.quota:
                crowded.append(
                    f"{member.name} still fills {new.in_use / new.quota:.0%} of its quota: "
                    f"raise it with `etcdlift defrag CLUSTER --quota {roomy_quota(new.size)}`"
                )
        self.parts.append(Table("Databases", ("Host", "Route", "Before", "After", "Quota"), rows))
        self.leave_to_operator(crowded)
        freed = format_size(max(0, sum(one.before - one.after for one in self.members)))
        self.summary = f"Gave back {freed} in all." if plan.members else "Nothing is worth defragmenting."
        if plan.quota:
            self.summary += f" The quota is {format_size(plan.quota)}."
        self.summary += (
            " The NOSPACE alarm is cleared, and etcd takes writes." if disarmed else " etcd takes writes."
        )


@dataclass(frozen=True)
class DefragOperation(ChangingOperation[DefragResult]):
    """Defragments one member at a time, clears NOSPACE and proves a write. Run it again to resume."""

    NAME = "defrag"
    POLICY = Policy(starts_beside_open_run=True, is_routine=True, only_restarts=True, destroys_no_write=True)

    compact: Annotated[
        bool, Option("First discard the history of v3, and keep only the present revision.")
    ] = False
    quota: Annotated[
        str | None, Option("Also raise the backend quota to this size, such as 4GiB.", "SIZE")
    ] = None
    above: Annotated[
        int | None,
        Option(
            "Take only the members of whose database this percentage is free. By default all are taken.",
            "PERCENT",
        ),
    ] = None
    approved: Approved = False

    def check(self) -> None:
        read_request(self.compact, self.quota, self.above)

    @property
    def target(self) -> dict[str, Any]:
        return {"compact": self.compact or None, "quota": read_request(self.compact, self.quota, self.above)}

    def plan(self, run: Run) -> DefragPlan:
        return plan_defrag(run, self.above)
