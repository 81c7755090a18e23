"""What a careful operator does before a command: a dry run, a saved plan, or a rollout of this cluster."""

from tests.soak.commands import only_looks
from tests.soak.judge import Guilty

_DRY_RUN_CHANCE = 0.25
_SAVED_PLAN_CHANCE = 0.35


def prepare(operator, words, random):
    """Returns the command to carry out. After a rollout that is `upgrade`, which ends what it has left."""
    if only_looks(words) or words[0] in ("backup", "rehearse"):
        return words
    if random.random() < _DRY_RUN_CHANCE:
        _dry_run(operator, words)
    if words[0] == "rollout":
        operator.try_once(words)
        return ["upgrade"]
    if words[0] == "upgrade" and random.random() < _SAVED_PLAN_CHANCE:
        file = str(operator.lab.folder / "reviewed.json")
        if operator.try_once(["plan", *words[1:], "--out", file]).status == 0:
            operator.counts["plans: saved"] += 1
            return [*words, "--plan", file]
    return words


def _dry_run(operator, words):
    def written():
        folder = operator.lab.folder
        files = [*folder.glob("state/reports/*"), *folder.glob("state/journal*.json")]
        return {file: file.read_bytes() for file in files}

    before = written()
    ran = operator.try_once([*words, "--dry-run"])
    if written() != before:
        raise Guilty("a dry run has written a report or the journal")
    if ran.status == 1:
        raise Guilty("a dry run has failed part-way")
