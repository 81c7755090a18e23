"""The `purge-v2` command, and the parts of its result that an upgrade with `--purge-v2` shares."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from etcdlift.base import counted, some
from etcdlift.cluster import Client, FileEdit
from etcdlift.cluster.state.policy import Policy
from etcdlift.names import spelled_out
from etcdlift.operations.operation import Approved, ChangingOperation, Option
from etcdlift.operations.repair.protobuf import protobuf_restarts
from etcdlift.operations.repair.purge import Purge, PurgePlan
from etcdlift.operations.result import RunResult, diff_of
from etcdlift.report.outcome import Lines, Outcome, Part
from etcdlift.report.result import Fields
from etcdlift.run.run import Run


@dataclass(frozen=True)
class Purged:
    """What a purge takes out of v2, and what it leaves there."""

    keys: int
    deleted: list[str]
    fenced: list[str]
    left: list[str]
    waves: list[int]
    users: list[str]
    roles: list[str]

    @classmethod
    def of(cls, plan: PurgePlan) -> "Purged":
        return cls(
            keys=plan.keys,
            deleted=list(map(spelled_out, plan.delete)),
            fenced=list(map(spelled_out, plan.fence)),
            left=plan.left,
            waves=[wave.number for wave in plan.waves],
            users=sorted(plan.auth.users) if plan.removes_users else [],
            roles=sorted(plan.auth.roles) if plan.removes_users else [],
        )


class PurgeUndo(Fields):
    """The commands that undo a purge."""

    restore_v2: str
    return_to_v2: str | None
    words: Lines = Field(exclude=True)

    @classmethod
    def of(cls, cluster: str, backup: str, plan: PurgePlan, *, leaves_3_5: bool = False) -> "PurgeUndo":
        """`cluster` is as the operator named it."""
        restore_v2 = shlex.join(["etcdlift", "restore", cluster, backup])
        return_to_v2 = None
        lines = [
            "After this purge, `etcdlift rollback` returns to v2 only with --keep-writes.",
            f"To get the v2 keys back, with the clients staying on v3: `{restore_v2}`",
        ]
        first = plan.waves[0] if plan.waves else None
        if first and first.backup:
            return_to_v2 = shlex.join(["etcdlift", "restore", cluster, first.backup])
            whose = f"the clients of wave {first.number} and later" if first.previous else "the clients"
            lines.append(f"To put {whose} on v2 again, as before their move: `{return_to_v2}`")
        lines.append(
            "A restore restarts etcd and every listed client, and loses every application's writes since its "
            "backup, in v3 too."
        )
        if leaves_3_5:
            lines.append("Either needs etcd 3.5, to which `etcdlift rollback` goes back first.")
        return cls(restore_v2=restore_v2, return_to_v2=return_to_v2, words=Lines("Undo", lines))


class PurgeResult(RunResult):
    purge: Purged | None = None
    undo: PurgeUndo | None = None


@dataclass(frozen=True)
class PurgeV2Operation(ChangingOperation[PurgeResult]):
    """Deletes migrated data from v2 and fences it, after a verification and a fresh backup."""

    NAME = "purge-v2"
    POLICY = Policy(relies_on_backup=True)

    fence: Annotated[
        bool, Option("Leave fences in v2 even though its users are removed. Otherwise they are left anyway.")
    ] = False
    users: Annotated[bool, Option("Also remove v2's users and roles, which etcd 3.6 refuses.")] = False
    approved: Approved = False
    wave: Annotated[
        int | None,
        Option("Purge only the wave with this number, as `status` shows it. By default all are purged.", "N"),
    ] = None

    @property
    def target(self) -> dict[str, Any]:
        return {"fence": self.fence or None, "users": self.users or None, "wave": self.wave}

    def plan(self, run: Run) -> Purge:
        """Returns the purge that the run asks for. A resumed run keeps its first attempt's parameters."""
        target = run.record.target
        users = bool(target.get("users"))
        # The users go only on the way to etcd 3.6, which does not start on fences either.
        fence = bool(target.get("fence")) or not users
        return Purge(run, fence=fence, users=users, wave=target.get("wave"))


def purge_parts(plan: PurgePlan) -> list[Part]:
    """Lists what is deleted, fenced and kept."""
    auth = plan.auth
    listed = {
        f"Delete, with all under them ({counted(plan.keys, 'moved key')})": plan.delete,
        "Fence": plan.fence,
        "Leave on v2": plan.left,
    }
    if plan.removes_users:
        listed["Remove v2 users"] = list(auth.users)
        listed["Remove v2 roles"] = list(auth.roles)
    else:
        listed["Keep v2 users and roles, which etcd 3.6 refuses (see --users)"] = [*auth.users, *auth.roles]
    return [Lines(title, [some(names)]) for title, names in listed.items() if names]


def plan_words(plan: PurgePlan, edits: Mapping[Client, FileEdit], *, deletes: bool) -> Outcome:
    """Returns the plan to approve. `edits` are for the API servers that restart afterwards."""
    if not deletes:
        summary = "Have the API servers store protobuf."
    elif plan.due:
        summary = (
            "Delete the migrated data from v2. Only a restore, or a rollback that keeps writes, undoes that."
        )
    else:
        summary = "Nothing to purge."
    parts = purge_parts(plan)
    if edits:
        parts.append(Lines("What stops", [protobuf_restarts([client.name for client in edits])], "lead"))
        parts += map(diff_of, edits.values())
    return Outcome(summary, parts=parts)
