"""What a restore by prefix tells the operator."""

import shlex
from collections.abc import Sequence

from etcdlift.base import counted, printable, some
from etcdlift.operations.prefix.change import RestoredKeys, RestoreKeys
from etcdlift.operations.prefix.plan import Kind, PrefixPlan
from etcdlift.operations.prefix.verdicts import LOCK_LIFE
from etcdlift.report.outcome import Lines, Outcome, Part, Table

_COLUMNS: dict[Kind, str] = {"put back": "Put back", "change": "Changed", "delete": "Deleted", "same": "Same"}
_NOT_WRITTEN: dict[Kind, str] = {
    "ended": f"Not put back, since they have expired, are locks, or had at most {LOCK_LIFE} s to live",
    "held": "Left as they are, since they expire or are locks, and so are a running client's",
    "late": "Left as they are, since clients have written them after the plan began",
}


def command(argument: str, prefixes: Sequence[str]) -> str:
    """Returns the command line that goes on with the run. With no prefix it would restore everything."""
    source = argument if argument.startswith("--") else shlex.quote(argument)
    flags = (f"--prefix{'=' if prefix.startswith('-') else ' '}{shlex.quote(prefix)}" for prefix in prefixes)
    return printable(" ".join(["restore CLUSTER", source, *flags]))


def proposal(plan: PrefixPlan) -> Outcome:
    tally = plan.tally
    counts = _counts(tally.total("put back"), tally.total("change"), tally.total("delete"))
    effects = [
        "etcd and its clients keep running, and no other key is touched",
        "a backup is taken first, and `etcdlift rollback` takes the writes back",
        "a key that a client writes from now on keeps that write",
    ]
    rows = [[*group, *(own[kind] for kind in _COLUMNS)] for group, own in sorted(tally.counts.items())]
    written: list[Kind] = ["put back", "change", "delete"]
    names = [f"{_COLUMNS[kind]}: {tally.names(kind)}" for kind in written if tally.total(kind)]
    parts: list[Part] = [
        Lines("What happens", effects, "lead"),
        Table("Keys", ("Prefix", "Store", *_COLUMNS.values()), rows),
        Lines("Names", names),
    ]
    stakes = ""
    if replaced := tally.total("change") + tally.total("delete"):
        stakes = f"The present values of {counted(replaced, 'key')} will be replaced or deleted."
    summary = f"Restore {some(plan.prefixes)} from {plan.source}. Keys to be {counts}."
    return Outcome(summary, parts=[*parts, *note_parts(notes(plan))], stakes=stakes)


def notes(plan: PrefixPlan) -> list[str]:
    """Returns what the operator must know of the keys that are not written."""
    tally = plan.tally
    kinds = (kind for kind in _NOT_WRITTEN if tally.total(kind))
    return [*(f"{_NOT_WRITTEN[kind]}: {tally.names(kind)}" for kind in kinds), *map(str, plan.findings.all)]


def note_parts(lines: Sequence[str]) -> list[Part]:
    return [Lines("Take note", lines, "lead")] if lines else []


def conclusion(change: RestoreKeys, done: RestoredKeys) -> Outcome:
    counts = _counts(done.put_back, done.changed, done.deleted)
    what = f"{some(done.prefixes)} from {change.source}"
    parts = note_parts(change.notes)
    undo = "`etcdlift rollback CLUSTER` takes the restore back, and keeps what clients have written since"
    if not done.left_count:
        return Outcome(f"Restored {what}. Keys {counts}.", parts=[*parts, Lines("To undo", [undo])])
    summary = (
        f"Restored {what} only in part. Keys {counts}; left to clients' later writes: {done.left_count}."
    )
    lines = [
        f"clients have written these keys after the plan, or may have: {some(done.left, done.left_count)}",
        "to overwrite them too, run the same command again, which makes a new plan",
        undo,
    ]
    return Outcome(summary, ok=False, parts=[Lines("Left as they are", lines, "lead"), *parts])


def _counts(put_back: int, changed: int, deleted: int) -> str:
    return f"put back: {put_back}, changed: {changed}, deleted: {deleted}"
