"""Counts, by prefix, the keys whose later writes a restore discards."""

from dataclasses import dataclass, field, replace

from etcdlift.base import LiftError, Stopped, attempt_each, counted, some
from etcdlift.cluster import Cluster, has_quorum
from etcdlift.hosts import files
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.prefix.comparison import DOUBT_WORDS, Group, compare, differences_table
from etcdlift.operations.prefix.past import past_of_backup
from etcdlift.report.outcome import Lines, Part

_TITLE = "Writes that are discarded"
_MOST_LINES = 10


@dataclass(frozen=True)
class Discards:
    """What was written since the backup, as the plan found it. Clients write on until they stop."""

    prefixes: list[Group] = field(default_factory=list)  # those that differ, the most written first
    not_counted: list[str] = field(default_factory=list)  # why there may be more

    @property
    def keys(self) -> int:
        return sum(map(_written, self.prefixes))

    @property
    def stakes(self) -> str:
        if self.not_counted or not self.keys:
            return "The clients and etcd will stop, and later writes be lost."
        return f"The clients and etcd will stop, and the later writes to {counted(self.keys, 'key')} be lost."

    @property
    def parts(self) -> list[Part]:
        """Lines, since a plan that is approved in advance shows no table."""
        lines = [
            f"{g.prefix} in {g.store}: {g.created} created, {g.changed} changed, {g.deleted} deleted"
            for g in self.prefixes[:_MOST_LINES]
        ]
        parts: list[Part] = []
        if rest := self.prefixes[_MOST_LINES:]:
            keys = counted(sum(map(_written, rest)), "key")
            lines.append(f"{keys} under {counted(len(rest), 'more prefix', 'more prefixes')}")
            parts.append(differences_table(rest, f"{_TITLE}, continued"))
        lines += self.not_counted
        return [Lines(_TITLE, lines or ["none so far: every key is as in the backup"], "lead"), *parts]


def count_discards(cluster: Cluster, backup: Fetched) -> Discards:
    """A cluster that cannot be read is what a restore is for, so that only says why there is no count."""
    if not has_quorum(cluster.members):
        return Discards(not_counted=[_without_quorum(cluster)])
    past = past_of_backup(cluster, backup)
    if backup.file:  # it leaves v2 empty
        past = replace(past, v2=tuple)
    try:
        found = compare(cluster, past)
    except Stopped:
        raise
    except LiftError as error:
        return Discards(not_counted=[f"they cannot be counted: {error.headline}"])
    differing = sorted(filter(_written, found.groups()), key=_written, reverse=True)
    doubts = [
        f"not counted, since {DOUBT_WORDS[doubt]}: {some(keys)}" for doubt, keys in found.doubts.items()
    ]
    return Discards(differing, doubts)


def _written(group: Group) -> int:
    return group.created + group.changed + group.deleted


def _without_quorum(cluster: Cluster) -> str:
    found = attempt_each(lambda member: files.exists(member.host, member.launch.wal_dir), cluster.members)
    survivors = [m.name for m, has_log in zip(cluster.members, found, strict=True) if has_log is True]
    if not survivors:
        return "all since the backup, since no listed host has data to count them in"
    return (
        f"they cannot be counted without quorum, and there is data on {some(survivors)}; "
        "`etcdlift recover CLUSTER --from HOST` keeps the writes that it holds"
    )
