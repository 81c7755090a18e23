"""Decides which slow tests a commit runs."""

import zlib
from typing import NamedTuple

TURNS = 9
CHEAP = 3  # seconds; such tests run on every commit


class Batch(NamedTuple):
    """Tests that run together or not at all, since they share a lab. Most batches are one test."""

    tests: tuple[str, ...]
    seconds: int
    is_timed: bool = True  # if not, the table of durations lacks a test, and `seconds` is a guess


class Turn(NamedTuple):
    required: list[Batch]
    if_time_allows: list[Batch]


def turn_of(commit, batches):
    """Deals hands of equal time. A commit runs its own, and every third one after it as time allows."""
    required = [batch for batch in batches if batch.seconds <= CHEAP]
    hands = _dealt([batch for batch in batches if batch not in required])
    required += hands[commit % TURNS]
    optional = [batch for step in range(3, TURNS, 3) for batch in hands[(commit + step) % TURNS]]

    others = sorted((batch for batch in batches if batch not in required), key=_cost)
    while 3 * _count(required) < _count(batches):
        required.append(others.pop(0))
    optional = [batch for batch in optional if batch not in required]
    return Turn(required, sorted(optional, key=_cost, reverse=True))


def _dealt(batches):
    """A test that is not timed yet gets its hand by its name, so that it moves no other test's turn."""
    hands = [[] for _ in range(TURNS)]
    timed = [batch for batch in batches if batch.is_timed]
    for batch in sorted(timed, key=_cost, reverse=True):
        lightest = min(hands, key=lambda hand: sum(held.seconds for held in hand))
        lightest.append(batch)
    for batch in batches:
        if not batch.is_timed:
            hands[zlib.crc32(batch.tests[0].encode()) % TURNS].append(batch)
    return hands


def _cost(batch):
    return batch.seconds, batch.tests


def _count(batches):
    return sum(len(batch.tests) for batch in batches)
