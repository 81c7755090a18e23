"""One random site and history for each seed. docs/architecture.md says what is drawn and what is judged."""

import os
from dataclasses import replace
from random import Random

import pytest

from tests.harness import old_release
from tests.soak import commands, pairs, traits
from tests.soak.history import History
from tests.soak.trial import trial

pytestmark = [pytest.mark.soak, pytest.mark.timeout(2400)]

RELEASE = os.environ.get("SOAK_RELEASE")


def seeds():
    first = int(os.environ.get("SOAK_SEED") or 1)
    runs = int(os.environ.get("SOAK_RUNS") or 1)
    if among := os.environ.get("SOAK_AMONG"):
        return pairs.steer(range(first, first + int(among)), runs, pairs.have_run())
    return range(first, first + runs)


@pytest.fixture(scope="module")
def under_test(request, prefect_server, tmp_path_factory):
    """The Killer that runs today's commands, or those of the commit that RELEASE names."""
    if not RELEASE:
        yield request.getfixturevalue("killer")
        return
    files = tmp_path_factory.mktemp("release")
    old_release.unpack(RELEASE, files)
    killer = old_release.killer_of(files, tmp_path_factory.mktemp("runs"))
    yield killer
    killer.close()


@pytest.mark.parametrize("seed", seeds())
def test_a_history(make_lab, under_test, record_property, seed):
    site = traits.draw(Random(seed))
    name = f"seed {seed}"
    replay = f"make soak SEED={seed} RUNS=1"
    if RELEASE:
        site = replace(site, hooks="")  # its cluster file has none
        name += f" on {RELEASE}"
        replay += f" RELEASE={RELEASE}"
    with trial(site, make_lab, under_test, Random(f"{seed} advice"), name, replay) as operator:
        history = History(operator, seed, commands.UNRELEASED if RELEASE else ())
        try:
            history.unfold()
        finally:
            record_property("counts", dict(operator.counts))
    if not RELEASE:
        pairs.note(site, history.steps)
    print(f"{name}: {site}", *operator.story, sep="\n  ")
