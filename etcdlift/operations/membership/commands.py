"""The commands that change who is a member."""

from dataclasses import dataclass
from typing import Annotated

from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.operation import Approved, Operation, Option
from etcdlift.operations.result import RunResult


@dataclass(frozen=True)
class ScaleUpOperation(Operation[RunResult]):
    """Joins the hosts under `etcd.new_hosts`, one at a time. Run it again to resume."""

    NAME = "scale-up"
    POLICY = Policy(tolerates_joined_hosts=True)

    approved: Approved = False


@dataclass(frozen=True)
class ReplaceMemberOperation(Operation[RunResult]):
    """Removes a member, sets its data aside, and adds it again. Run it again to resume."""

    NAME = "replace-member"
    POLICY = Policy(
        starts_beside_open_run=True, is_repair=True, tolerates_odd_member=True, tolerates_stray_host=True
    )

    host: Annotated[
        str, Option("The member's host, by its name in the cluster file.", "HOST", positional=True)
    ]
    approved: Approved = False


@dataclass(frozen=True)
class RemoveMemberOperation(Operation[RunResult]):
    """Takes a member, dead or alive, out of the cluster for good. Run it again to resume."""

    NAME = "remove-member"
    POLICY = Policy(
        starts_beside_open_run=True, is_repair=True, tolerates_odd_member=True, tolerates_unlisted_member=True
    )

    host: Annotated[
        str,
        Option(
            "The member's host, by its name in the cluster file, or else the member's id.",
            "HOST",
            positional=True,
        ),
    ]
    approved: Approved = False
