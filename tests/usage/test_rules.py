"""The rules that tell whether a client still uses v2."""

import pytest

from etcdlift.cluster.v2_traffic import Caller, Counters
from etcdlift.etcd import records
from etcdlift.etcd.v2 import ABSENT_KEY
from etcdlift.etcd.wal import key_request
from etcdlift.operations.keyspace.mirror import Stored
from etcdlift.operations.usage import rules
from etcdlift.spec.migration import FENCE


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"method": b"PUT", "path": b"/1/a"}, "write"),
        ({"method": b"POST", "path": b"/1/a"}, "write"),
        ({"method": b"PUT", "path": b"/1/a", "refresh": 1}, "refresh"),
        ({"method": b"PUT", "path": b"/1/a", "value": FENCE.encode()}, "fence"),
        ({"method": b"DELETE", "path": b"/1/a"}, "delete"),
        ({"method": b"QGET", "path": b"/1/a"}, "read"),
        ({"method": b"SYNC"}, "sync"),
        ({"method": b"QGET", "path": b"/1" + ABSENT_KEY.encode()}, None),
        ({"method": b"PUT", "path": b"/0/version"}, None),
        ({"method": b"PUT", "path": b"/2/users/root"}, None),
    ],
)
def test_what_a_log_entry_asks_of_the_keys(fields, kind):
    request = key_request(records.Entry(index=5, data=records.V2Request(**fields).SerializeToString()))
    assert (request and request.kind) == kind


@pytest.mark.parametrize(
    ("policy", "is_directory", "expires", "modified", "use"),
    [
        ("move", False, None, 25, "busy"),
        ("move", False, 99.0, 15, "busy"),
        ("move", False, 99.0, 5, None),
        ("move", False, None, 15, None),
        ("skip", False, 99.0, 5, "expiring"),
        ("directory", True, 99.0, 5, "expiring"),
        ("skip", False, None, 15, "written"),
        ("skip", True, None, 15, None),
    ],
)
def test_which_nodes_a_purge_takes_for_in_use(policy, is_directory, expires, modified, use):
    assert rules.use_of(Stored("/a", policy, is_directory, expires, modified), cut_over=10, began=20) == use


def test_a_member_that_has_restarted_counts_its_reads_from_nothing():
    then = {"a": (1.0, 10), "b": (1.0, 10)}
    assert rules.reads_since(then, {"a": (1.0, 13), "b": (2.0, 4), "c": (1.0, 1)}) == 8


@pytest.mark.parametrize(
    ("now", "with_watches", "signs"),
    [
        (Counters(0, 5, 9, 2, 0), True, []),
        (Counters(0, 6, 0, 2, 3), True, ["3 watches on a", "1 read on a"]),
        (Counters(0, 5, 0, 3, 0), True, ["1 watch on a"]),
        (Counters(0, 5, 0, 3, 3), False, []),
    ],
)
def test_only_later_reads_and_watches_are_signs_of_a_reader(now, with_watches, signs):
    traffic = now.since(Counters(0, 5, 0, 2, 0))
    assert rules.signs_of_readers("a", traffic, with_watches=with_watches) == signs


def test_a_stranger_is_neither_a_known_host_nor_waived_for_this_check():
    callers = [Caller("m", f"127.0.0.{n}", 1, hosts) for n, hosts in enumerate([["app"], ["other"], [], []])]
    waived = rules.waived_addresses("v2-readers", ["v2-readers:127.0.0.2", "v3-watchers:127.0.0.3"])
    assert rules.strangers(callers, {"app"}, waived) == [callers[1], callers[3]]
