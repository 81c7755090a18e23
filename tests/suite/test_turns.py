"""CI's share of the slow tests."""

import re
from pathlib import Path

import pytest

from tests.suite import durations
from tests.suite.turns import TURNS, Batch, turn_of

ROOT = Path(__file__).parents[2]
BUDGET = 4200  # seconds of one worker, for the tests that a commit runs however late it is


def batches_of(seconds):
    return [Batch((f"test {number}",), each) for number, each in enumerate(seconds)]


def seconds_of(batches):
    return sum(batch.seconds for batch in batches)


@pytest.mark.parametrize(
    "seconds", [[], [50], [30] * 20, [1] * 20, [900, *[10] * 40], [5, 80, 2], range(200)]
)
@pytest.mark.parametrize("first", [0, 431])
def test_each_commit_runs_a_third_and_each_test_has_its_turn(seconds, first):
    batches = batches_of(seconds)
    turns = [turn_of(commit, batches) for commit in range(first, first + TURNS)]
    for required, optional in turns:
        assert 3 * len(required) >= len(batches)
        assert len({*required, *optional}) == len(required) + len(optional)
    assert {batch for turn in turns for batch in turn.required} == set(batches)
    assert {batch for turn in turns[:3] for part in turn for batch in part} == set(batches)


def test_a_cheap_test_runs_on_every_commit():
    batches = batches_of([3, *[0] * 20, *[30] * 20])
    assert all(batches[0] in turn_of(commit, batches).required for commit in range(TURNS))


def test_a_new_test_has_one_turn_and_moves_no_other():
    batches = batches_of([*[0] * 40, *range(10, 50)])
    new = Batch(("new",), 40, is_timed=False)
    added = []
    for commit in range(TURNS):
        before = set(turn_of(commit, batches).required)
        added += before ^ set(turn_of(commit, [new, *batches]).required)
    assert added == [new]


@pytest.mark.parametrize("commit", range(TURNS))
def test_a_share_of_the_real_tests_fits_the_budget_and_can_reach_a_third_of_their_time(commit):
    """The table's other lab tests count as slow ones here, which errs on the safe side."""
    batches = batches_of(durations.read().values())
    required, optional = turn_of(commit, batches)
    assert seconds_of(required) <= BUDGET
    assert 3 * seconds_of(required + optional) >= seconds_of(batches)


def test_the_table_names_only_files_that_exist():
    files = {re.sub("::.*", "", test) for test in durations.read()}
    assert [file for file in files if not (ROOT / file).exists()] == []
