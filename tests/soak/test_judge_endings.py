"""Which failures part-way the judge takes for a fault."""

from contextlib import nullcontext

import pytest

from tests.soak.judge_base import Guilty
from tests.soak.judge_endings import require_cause

MOVE = ["replace-member", "etcd1", "--with", "etcd4"]


@pytest.mark.parametrize(
    ("words", "error", "members", "is_fault"),
    [
        (MOVE, "[connected-clients] etcd1", 1, False),
        (MOVE, "[connected-clients] etcd1", 3, True),
        (MOVE, "[last-endpoint] etcd1", 1, True),
        (["remove-member", "etcd1"], "[connected-clients] etcd1", 1, True),
    ],
)
def test_only_a_lone_members_move_may_stop_for_a_connected_client(words, error, members, is_fault):
    with pytest.raises(Guilty) if is_fault else nullcontext():
        require_cause(words, {"error": error}, [], members)
