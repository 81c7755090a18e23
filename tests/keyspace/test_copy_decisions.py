"""The TTL and copy logic: tables, and seeded properties."""

import math
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.cluster.client import Layout
from etcdlift.etcd import lease_ids
from etcdlift.etcd.limits import Limits
from etcdlift.names import covers
from etcdlift.operations.keyspace import leases
from etcdlift.operations.keyspace.change_record import hidden_roots
from etcdlift.operations.keyspace.mirror import Row
from etcdlift.operations.keyspace.policy import Policies, clamp
from etcdlift.operations.keyspace.reconcile import Write, batched, decide, paired
from etcdlift.operations.verification.expected import (
    Expected,
    LeaseReading,
    Moment,
    digest_of,
    judge_key,
    judge_lease,
)
from etcdlift.ranges import merged
from etcdlift.spec.migration import MigrationSpec, PrefixPolicy, TtlRule

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
NOW = 1_800_000_000.3
paths = st.lists(st.sampled_from(["a", "ab", "a.", "_h", "é", "x\ny"]), min_size=1, max_size=4).map(
    lambda p: "/" + "/".join(p)
)


@pytest.mark.parametrize(
    ("rule", "seconds"),
    [
        ({"ttl": 0}, 1),
        ({"ttl": -1}, 1),
        ({"ttl": "500ms"}, 1),
        ({"ttl": 30}, 30),
        ({"ttl": "1.5s"}, 2),
        ({"ttl": 3, "floor": 10}, 10),
        ({"ttl": "2h", "ceiling": "1h"}, 3600),
    ],
)
def test_a_configured_ttl_is_clamped(rule, seconds):
    assert clamp(TtlRule(prefix="/a", **rule)) == seconds


@pytest.mark.parametrize(
    ("settings", "shortest"), [({}, 2), ({"heartbeat-interval": "500", "election-timeout": "2500"}, 4)]
)
def test_the_shortest_lease_follows_the_election_timeout(settings, shortest):
    assert Limits.of([settings]).shortest_lease == shortest


@seeded
@given(st.floats(0.001, 8e9), st.integers(1, 10**6))
def test_a_lease_ends_never_early_and_within_the_bound(life, term):
    expires = NOW + life
    lease = leases.lease_for(expires, NOW, term)
    end = NOW + math.ceil(lease_ids.deadline_of(lease) - NOW)
    assert (
        expires <= end <= expires + max(2, life / 100) - 0.5
    )  # etcd looks for expired leases twice a second
    assert 0 < lease < 2**63 and leases.may_have_expired_in_v2(lease, NOW, lease_ids.deadline_of(lease))
    assert leases.fits(lease, expires, NOW, term)
    assert not leases.fits(lease, expires, NOW, term + 1)
    assert not leases.fits(lease, lease_ids.deadline_of(lease) + 0.01, NOW, term)


def test_keys_that_expire_close_together_share_a_lease():
    assert len({leases.lease_for(NOW + 3600 + n / 10, NOW, 1) for n in range(36_000)}) < 250


@seeded
@given(st.lists(paths, max_size=4, unique=True), paths)
def test_the_longest_prefix_wins_and_covers_no_sibling(prefixes, path):
    rules = [TtlRule(prefix=prefix, ttl=5) for prefix in prefixes]
    found = Policies(Layout(), MigrationSpec(ttl_rules=rules)).rule(path)
    covering = [p for p in prefixes if path.split("/")[: p.count("/") + 1] == p.split("/")]
    assert (found and found.spec.prefix) == max(covering, key=len, default=None)
    assert [prefix for prefix in prefixes if covers(prefix, path)] == covering


@pytest.mark.parametrize(
    ("path", "value", "form"),
    [
        ("/vault/.a/.b", "AP8=", ("move", b"/vault/.a/b", b"\0\xff")),
        ("/vault/..b", "", ("move", b"/vault/.b", b"")),
        ("/vault/_dir/.secret", "eA==", ("move", b"/vault/_dir/secret", b"x")),
        ("/vault/core/_lock/0007", "holder", ("skip", None, None)),
        ("/vault/.b", "not base64", ("unfit", None, None)),
        ("/vaults/.b", "eA==", ("move", b"/vaults/.b", b"eA==")),
        ("/service/new/leader", "pg1", ("skip", None, None)),
        ("/service/old/leader", "pg1", ("leave", None, None)),
    ],
)
def test_each_key_gets_its_prefixs_form(path, value, form):
    layout = Layout((PrefixPolicy(prefix="/service/*/leader", policy="skip"),))
    own = [
        {"prefix": "/vault", "policy": "transform", "transform": "vault"},
        {"prefix": "/service/old", "policy": "leave"},
    ]
    assert Policies(layout, MigrationSpec(prefixes=own)).form(path, value) == form


def test_hidden_names_are_found_at_every_depth():
    assert list(hidden_roots("/a/_b/c_/_")) == ["/a/_b", "/a/_b/c_/_"]


@seeded
@given(
    st.dictionaries(
        paths, st.tuples(st.binary(max_size=2), st.sampled_from([None, NOW - 1, NOW + 5, NOW + 9999]))
    ),
    st.dictionaries(
        paths, st.tuples(st.binary(max_size=2), st.sampled_from([0, 77]), st.sampled_from([1, 2]))
    ),
)
def test_the_writes_make_v3_equal_to_v2_and_touch_no_one_elses_key(v2, v3):
    rows = sorted(Row(key.encode(), value, expires, None, key, 1, 1) for key, (value, expires) in v2.items())
    store = {
        k.encode(): SimpleNamespace(key=k.encode(), value=v, lease=n, mod_revision=r)
        for k, (v, n, r) in v3.items()
    }
    foreign = {key: kv for key, kv in store.items() if kv.mod_revision == 2}

    def writes():
        pairs = paired(iter(rows), (store[key] for key in sorted(store)))
        decisions = [decide(pair, NOW, 1, lambda revision: revision == 1, None) for pair in pairs]
        return [write for write in decisions if isinstance(write, Write)]

    for write in writes():
        store[write.key] = SimpleNamespace(
            key=write.key, value=write.value, lease=write.lease, mod_revision=1
        )
    store = {key: kv for key, kv in store.items() if kv.value is not None}
    assert all(store[key] is kv for key, kv in foreign.items())
    alive = {
        r.key: (r.value, bool(r.expires))
        for r in rows
        if (r.expires or math.inf) > NOW and r.key not in foreign
    }
    assert {key: (kv.value, bool(kv.lease)) for key, kv in store.items() if key not in foreign} == alive
    assert writes() == []


@seeded
@given(st.lists(st.integers(0, 900)), st.integers(1, 9))
def test_transactions_are_bounded_by_operations_and_bytes(sizes, most):
    writes = [Write(b"k", b"x" * size, 0, 0) for size in sizes]
    batches = list(batched(writes, most, 800))
    assert [write for batch in batches for write in batch] == writes
    assert all(0 < len(b) <= most and (len(b) == 1 or sum(w.size for w in b) <= 800) for b in batches)


@seeded
@given(st.sets(st.integers(1, 40)))
def test_the_ledgers_ranges_hold_exactly_its_revisions(revisions):
    ranges = merged((revision, revision) for revision in revisions)
    assert {n for low, high in ranges for n in range(low, high + 1)} == revisions
    assert all(high + 1 not in revisions for _, high in ranges)


MOMENT = Moment(NOW, copied_at=NOW - 5, shortest_lease=4, leases_restarted=False)


@pytest.mark.parametrize(
    ("expires", "rule_ttl", "stored", "problem"),
    [
        (None, None, (b"v", 0), None),
        (None, None, (b"w", 0), "another value"),
        (None, None, (b"v", 7), "permanent in v2"),
        (None, None, None, "missing"),
        (NOW + 1, None, None, "missing"),
        (NOW - 1, None, None, None),
        (NOW + 1, None, (b"v", 0), "no lease"),
        (None, 1, (b"v", 0), "no lease"),
        (None, 1, None, None),
        (None, 10, None, "missing"),
    ],
)
def test_the_verifier_judges_a_key(expires, rule_ttl, stored, problem):
    kv = stored and SimpleNamespace(value=stored[0], lease=stored[1])
    found = judge_key(Expected(b"/k", "/k", digest_of(b"v"), expires, 1), kv, rule_ttl, MOMENT)
    assert problem in found if problem else found is None


@pytest.mark.parametrize(
    ("life", "rule_ttl", "granted", "left", "problem"),
    [
        (100, None, 101, 101, None),
        (100, None, 98, 98, "early"),
        (100, None, 103, 103, "late"),
        (1000, None, 1009, 1009, None),
        (1000, None, 1020, 1020, "late"),
        (0.5, None, 4, 4, None),
        (100, None, None, None, "early"),
        (None, None, 100, 100, "no longer in v2"),
        (None, 1, 4, 3, None),
        (None, 30, 3600, 3000, "not 30 s"),
        (None, 30, None, None, "too early"),
    ],
)
def test_the_verifier_judges_a_lease(life, rule_ttl, granted, left, problem):
    lease = granted and LeaseReading(granted, NOW + left, NOW + left + 1)
    found = judge_lease(life and NOW + life, rule_ttl, lease, MOMENT)
    assert problem in found if problem else found is None


@seeded
@given(st.floats(0.001, 8e9), st.integers(1, 10**6), st.integers(1, 600))
def test_a_sibling_lease_stands_for_the_same_deadline(life, term, number):
    lease = leases.lease_for(NOW + life, NOW, term)
    sibling = lease_ids.sibling(lease, number)
    assert 0 < sibling < 2**63 and lease_ids.first_sibling(sibling) == lease
    assert lease_ids.share_a_deadline(lease, sibling) and not lease_ids.share_a_deadline(lease, lease)
    assert leases.fits(sibling, NOW + life, NOW, term) and not leases.fits(sibling, NOW + life, NOW, term + 1)


def test_a_lease_takes_a_thousand_keys_and_its_siblings_the_rest():
    book = leases.LeaseBook()
    for lease in (lease_ids.for_deadline(NOW + 60, 1, lease_ids.BY_RULE), leases.lease_for(NOW + 60, NOW, 1)):
        assert list(Counter(book.place(lease) for _ in range(2500)).values()) == [1000, 1000, 500]
    assert {book.place(0) for _ in range(1500)} == {0}
