from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.cluster.client import Layout, Rule
from etcdlift.names import ancestors
from etcdlift.operations.keyspace.mirror import Row
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.operations.repair.purge import plan_deletes
from etcdlift.operations.repair.reattach import Life, life_of
from etcdlift.operations.usage.rules import time_to_watch
from etcdlift.spec.migration import MigrationSpec, TtlRule

MUST = Rule(TtlRule(prefix="/", ttl=-1), "", -1)
MAY = Rule(TtlRule(prefix="/", ttl=60, must_expire=False), "", 60)
MORTAL, PERMANENT = (Row(b"/k", b"old", expires, None, "/k", 1, 1) for expires in (500.0, None))


@pytest.mark.parametrize(
    ("row", "value", "lease", "rule", "maybe_lost", "life"),
    [
        (MORTAL, b"old", 0, MUST, True, Life(expires=500)),
        (MORTAL, b"old", 7, MUST, True, None),
        (MORTAL, b"new", 0, None, True, None),
        (MORTAL, b"new", 0, MUST, True, Life(rule_ttl=1)),
        (PERMANENT, b"old", 0, MUST, False, Life(rule_ttl=1)),
        (PERMANENT, b"old", 0, MAY, True, None),
        (None, b"old", 0, MAY, True, Life(rule_ttl=60)),
        (None, b"old", 0, MAY, False, None),
        (None, b"old", 0, None, True, None),
    ],
)
def test_which_keys_get_a_lease_back(row, value, lease, rule, maybe_lost, life):
    assert life_of(row, SimpleNamespace(value=value, lease=lease), rule, maybe_lost=maybe_lost) == life


def paths(*names):
    return st.lists(st.sampled_from(names), min_size=1, max_size=3).map(lambda parts: "/" + "/".join(parts))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    keys=st.sets(paths("a", "ab", "_h"), max_size=10),
    prefixes=st.dictionaries(
        paths("a", "ab", "*"), st.sampled_from(["leave", "leave", "copy", "skip"]), max_size=3
    ),
)
def test_a_purge_deletes_all_that_moved_and_nothing_that_was_left(keys, prefixes):
    spec = MigrationSpec(
        prefixes=[{"prefix": prefix, "policy": policy} for prefix, policy in prefixes.items()]
    )
    policies = Policies(Layout(), spec)
    folders = {folder for key in keys for folder in ancestors(key)[1:]}
    handlings = {
        path: policies.form(path, None if path in folders else "x").handling for path in keys | folders
    }
    nodes = {
        handling: [p for p in handlings if handlings[p] == handling]
        for handling in ("move", "directory", "skip", "fence")
    }

    planned = plan_deletes(nodes, policies, set(filter(None, map(policies.root_of, nodes["move"]))))

    gone = {path for path in handlings if {path, *ancestors(path)} & {*planned.delete, *planned.fence}}
    assert set(nodes["move"]) <= gone
    assert "leave" not in {handlings[path] for path in gone}


@pytest.mark.parametrize(
    ("reads", "seconds", "watched"),
    [(0, 0, 12), (500, 30, 12), (5, 150, 30), (1440, 86400, 65), (100, 86400, 12)],
)
def test_a_purge_watches_longer_where_the_reads_suggest_a_slow_poller(reads, seconds, watched):
    assert time_to_watch(reads, seconds) == watched
