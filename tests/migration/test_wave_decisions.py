"""Which paths and which clients belong to which wave."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.cluster import Client
from etcdlift.cluster.client import Layout
from etcdlift.cluster.profiles import load_profile
from etcdlift.cluster.state.envelope import decode, encode
from etcdlift.cluster.state.journal import Journal, Migration
from etcdlift.cluster.state.older_formats import migrate_wave
from etcdlift.cluster.waves import uses_v3, wave_of
from etcdlift.names import covers
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.path_set import PathSet
from etcdlift.spec.cluster import ApplicationSpec
from etcdlift.spec.hosts import ClientHost
from etcdlift.spec.migration import MigrationSpec

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
NAMES = ("a", "ab", "other")
PATHS = [f"/{a}{b}{c}" for a in NAMES for b in ("", "/a", "/ab", "/other") for c in ("", "/a", "/other")]
prefixes = st.lists(st.sampled_from(["a", "ab", "*"]), max_size=2).map(lambda parts: "/" + "/".join(parts))
entries = st.lists(st.tuples(prefixes, st.booleans()), max_size=4)
files = st.dictionaries(prefixes, st.sampled_from(["leave", "leave", "copy", "skip"]), max_size=4)


def members(listed):
    return {path for path in PATHS if next((inside for p, inside in listed if covers(p, path)), False)}


def policies_of(file):
    return Policies(Layout(), MigrationSpec(prefixes=[{"prefix": p, "policy": file[p]} for p in file]))


def wave(file, previous=None, **fields):
    made, policies = Migration(strategy="online", previous=previous, **fields), policies_of(file)
    made.divide(policies.with_policy("leave"), policies.with_policy("skip"))
    return made


@seeded
@given(entries, entries)
def test_sets_of_paths_behave_as_sets(one, other):
    found = PathSet(one) & ~PathSet(other)
    assert {path for path in PATHS if path in found} == members(one) - members(other)
    assert bool(found) == bool(members(one) - members(other))


@seeded
@given(st.lists(files, min_size=1, max_size=3))
def test_a_path_belongs_to_the_first_wave_that_does_not_leave_it_and_to_no_other(history):
    latest = None
    for file in history:
        latest = wave(file, latest)
    waves = decode(Journal, encode(Journal(migration=latest)), "journal").migration.waves
    for path in PATHS:
        handlings = [policies_of(file).policy(path).policy for file in history]
        first = next((number for number, handling in enumerate(handlings) if handling != "leave"), None)
        for number, (file, one) in enumerate(zip(history, waves, strict=True)):
            assert (path in one.scope) == (number == first)
            expected = handlings[number] if number == first else "leave"
            assert policies_of(file).within(one.offered).policy(path).policy == expected
        assert (path in latest.remaining) == (first is None)


def test_a_journal_of_the_first_release_is_a_first_wave():
    sample = Path(__file__).parents[1] / "samples/journal-format-1.json"
    (first,) = Journal.from_bytes(sample.read_bytes(), "sample").moved_waves
    assert (first.number, "/any" in first.scope, bool(first.remaining)) == (1, True, False)
    old = Migration(**migrate_wave({"strategy": "online", "left": ["/a"], "roots": ["/a/moved", "/b"]}))
    second = wave({}, old)
    assert [path for path in ("/a/x", "/a/moved/x", "/b/x", "/c") if path in second.scope] == ["/a/x"]


def client(host, service, *owned):
    application = ApplicationSpec.model_construct(name="app", prefixes=list(owned))
    return Client(ClientHost(name=host, services=[service]), None, load_profile("generic"), application)


FIRST = wave({"/b": "leave", "/c": "leave"}, clients={"h1": ["a"]}, cut_over_at=1)
OLD_FIRST = Migration(**migrate_wave({"strategy": "online", "left": ["/b", "/c"], "cut_over_at": 1}))


@pytest.mark.parametrize(
    ("first", "listed", "number"),
    [
        (FIRST, client("h1", "a"), 1),
        (FIRST, client("h1", "a", "/a", "/b"), 1),  # it has moved, and is not restarted for its other prefix
        (FIRST, client("h2", "a", "/a"), 1),  # a host that the first application has gained
        (FIRST, client("h1", "b", "/b"), 2),  # on the first one's host
        (FIRST, client("h2", "b"), 2),  # newly listed, with no known prefix
        (FIRST, client("h2", "c", "/c"), None),
        (OLD_FIRST, client("h1", "a"), 1),
        (OLD_FIRST, client("h1", "a", "/a"), 1),
        (OLD_FIRST, client("h1", "b", "/b/inner"), 2),
    ],
)
def test_which_wave_a_client_moves_with(first, listed, number):
    assert getattr(wave_of(listed, wave({"/c": "leave"}, first)), "number", None) == number


def test_a_later_waves_client_is_on_v2_in_a_backup_from_before_that_wave():
    second = wave({}, FIRST, clients={"h2": ["b"]}, cut_over_at=2)
    early, late = client("h1", "a"), client("h2", "b")
    assert [uses_v3(one, FIRST, second) for one in (early, late)] == [True, False]
    assert [uses_v3(one, second, FIRST) for one in (early, late)] == [True, True]
