"""Recovers the changes that a killed run left unfinished."""

from etcdlift.cluster.state.journal import RunRecord
from etcdlift.run.outage import Outage
from etcdlift.run.run import Change, Run


def changes_of(record: RunRecord) -> list[Change]:
    """Returns the run's changes that have not been undone, oldest first."""
    return record.all_of(Change)


def loose_ends(record: RunRecord) -> list[Change]:
    """Returns the unfinished changes that have a way to be settled."""
    return [c for c in changes_of(record) if c.state == "started" and _can_be_settled(c)]


def _can_be_settled(change: Change) -> bool:
    if isinstance(change, Outage):
        return not change.is_resumed_by_its_flow
    return type(change).settle is not Change.settle


def settle(run: Run, ends: list[Change], *, before_undo: bool = False) -> None:
    run.is_settling = True
    try:
        with run.uninterrupted():
            for change in reversed(ends):
                if change.state == "started":
                    run.changed = True
                    (change.settle_before_undo if before_undo else change.settle)(run)
    finally:
        run.is_settling = False


def wind_down(run: Run, since: float = 0) -> bool:
    """Settles this run's own changes that began after `since`. Returns whether there were any.

    Half a restore, or half a rollback that discards writes, can only be finished.
    """
    if run.record.policy.goes_back and not run.record.keeps_writes:
        return False
    ends = [change for change in loose_ends(run.record) if change.started >= since]
    settle(run, ends)
    return bool(ends)
