"""What a restore by prefix does with one key."""

from random import Random

import pytest

from etcdlift.etcd.lease_ids import for_deadline
from etcdlift.operations.prefix.pair import Pair, State
from etcdlift.operations.prefix.steps import Step, Steps
from etcdlift.operations.prefix.verdicts import Facts, Lease, decide

THEN = 1_800_000_000
NOW = THEN + 600
OLD = State(b"old")
NEW = State(b"new")
LEASED = State(b"old", 0xABC)
UNTOUCHED = Lease(3600, THEN + 3000)
KEPT_ALIVE = Lease(3600, NOW + 3500)
OURS = for_deadline(THEN + 1000, 1)
LOOK_ALIKE = for_deadline(THEN * 9, 1)

CASES = {
    "unchanged": (OLD, OLD, {}, "same", None),
    "deleted": (OLD, None, {}, "put back", OLD),
    "changed": (OLD, NEW, {}, "change", OLD),
    "created": (None, NEW, {}, "delete", None),
    "created on a lease": (None, LEASED, {}, "held", None),
    "given a lease by mistake": (OLD, LEASED, {}, "change", OLD),
    "given a lease by etcdlift": (OLD, State(b"old", OURS), {}, "same", None),
    "its lease is still there": (LEASED, None, {"lease": UNTOUCHED}, "put back", LEASED),
    "its lease is gone": (LEASED, None, {}, "ended", None),
    "its lease is gone, and it is permanent now": (LEASED, NEW, {}, "ended", None),
    "its lease is kept alive": (
        *(LEASED, None, {"lease": KEPT_ALIVE}),
        *("put back", State(b"old", expires=THEN + 3600)),
    ),
    "kept alive past its life of then": (LEASED, None, {"lease": Lease(300, NOW + 290)}, "ended", None),
    "a session's key": (LEASED, None, {"lease": Lease(30, NOW + 25)}, "ended", None),
    "another holds it now": (LEASED, State(b"new", 0xDEF), {"lease": UNTOUCHED}, "held", None),
    "changed on the same lease": (LEASED, State(b"new", 0xABC), {"lease": KEPT_ALIVE}, "change", LEASED),
    "migrated": (State(b"old", OURS), None, {}, "put back", State(b"old", OURS, THEN + 1000)),
    "migrated, and past its deadline": (State(b"old", for_deadline(NOW - 1, 1)), None, {}, "ended", None),
    "a client's lease that looks like ours": (State(b"old", LOOK_ALIKE), None, {}, "ended", None),
    "a TTL": (State(b"old", expires=NOW + 9), None, {}, "put back", State(b"old", expires=NOW + 9)),
    "a TTL that has run out": (State(b"old", expires=NOW - 1), None, {}, "ended", None),
    "a leader key in v2": (State(b"old", expires=THEN + 30), None, {"now": THEN + 5}, "ended", None),
    "the profile's lock": (OLD, None, {"is_lock": True}, "ended", None),
    "the profile's lock, new": (None, NEW, {"is_lock": True}, "held", None),
    "it must expire": (OLD, None, {"rule_ttl": 3600}, "put back", State(b"old", expires=NOW + 3600)),
    "it must expire soon": (OLD, None, {"rule_ttl": 10}, "ended", None),
}


@pytest.mark.parametrize("case", CASES)
def test_the_verdict(case):
    old, live, facts, verdict, wanted = CASES[case]
    assert decide(Pair("v3", b"/k", old, live), Facts(THEN, NOW)._replace(**facts)) == (verdict, wanted)


def test_a_key_that_is_named_after_its_lease_is_a_lock():
    assert decide(Pair("v3", b"/lock/abc", LEASED, None), Facts(THEN, NOW, UNTOUCHED)) == ("ended", None)


def test_a_directory_that_has_lost_its_ttl_gets_none():
    pair = Pair("v2", b"/d/", State(b"", expires=NOW + 500), State(b""))
    assert decide(pair, Facts(THEN, NOW)) == ("held", None)


def test_no_key_gets_a_longer_life_than_it_had():
    random = Random(3)
    expiring = 0
    for _ in range(2000):
        life = random.uniform(1, 2000)
        granted = int(life) + 1
        old, lease = random.choice(
            [
                (State(b"old", expires=THEN + life), None),
                (State(b"old", for_deadline(THEN + life, 1)), None),
                (LEASED, Lease(granted, NOW + random.uniform(0, granted))),
            ]
        )
        _, wanted = decide(Pair("v3", b"/k", old, random.choice([None, NEW])), Facts(THEN, NOW, lease))
        if wanted:
            expiring += 1
            assert NOW < (wanted.expires or lease.ends) <= THEN + granted + 2
    assert expiring > 500


def test_v2_steps_clear_the_way_first_and_are_the_same_backwards():
    directory = State(b"")
    in_order = [
        Step("v2", b"/a/b/key", OLD, None),
        Step("v2", b"/a/b/", directory, None),
        Step("v2", b"/a/", directory, None),
        Step("v2", b"/c/", None, directory),
        Step("v2", b"/c/d/", None, directory),
        Step("v2", b"/a", None, OLD),
        Step("v3", b"/a", NEW, LEASED),
    ]
    steps = Steps.of(reversed(in_order))
    assert list(steps) == [step._replace(number=number) for number, step in enumerate(in_order, 1)]
    assert list(steps.in_order(backwards=True)) == list(steps)[::-1]
