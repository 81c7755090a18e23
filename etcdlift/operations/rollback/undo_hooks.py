"""The operator's hooks in a rollback, whose outage begins in the undo of one change and ends in another's."""

from collections.abc import Iterator
from contextlib import contextmanager

from etcdlift.cluster.state.journal import RunRecord
from etcdlift.operations.rollback.undo import give_up
from etcdlift.run import hooks
from etcdlift.run.outage import Outage
from etcdlift.run.run import Change, Run
from etcdlift.run.stop_writers import Undo


@contextmanager
def around_undo(run: Run, record: RunRecord, change: Change) -> Iterator[None]:
    """Goes round the undo of one change. A hook that stops the first undo ends the rollback."""
    state_before = record.state
    has_changed = run.changed
    earlier = len(run.record.changes)
    try:
        if change.undo_stops_writers:
            hooks.before(run)
        yield
    except (hooks.HookFailed, hooks.HookCancelled):
        for own in run.record.all_of(Undo):
            if own.number >= earlier:
                own.state = "undone"
        if state_before in ("open", "done"):
            give_up(run, record, "open" if state_before == "open" else "done")
            run.changed = has_changed
        run.save()
        raise
    if isinstance(change, Outage):  # its undo has started the clients
        hooks.after(run)
