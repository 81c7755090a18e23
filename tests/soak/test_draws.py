"""The soak's pure parts: which commands it draws, which seeds it prefers, and which promises it holds to."""

from random import Random

import pytest

from etcdlift.operations.catalog import OPERATIONS
from tests.soak import commands, pairs, traits
from tests.soak.judge import Guilty
from tests.soak.promises import Promise

KEEPS = "After the cut-over, `etcdlift rollback\n  --keep-writes` returns to v2 and loses no write."
UNDOES = "There is none: `etcdlift rollback` undoes all."


def foreseen(seed):
    site = traits.draw(Random(seed))
    return commands.foresee(seed, commands.first_state(site, traits.releases()))


def promised(seeds):
    sites = [pairs.of_site(traits.draw(Random(seed))) for seed in seeds]
    return set().union(*sites, *(pairs.of_commands(foreseen(seed)) for seed in seeds))


def test_every_command_that_takes_a_cluster_is_drawn_in_histories_of_up_to_ten():
    histories = [foreseen(seed) for seed in range(400)]
    assert {kind.split()[0] for kinds in histories for kind in kinds} == set(OPERATIONS)
    assert {len(kinds) for kinds in histories} == set(range(2, 11))


def test_steered_seeds_promise_more_new_pairs_than_the_next_ones():
    done = promised(range(40))
    steered = pairs.steer(range(40, 240), 10, done)
    assert len(set(steered)) == 10
    assert len(promised(steered) - done) > 1.5 * len(promised(range(40, 50)) - done)


def test_the_record_names_what_has_never_run(tmp_path):
    record = tmp_path / "pairs.jsonl"
    assert pairs.have_run(record) == set()
    pairs.note(traits.Site(), ["upgrade", "rollback"], record)
    (_, never_traits), (_, never_commands) = pairs.summary(pairs.have_run(record))
    assert "rollback, then upgrade" in never_commands
    assert "upgrade, then rollback" not in never_commands
    assert pairs.possible()["pairs of traits"] - set(never_traits) == pairs.of_site(traits.Site())


@pytest.mark.parametrize(
    ("plan", "between", "asked", "last", "status", "is_broken"),
    [
        (KEEPS, "restart", "rollback --keep-writes", "rollback --keep-writes", 0, False),
        (KEEPS, "restart", "rollback --keep-writes", "rollback --keep-writes", 2, True),
        (KEEPS, "status", "rollback --keep-writes", "rollback --discard-writes", 0, True),
        (KEEPS, "status", "rollback", "rollback --discard-writes", 0, False),
        (KEEPS, "restore latest", "rollback --keep-writes", "rollback --keep-writes", 2, False),
        (UNDOES, "backup", "rollback", "rollback", 2, True),
        (UNDOES, "backup", "rollback", "rollback --discard-writes", 0, False),
        ("v2 is purged.", "backup", "rollback", "rollback", 2, False),
    ],
)
def test_a_rollback_that_was_promised_must_succeed(plan, between, asked, last, status, is_broken):
    promise = Promise()
    promise.hear(["upgrade"], ["upgrade"], 0, plan)
    promise.hear(between.split(), between.split(), 0, "")
    if is_broken:
        with pytest.raises(Guilty, match="the plan said that"):
            promise.hear(asked.split(), last.split(), status, "")
    else:
        promise.hear(asked.split(), last.split(), status, "")
