"""Recovers the changes that a killed run left unfinished."""

from etcdlift.cluster.state.journal import RunRecord
from etcdlift.run.hooks_due import run_left_due
from etcdlift.run.outage import Outage
from etcdlift.run.run import Change, Run


def changes_of(record: RunRecord) -> list[Change]:
    """Returns the run's changes that have not been undone, oldest first."""
    return record.all_of(Change)


def interrupted_changes(record: RunRecord) -> list[Change]:
    """Returns the unfinished changes that know what to do after a kill."""
    return [c for c in changes_of(record) if c.state == "started" and _can_be_recovered(c)]


def _can_be_recovered(change: Change) -> bool:
    if isinstance(change, Outage):
        return not change.is_resumed_by_its_flow
    return type(change).after_kill is not Change.after_kill


def recover_changes(run: Run, ends: list[Change], *, before_undo: bool = False) -> None:
    """Has each change that is still unfinished leave the cluster working, the last one first."""
    run.is_recovering = True
    try:
        with run.uninterrupted():
            for change in reversed(ends):
                if change.state == "started":
                    run.changed = True
                    (change.after_kill_before_undo if before_undo else change.after_kill)(run)
    finally:
        run.is_recovering = False


def can_only_be_finished(record: RunRecord) -> bool:
    """Returns whether the run has an outage that only its own flow can end, such as a restore's."""
    outages = [outage for outage in record.all_of(Outage) if outage.is_resumed_by_its_flow]
    return any(outage.state == "started" or not record.keeps_writes for outage in outages)


def leaves_something_stopped(record: RunRecord) -> bool:
    """Returns whether a run that ends now may do so."""
    return record.state == "open" and bool(interrupted_changes(record) or can_only_be_finished(record))


def recover_own_changes(run: Run) -> bool:
    """Recovers this run's own changes. Returns whether there were any.

    Half a restore, or half a rollback that discards writes, can only be finished.
    The hooks that are due run last, if what they wait for is back.
    """
    goes_back = run.record.policy.goes_back and not run.record.keeps_writes
    ends = [] if goes_back else interrupted_changes(run.record)
    try:
        recover_changes(run, ends)
    finally:
        run_left_due(run)
    return bool(ends)
