"""`backup --show`: the prefixes, names and counts in a backup, and how the cluster differs. No values."""

from collections.abc import Sequence
from dataclasses import dataclass

from etcdlift.base import counted, printable, some
from etcdlift.cluster import Cluster, has_quorum
from etcdlift.operations.backup.restore import fetch
from etcdlift.operations.prefix.comparison import DOUBT_WORDS, Comparison
from etcdlift.operations.prefix.pair import Store
from etcdlift.operations.prefix.past import named_past, resolved
from etcdlift.operations.prefix.selection import Selection
from etcdlift.report.outcome import Lines, Outcome, Part, Table
from etcdlift.run.run import Run

_MOST_NAMES = 1000


@dataclass(frozen=True)
class ShownPrefix:
    prefix: str
    store: Store
    in_backup: int
    # Since the backup. None if the cluster could not be read.
    deleted: int | None = None
    changed: int | None = None
    created: int | None = None


@dataclass(frozen=True)
class ShownKey:
    name: str
    store: Store
    now: str | None  # same, deleted, changed or created


@dataclass(frozen=True)
class Shown:
    id: str
    compared: bool  # False if the cluster has no quorum
    prefixes: list[ShownPrefix]
    names: list[ShownKey]  # at most a thousand, with those that differ first
    more_names: int
    not_compared: list[str]


def show_backup(cluster: Cluster, name: str, prefixes: Sequence[str] | None) -> tuple[Shown, Outcome]:
    """Takes the lock, which a scratch etcd and a working folder need, and changes nothing."""
    Run(cluster).begin("backup")
    past = named_past(cluster, fetch(cluster, resolved(cluster, name), any_owner=True))
    comparison = Comparison(cluster, past, Selection(prefixes))
    comparison.read_past()
    notes = [f"The backup is marked: {mark}." for mark in past.marks]
    if compared := has_quorum(cluster.members):
        notes += [f"The members differ: {problem}." for problem in cluster.agreement.problems]
        comparison.read_live()
    rows = [
        ShownPrefix(g.prefix, g.store, g.in_backup, *((g.deleted, g.changed, g.created) if compared else ()))
        for g in comparison.groups()
    ]
    names, more = _names(comparison, compared)
    doubts = [f"{DOUBT_WORDS[doubt]}: {some(keys)}" for doubt, keys in comparison.doubts.items()]
    shown = Shown(past.argument, compared, rows, names, more, doubts)
    keys = counted(sum(row.in_backup for row in rows), "key")
    where = f" under {some(prefixes)}" if prefixes else ""
    summary = f"{keys}{where} in {past.words}. {_since(shown)}"
    return shown, Outcome(summary, parts=_parts(shown, notes, has_prefix=bool(prefixes)))


def _names(comparison: Comparison, compared: bool) -> tuple[list[ShownKey], int]:
    """Returns the names to show, and how many more there are."""
    differing: list[ShownKey] = []
    same: list[ShownKey] = []
    total = 0
    for pair in comparison.pairs():
        if not pair.is_directory:
            total += 1
            names = same if pair.status == "same" else differing
            if len(names) < _MOST_NAMES:
                names.append(ShownKey(printable(pair.key), pair.store, pair.status if compared else None))
    names = [*differing, *same][:_MOST_NAMES]
    return names, total - len(names)


def _since(shown: Shown) -> str:
    if not shown.compared:
        return "The cluster has no quorum, so it was not compared."
    deleted = sum(row.deleted or 0 for row in shown.prefixes)
    changed = sum(row.changed or 0 for row in shown.prefixes)
    created = sum(row.created or 0 for row in shown.prefixes)
    return f"Since then: {deleted} deleted, {changed} changed, {created} created."


def _parts(shown: Shown, notes: list[str], *, has_prefix: bool) -> list[Part]:
    columns = ("Prefix", "Store", "In the backup", "Deleted since", "Changed", "Created")
    counts = [[p.prefix, p.store, p.in_backup, p.deleted, p.changed, p.created] for p in shown.prefixes]
    more = f", without {shown.more_names} more: give a longer --prefix" if shown.more_names else ""
    names = [[key.name, key.store, key.now] for key in shown.names]
    parts: list[Part] = []
    if counts:
        parts.append(Table("Keys by prefix", columns, counts))
        parts.append(
            Table(f"Names{more}", ("Key", "Store", "Now"), names, "plain" if has_prefix else "detail")
        )
    if shown.not_compared:
        parts.append(Lines("Not compared", shown.not_compared, "lead"))
    if notes:
        parts.append(Lines("Warnings", notes, "lead"))
    return parts
