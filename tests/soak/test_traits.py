"""Draws cover every possible pair of traits and no other, and odd sites can be built."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from tests.soak import traits
from tests.soak.judge import Judge
from tests.soak.kubernetes import Holding
from tests.soak.site import built
from tests.soak.traits import Site

_ALL_RELEASES = (*traits.FETCHED, "3.6", "3.7")


@pytest.fixture
def offer(monkeypatch):
    """Sets the releases that are on offer."""

    def set_to(releases):
        monkeypatch.setattr(traits, "releases", lambda: releases)
        monkeypatch.setitem(traits.TRAITS, "release", releases)
        traits.possible_pairs.cache_clear()

    yield set_to
    traits.possible_pairs.cache_clear()


def draws(count):
    return [traits.draw(Random(seed)) for seed in range(count)]


@pytest.mark.parametrize("releases", [traits.FETCHED, _ALL_RELEASES])
def test_draws_cover_every_possible_pair_and_no_other(offer, releases):
    offer(releases)
    missing = set(traits.possible_pairs())
    for seed in range(50_000):
        site = traits.draw(Random(seed))
        assert not traits.why_impossible(site)
        pairs = traits.pairs_of(site)
        assert pairs <= traits.possible_pairs()
        missing -= pairs
        if not missing:
            break
    assert not missing


@pytest.mark.parametrize(
    ("site", "reason"),
    [
        (Site(tls="ordinary", auth="both", ca_file=True), ""),
        (Site(profile="openshift", auth="v2"), ""),
        (Site(profile="openshift", auth="v3", tls="expiring", members=1, embedded=True), ""),
        (Site("3.5", members=1, tls="no SAN"), ""),
        (Site("3.5", members=3, tls="no SAN"), "no SAN"),
        (Site(profile="kubernetes", auth="v3"), "no password"),
        (Site("3.6", data="v3", neighbours=("compactor",)), ""),
        (Site("3.6", data="v3", neighbours=("watcher",)), "no v2 client"),
        (Site("3.7"), "no v2 data"),
    ],
)
def test_a_site_is_impossible_only_for_a_reason(site, reason):
    said = traits.why_impossible(site)
    assert reason in said
    assert bool(said) == bool(reason)


def test_later_releases_change_no_other_trait(offer):
    offer(traits.FETCHED)
    without = draws(500)
    offer(_ALL_RELEASES)
    with_later = draws(500)
    assert {"3.6", "3.7"} <= {site.release for site in with_later}
    for one, other in zip(without, with_later, strict=True):
        assert replace(other, release=one.release) == one


def test_dear_sites_are_rare():
    counts = Counter(value for site in draws(1000) for value in (site.members, site.profile))
    assert counts[1] > 500
    assert all(10 < counts[dear] < 80 for dear in (5, "kubernetes"))
    assert 170 < counts["patroni"] < 230


def test_an_object_equals_the_text_that_it_holds():
    assert '{"note":"a-1;"}' == Holding("a-1;")  # noqa: SIM300 - the judge has the stored value on the left
    assert '{"note":"a-12;"}' != Holding("a-1;")  # noqa: SIM300


ODD_SITES = {
    "masters with certificates for logins": Site(members=1, profile="openshift", tls="ordinary", auth="both"),
    "an aged embedded etcd": Site(
        members=1, profile="openshift", embedded=True, data="v3", tls="no SAN", wal="mount point", waves=True
    ),
    "ca-file and passwords": Site(members=1, tls="expiring", ca_file=True, auth="v3", data="v2 and v3"),
    "Patroni that logs in": Site("3.4", 1, profile="patroni", data="v3", tls="ordinary", auth="both"),
    "an API server as a guest": Site("3.3", 1, profile="kubernetes", auth="v2", odd_keys=True),
    "3.7": Site("3.7", 1, profile="openshift", data="v3", tls="ordinary", auth="v3"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ODD_SITES)
def test_an_odd_site_works(make_lab, name):
    site = ODD_SITES[name]
    assert not traits.why_impossible(site)
    if site.release not in traits.releases():
        pytest.skip(f"ETCDLIFT_TEST_LATER_ETCD does not name {site.release}")
    with built(site, make_lab) as world:
        Judge(world).after_command()


@pytest.mark.slow
def test_patroni_tells_of_a_lost_row_and_a_stopped_primary(make_lab):
    with built(Site("3.4", 1, profile="patroni"), make_lab) as world:
        (patroni,) = world.listed
        judge = Judge(world)
        judge.api()
        assert patroni.faults() == []
        with patroni.database.connect() as connection:
            connection.execute("delete from orders")
            connection.execute(
                "select pg_terminate_backend(pid) from pg_stat_activity where query ~ '^insert'"
            )
        judge.api()
        stopped, lost = patroni.faults()
        assert "stopped or read-only" in stopped
        assert "has lost" in lost
