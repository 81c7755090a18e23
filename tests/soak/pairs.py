"""Keeps a record of the pairs that have run: of traits, of commands, and of a change and a command.

`python -m tests.soak.pairs` lists those that never have.
"""

import json
from itertools import pairwise, product
from pathlib import Path
from random import Random

from tests.soak import commands, traits

KEPT = Path(__file__).parents[2] / "build/soak"
RECORD = KEPT / "pairs.jsonl"


def _trait_pair(pair):
    return " with ".join(f"{trait}={value!r}" for trait, value in pair)


def of_site(site):
    return set(map(_trait_pair, traits.pairs_of(site)))


def of_commands(kinds):
    return {f"{first}, then {second}" for first, second in pairwise(kinds)}


def _of_changes(steps):
    return {f"{kind}, after a change of {subject}" for subject, kind in steps if subject}


def of_steps(steps):
    return of_commands([kind for _, kind in steps]) | _of_changes(steps)


def possible():
    """Returns the pairs of each group. An embedded etcd is externalized before all else."""
    kinds = commands.all_kinds()
    ordered = [pair for pair in product(kinds, kinds) if pair[1] != "externalize"]
    endangered = [(name, kind) for name, subject in commands.SUBJECTS.items() for kind in subject.relying]
    return {
        "pairs of traits": set(map(_trait_pair, traits.possible_pairs())),
        "ordered pairs of commands": set().union(*map(of_commands, ordered)),
        "pairs of a change and a command that it endangers": _of_changes(endangered),
    }


def note(site, steps, record=RECORD):
    record.parent.mkdir(parents=True, exist_ok=True)
    line = json.dumps(sorted(of_site(site) | of_steps(steps)))
    with record.open("ab", buffering=0) as file:  # in one write, since histories run side by side
        file.write(f"{line}\n".encode())


def have_run(record=RECORD):
    lines = record.read_text().splitlines() if record.exists() else []
    return set().union(*map(json.loads, lines))


def steer(seeds, count, done):
    """Returns the `count` of these seeds that promise most pairs beyond `done`, for their length."""
    promised = {}
    for seed in seeds:
        site = traits.draw(Random(seed))
        steps = commands.foresee(seed, commands.first_state(site, traits.releases()))
        promised[seed] = (of_site(site) | of_steps(steps)) - done
    costs = {seed: commands.length(seed) + 1 for seed in seeds}
    chosen = []
    for _ in range(count):
        chosen.append(max(promised, key=lambda seed: len(promised[seed]) / costs[seed]))
        gained = promised.pop(chosen[-1])
        for pairs in promised.values():
            pairs -= gained
    return chosen


def summary(done):
    """Yields, for each group, a line that counts its pairs, and those that never ran."""
    for group, pairs in possible().items():
        never = sorted(pairs - done)
        yield f"{group}: {len(never)} of {len(pairs)} have never run", never


if __name__ == "__main__":
    for heading, missing in summary(have_run()):
        print(heading, *missing, sep="\n  ")
