"""The `defrag` command."""

from dataclasses import dataclass
from typing import Annotated, Any

from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.operation import Approved, Operation, Option
from etcdlift.operations.result import RunResult
from etcdlift.operations.upkeep.defrag import read_request


@dataclass(frozen=True)
class DefragOperation(Operation[RunResult]):
    """Defragments one member at a time, clears NOSPACE and proves a write. Run it again to resume."""

    NAME = "defrag"
    POLICY = Policy(starts_beside_open_run=True, is_routine=True, only_restarts=True)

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
