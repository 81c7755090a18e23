"""Comparing members' v2 listings in step, and reading many keys of one directory by one listing."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etcdlift.cluster.compare_v2 import not_in_all
from etcdlift.lab.layouts import Entry
from tests.harness.cluster_file import configure
from tests.harness.engine import open_cluster
from tests.harness.stores import V2


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sets(st.tuples(st.sampled_from("abcdef"), st.integers(0, 1))), min_size=2, max_size=5))
def test_exactly_the_entries_that_a_listing_lacks_are_found(listings):
    holders = {e: {n for n, own in enumerate(listings) if e in own} for e in set().union(*listings)}
    expected = {entry: own for entry, own in holders.items() if len(own) < len(listings)}
    assert not_in_all(list(map(sorted, listings))) == expected


@pytest.mark.live
def test_siblings_are_read_by_one_listing_unless_their_directory_is_far_larger(make_lab):
    lab = make_lab(members=1, tls=False, keys=0)
    keys = {folder: [f"/{folder}/{n}" for n in range(size)] for folder, size in (("few", 60), ("many", 2000))}
    lab.load((Entry(key, key) for own in keys.values() for key in own), 2060)
    for key in ("/few/_hidden", "/few/folder/key"):
        V2(lab).put(key, key)
    with open_cluster(configure(lab)) as cluster:
        v2 = cluster.members[0].api.v2

        def read(paths):
            before = v2.reads
            found = {path: [n.value for n in nodes if n.value] for path, nodes in v2.walk_each(paths)}
            return found, v2.reads - before

        assert read(keys["few"])[1] == 60  # the directory's size is not known yet
        list(v2.walk(b"/"))
        others = {"/few/_hidden": ["/few/_hidden"], "/few/folder": ["/few/folder/key"], "/few/gone": []}
        assert read([*keys["few"], *others]) == ({key: [key] for key in keys["few"]} | others, 4)
        assert (read(keys["many"][:60])[1], read(keys["many"][:70])[1]) == (60, 1)
