"""The one loop that undoes journalled changes, for a rollback and for an outage that is called off."""

from collections.abc import Callable, Iterable, Mapping

from etcdlift.base import LiftError, Stopped
from etcdlift.run.run import Change, Run


def undo_all(
    run: Run,
    changes: Iterable[Change | None],
    *,
    undo: Callable[[Change], None] | None = None,
    tolerated: Mapping[type[Change], type[LiftError]] = {},
) -> list[LiftError]:
    """Undoes the changes in the order given, each by `undo` or else by its own method.

    It goes on after an error that is `tolerated` for that kind of change, and returns those errors.
    From the first of them on no change is marked as undone, so that the next run undoes those again.
    """
    errors: list[LiftError] = []
    for change in filter(None, changes):
        try:
            if undo:
                undo(change)
            else:
                change.undo(run)
            if not errors and change.state != "undone":
                run.mark_undone(change)
        except LiftError as error:
            if isinstance(error, Stopped) or not isinstance(error, tolerated.get(type(change), ())):
                raise
            errors.append(error)
    return errors
