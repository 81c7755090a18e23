"""The soak's pure parts: which commands it draws, which seeds it prefers, and which promises it holds to."""

from itertools import pairwise
from random import Random

import pytest

from etcdlift.operations.catalog import FLEET_COMMANDS, OPERATIONS
from tests.soak import commands, pairs, traits
from tests.soak.clients import Watcher, Writer
from tests.soak.judge import Guilty
from tests.soak.judge_endings import require_cause
from tests.soak.promises import Promise

KEEPS = "After the cut-over, `etcdlift rollback\n  --keep-writes` returns to v2 and loses no write."
UNDOES = "There is none: `etcdlift rollback` undoes all."


def foreseen(seed):
    site = traits.draw(Random(seed))
    return commands.foresee(seed, commands.first_state(site, traits.releases()))


def promised(seeds):
    sites = [pairs.of_site(traits.draw(Random(seed))) for seed in seeds]
    return set().union(*sites, *(pairs.of_steps(foreseen(seed)) for seed in seeds))


def test_every_command_that_takes_a_cluster_is_drawn_in_histories_of_up_to_ten():
    histories = [foreseen(seed) for seed in range(400)]
    assert {kind.split()[0] for steps in histories for _, kind in steps} == {*OPERATIONS, *FLEET_COMMANDS}
    assert {len(steps) for steps in histories} == set(range(2, 11))


@pytest.mark.parametrize("name", [name for name, subject in commands.SUBJECTS.items() if subject.relying])
def test_a_change_mostly_meets_a_command_that_relies_on_its_subject(name):
    relying = commands.SUBJECTS[name].relying
    kinds = [kind for seed in range(600) for subject, kind in foreseen(seed) if subject == name]
    assert set(relying) <= set(commands.all_kinds())
    assert 0.65 < len([kind for kind in kinds if kind in relying]) / len(kinds) < 0.95


def test_an_upgrade_is_mostly_followed_by_a_way_back():
    steps = [pair for seed in range(600) for pair in pairwise(foreseen(seed))]
    kinds = [second for (_, first), (subject, second) in steps if first in commands.UPGRADES and not subject]
    assert len([kind for kind in kinds if kind.split()[0] in ("rollback", "restore")]) > len(kinds) / 2


def test_steered_seeds_promise_more_new_pairs_than_the_next_ones():
    done = promised(range(40))
    steered = pairs.steer(range(40, 240), 10, done)
    assert len(set(steered)) == 10
    assert len(promised(steered) - done) > 1.5 * len(promised(range(40, 50)) - done)


def test_the_record_names_what_has_never_run(tmp_path):
    record = tmp_path / "pairs.jsonl"
    assert pairs.have_run(record) == set()
    pairs.note(traits.Site(), [(None, "upgrade"), ("access", "rollback")], record)
    (_, never_traits), (_, never_commands), (_, never_met) = pairs.summary(pairs.have_run(record))
    assert "rollback, then upgrade" in never_commands
    assert "upgrade, then rollback" not in never_commands
    assert "upgrade, after a change of access" in never_met
    assert "rollback, after a change of access" not in never_met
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


@pytest.mark.parametrize(
    ("error", "neighbour", "has_cause"),
    [
        ("v2 is still read or watched: 1 watch on etcd1", Watcher(None, "watcher", 0), True),
        ("v2 is still being written: /fast/items/3", Writer(None, "fast", 0, 2), True),
        ("v2 is still being written: /app/items/3", Writer(None, "fast", 0, 2), False),
        ("v2 is still read or watched: 1 watch on etcd1", Writer(None, "fast", 0, 2), False),
        ("etcd.conf was changed by someone else", Watcher(None, "watcher", 0), False),
    ],
)
def test_a_failure_at_a_sound_site_must_name_an_unlisted_client(error, neighbour, has_cause):
    if has_cause:
        require_cause(["upgrade"], {"error": error}, [neighbour], 3)
    else:
        with pytest.raises(Guilty, match="although nothing was wrong"):
            require_cause(["upgrade"], {"error": error}, [neighbour], 3)
