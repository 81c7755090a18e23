"""How Patroni's keys are judged around a pause."""

import json

import pytest

from etcdlift.cluster.profiles.patroni.pausing import lost_primary
from etcdlift.cluster.profiles.patroni.scope import Entry, State


def state(leader="pg1", leader_lease=7, **member):
    document = json.dumps({"state": "running", "role": "primary"} | member)
    entries = {"members/pg1": Entry(document, 1, lease=7)}
    if leader:
        entries["leader"] = Entry(leader, 1, leader_lease)
    return State("/service/orders", entries)


@pytest.mark.parametrize(
    ("before", "after", "problem"),
    [
        (state(), state(), None),
        (state(role="master"), state(role="master"), None),
        (state(), state(leader=None), "pg1 lost the leader key when the pause ended"),
        (state(), state(leader="pg2"), "pg1 lost the leader key when the pause ended"),
        (state(), state(state="stopped"), "pg1 stopped running as the primary when the pause ended"),
        (state(), state(role="replica"), "pg1 stopped running as the primary when the pause ended"),
        (state(leader=None), state(leader="pg2"), None),
        (state(role="standby_leader"), state(leader="pg2"), None),
    ],
)
def test_a_primary_must_still_lead_when_the_pause_has_ended(before, after, problem):
    assert lost_primary(before, after) == problem


@pytest.mark.parametrize(
    ("found", "holds"),
    [(state(), True), (state(leader_lease=3), False), (state(leader=None), False), (state("pg2"), False)],
)
def test_a_leader_key_counts_only_on_its_members_lease(found, holds):
    assert found.leader_holds_lease == holds
