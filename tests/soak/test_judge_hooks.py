"""The judge of hooks objects to each fault that it is there for."""

import pytest

from tests.harness.hooks import Call
from tests.soak.judge_base import Guilty
from tests.soak.judge_hooks import require_failures_heeded, require_pairs

BEFORE = Call("before_restart", "etcd1", "restart", "", "", 0)
AFTER = Call("after_restart", "etcd1", "restart", "ok", "", 0)
FAILED = BEFORE._replace(status=7)
CALLED_OFF = AFTER._replace(outcome="failed")


def judge(calls, status):
    require_pairs(calls, ["restart"], status, {})
    require_failures_heeded(calls, status, "")


@pytest.mark.parametrize(
    ("calls", "status"), [([], 0), ([BEFORE, AFTER], 0), ([FAILED, CALLED_OFF], 2), ([BEFORE], -9)]
)
def test_what_is_right_passes(calls, status):
    judge(calls, status)


@pytest.mark.parametrize(
    ("calls", "status", "verdict"),
    [
        ([BEFORE], 0, "still due"),
        ([BEFORE, BEFORE, AFTER], 1, "twice"),
        ([BEFORE._replace(command="rehearse")], 1, "has run a hook"),
        ([BEFORE, AFTER._replace(status=7)], 0, "still due"),
        ([BEFORE, AFTER._replace(status=7), BEFORE, AFTER], 0, "has failed"),
        ([FAILED, CALLED_OFF], 0, "has failed"),
        ([FAILED], 2, "not followed"),
        ([FAILED, CALLED_OFF._replace(down=" etcd1/etcd")], 2, "etcd1/etcd is down"),
    ],
)
def test_each_fault_is_found(calls, status, verdict):
    with pytest.raises(Guilty, match=verdict):
        judge(calls, status)
