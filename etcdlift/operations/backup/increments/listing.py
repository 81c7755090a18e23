"""How `backup --list` shows increments."""

from collections.abc import Sequence

from etcdlift.operations.backup.increments.chain import Chain
from etcdlift.report.outcome import Lines, Part, Table

_COLUMNS = ("Backup", "v3 revisions", "Increments", "The last one", "MB")


def chain_parts(chains: Sequence[Chain]) -> list[Part]:
    """Returns a row for each backup that has more than one revision. `--json` has the single increments."""
    rows: list[list[object]] = []
    for chain in chains:
        if chain.increments or chain.first < chain.last:
            size = sum(increment.size for increment in chain.increments)
            last = chain.tip.when if chain.increments else ""
            revisions = f"{chain.first} to {chain.last}"
            rows.append([chain.base.id, revisions, len(chain.increments), last, f"{size / 1e6:.1f}"])
    parts: list[Part] = [Table("What `restore --revision` can reach", _COLUMNS, rows)] if rows else []
    if faults := [f"{chain.base.id}: {chain.fault}" for chain in chains if chain.fault]:
        parts.append(Lines("Backups whose increments end early", faults))
    return parts
