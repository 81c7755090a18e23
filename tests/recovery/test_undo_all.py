"""The undo loop: what it marks as undone, and after which errors it goes on."""

from types import SimpleNamespace

import pytest

from etcdlift.base import LiftError, Refused, Stopped, Transient
from etcdlift.run.all_members import StartEtcd, StopEtcd
from etcdlift.run.swap_data import SwapData
from etcdlift.run.undo import undo_all


def undo_with(error, tolerated):
    """Undoes three changes, of which the second raises `error`. Returns what came of it."""
    tried = []
    marked = []

    def undo(change):
        tried.append(change.kind)
        if error and isinstance(change, SwapData):
            raise error

    run = SimpleNamespace(mark_undone=lambda change: marked.append(change.kind))
    errors = undo_all(run, [StartEtcd(), None, SwapData(), StopEtcd()], undo=undo, tolerated=tolerated)
    return tried, marked, errors


def test_each_change_is_marked_in_the_order_given():
    kinds = [StartEtcd.KIND, SwapData.KIND, StopEtcd.KIND]
    assert undo_with(None, {}) == (kinds, kinds, [])


def test_after_a_tolerated_error_the_rest_is_undone_but_not_marked():
    error = Transient("out of reach")
    tried, marked, errors = undo_with(error, {SwapData: Transient})
    assert (len(tried), marked, errors) == (3, [StartEtcd.KIND], [error])


@pytest.mark.parametrize(
    ("error", "tolerated"),
    [
        (Refused("no", advice="wait"), {SwapData: Transient}),
        (Transient("out of reach"), {StopEtcd: LiftError}),
        (Stopped("the lock is lost"), {SwapData: LiftError}),
    ],
)
def test_any_other_error_ends_it(error, tolerated):
    with pytest.raises(type(error)):
        undo_with(error, tolerated)
