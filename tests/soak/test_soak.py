"""One random site and history for each seed. docs/recovery.md says what is drawn and what is judged."""

import os
from random import Random

import pytest

from tests.soak import site
from tests.soak.history import History
from tests.soak.trial import trial

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1200)]

FIRST, RUNS = (int(os.environ.get(name) or 1) for name in ("SOAK_SEED", "SOAK_RUNS"))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + RUNS))
def test_a_history(make_lab, killer, record_property, seed):
    random = Random(seed)
    drawn = site.draw(random)
    with trial(drawn, make_lab, killer, random, f"seed {seed}", f"make soak SEED={seed} RUNS=1") as operator:
        try:
            History(operator, random).unfold()
        finally:
            record_property("counts", dict(operator.counts))
    print(f"seed {seed}: {drawn}", *operator.story, sep="\n  ")
