"""Which keys the requests in a raft log leave behind."""

import pytest

from etcdlift.etcd.records import V2Request
from etcdlift.etcd.v2_replay import replayed

BEFORE = 50  # v2's index before the requests


def ask(method, path, value=b"", **fields):
    return V2Request(method=method, path=b"/1" + path, value=value, **fields)


SET = ask(b"PUT", b"/d/k", b"one")
MAY_DELETE = ask(b"DELETE", b"/d/k", prev_index=BEFORE + 1)


@pytest.mark.parametrize(
    ("requests", "left"),
    [
        ([SET, ask(b"PUT", b"/d/k", b"two")], {"/d/k": "two"}),
        ([ask(b"PUT", b"/d/\xfc", b"\xff")], {"/d/\udcfc": "\udcff"}),
        ([ask(b"POST", b"/d", b"queued")], {"/d/00000000000000000100": "queued"}),
        ([ask(b"PUT", b"/d/sub", dir=1)], {}),
        ([ask(b"PUT", b"/d/k", refresh=1)], {}),
        # The earlier requests decide a condition.
        ([SET, ask(b"PUT", b"/d/k", b"two", prev_exist=0)], {"/d/k": "one"}),
        ([SET, ask(b"PUT", b"/d/k", b"two", prev_value=b"other")], {"/d/k": "one"}),
        ([SET, ask(b"PUT", b"/d/k", b"two", prev_value=b"one")], {"/d/k": "two"}),
        ([SET, ask(b"PUT", b"/d/k", b"two", prev_index=BEFORE)], {"/d/k": "one"}),
        ([ask(b"PUT", b"/d/k", b"two", prev_index=BEFORE + 1)], {}),
        ([SET, ask(b"DELETE", b"/d/k")], {}),
        ([SET, ask(b"DELETE", b"/d/k", prev_value=b"one")], {}),
        ([SET, ask(b"DELETE", b"/d/k", prev_value=b"other")], {"/d/k": "one"}),
        ([SET, ask(b"DELETE", b"/d", recursive=1)], {}),
        ([SET, ask(b"DELETE", b"/d", dir=1)], {"/d/k": "one"}),
        # Where they do not, the last value is kept, and marked as a guess.
        ([ask(b"PUT", b"/d/k", b"two", prev_value=b"old")], {"/d/k": "two?"}),
        ([SET, MAY_DELETE], {"/d/k": "one?"}),
        ([SET, MAY_DELETE, ask(b"PUT", b"/d/k", b"two", prev_exist=0)], {"/d/k": "two?"}),
        ([SET, MAY_DELETE, SET], {"/d/k": "one"}),
    ],
)
def test_the_keys_that_are_left(requests, left):
    found = replayed(enumerate(requests, 100), BEFORE)
    assert {node.path: node.value + "?" * node.lost for node in found} == left


def test_a_refresh_keeps_the_value_and_moves_the_expiry():
    requests = [SET, ask(b"PUT", b"/d/k", refresh=1, expiration=7 * 10**9)]
    assert [(node.value, node.expires) for node in replayed(enumerate(requests), BEFORE)] == [("one", 7)]
