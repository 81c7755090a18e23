"""The `rollback` command."""

from dataclasses import dataclass
from typing import Annotated

from etcdlift.base import Refused
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.cluster.state.policy import Policy
from etcdlift.operations.operation import Approved, Operation, Option
from etcdlift.operations.rollback.plan import RollbackPlan, make_plan
from etcdlift.operations.rollback.rollback import run_to_undo
from etcdlift.operations.rollback.words import RollbackResult
from etcdlift.run.run import Run


@dataclass(frozen=True)
class RollbackOperation(Operation[RollbackResult]):
    """Undoes the open or last run, from wherever it stands. Run it again to resume."""

    NAME = "rollback"
    POLICY = Policy(starts_beside_open_run=True, undoes_runs=True, tolerates_joined_hosts=True)

    discard_writes: Annotated[
        bool, Option("Go on although the writes that clients have made since will be lost.")
    ] = False
    approved: Approved = False
    keep_writes: Annotated[
        bool, Option("Carry the writes that clients have made since back, to v2 or to the older etcd.")
    ] = False
    wave: Annotated[
        int | None,
        Option(
            "When writes are kept: take only this wave back to v2, and leave etcd's release and configs.", "N"
        ),
    ] = None

    def record_flags(self, run: Run) -> None:
        """Keeps the flags in the run's record. A rollback that has begun goes on as it began."""
        record = run.record
        if self.keep_writes and self.discard_writes:
            what = "--keep-writes and --discard-writes contradict each other"
            raise Refused(what, advice="give one of them")
        if self.wave is not None and not self.keep_writes:
            advice = "add --keep-writes, or leave out --wave"
            raise Refused("--wave works only with --keep-writes", advice=advice)
        if self.discard_writes and "run" not in record.target:  # it had no cut-over or hop to undo
            record.target.pop("keep_writes", None)
        if record.keeps_writes:
            if self.discard_writes or self.wave not in (None, record.target.get("wave")):
                advice = "finish it with `etcdlift rollback`, or use `etcdlift restore`"
                raise Refused(f"run {record.id} has begun to roll back with other flags", advice=advice)
        elif self.keep_writes and run.recorded:
            advice = "finish it with `etcdlift rollback`; it backs up the writes that it discards"
            raise Refused(f"run {record.id} has begun to roll back without --keep-writes", advice=advice)
        elif self.keep_writes:
            record.target |= {"keep_writes": True, "wave": self.wave}
        elif self.discard_writes:
            record.target["discard_writes"] = True

    def plan(self, run: Run, keep_writes_of: RunRecord | None = None) -> RollbackPlan | None:
        """Plans to undo `keep_writes_of`, or else the open or last run. Returns None if there is none."""
        if keep_writes_of:
            return make_plan(run, keep_writes_of, "kept")
        if record := run_to_undo(run.journal):
            return make_plan(run, record, "discarded" if run.record.may_discard_writes else "refused")
        return None
