"""The numbers at which replaced data starts, and those that a run must end above."""

import pytest

from etcdlift.run.served import SLACK, Numbers, Served, due, start_above

NOW = 1_800_000_000
KNOWN = Numbers(v2=500, v3=70)


def test_data_starts_just_above_todays_numbers():
    assert start_above(Numbers(v2=900, v3=80), KNOWN, 10, NOW) == Numbers(v2=910, v3=90)


def test_a_v2_store_that_is_not_served_has_not_gone_back():
    assert start_above(Numbers(v3=80), KNOWN, 10, NOW) == Numbers(v2=510, v3=90)


@pytest.mark.parametrize("today", [None, Numbers(v2=900, v3=1), Numbers(v2=4, v3=80)])
def test_the_clock_stands_in_for_numbers_that_are_lost_or_have_gone_back(today):
    first = start_above(today, KNOWN, 10, NOW)
    an_hour_later = start_above(today, KNOWN, 10, NOW + 3600)
    assert first.v2 == first.v3 > 10**9
    assert an_hour_later.v3 - first.v3 > 3600 * 50_000


@pytest.mark.parametrize(
    ("versions", "stores", "expected"),
    [
        (Numbers(), set(), Numbers(v2=100, v3=5000)),
        (Numbers(v2=100), {"v2"}, Numbers(v2=100, v3=5000)),
        (Numbers(v3=5000), {"v3"}, Numbers(v2=100, v3=5000)),
        (Numbers(v3=5000), {"v2"}, Numbers(v2=5000 + SLACK, v3=5000)),
        (Numbers(v2=9000), {"v3"}, Numbers(v2=100, v3=9000)),
    ],
)
def test_resource_versions_follow_kubernetes_to_the_other_store(versions, stores, expected):
    assert due(Served(numbers=Numbers(v2=100, v3=5000), resource_versions=versions), stores) == expected
