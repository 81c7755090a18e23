"""How members differ, and which of them a majority outvotes. Nothing here asks etcd."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from etcdlift.base import some

Groups = tuple[tuple[str, ...], ...]  # hosts that agree with each other, the largest group first
_EXAMPLES = 10


@dataclass(frozen=True)
class Difference:
    where: str  # such as "in v3 at /a"
    groups: Groups

    def outvoted(self, size: int) -> list[str]:
        """Returns the hosts that do not agree with more than half of a cluster of that size."""
        return [host for group in self.groups if len(group) * 2 <= size for host in group]

    def sentences(self) -> list[str]:
        largest, *others = self.groups
        against = " and ".join(largest)
        return [f"{host} differs from {against} {self.where}" for group in others for host in group]


def grouped(held: Mapping[str, Hashable]) -> Groups:
    """Groups the hosts that hold the same."""
    groups = defaultdict[Hashable, list[str]](list)
    for host, own in held.items():
        groups[own].append(host)
    return tuple(sorted(map(tuple, groups.values()), key=len, reverse=True))


def key_differences(
    store: str, hosts: Sequence[str], rows: Iterable[tuple[str | bytes, Sequence[Hashable]]]
) -> list[Difference]:
    """Sums up the keys that differ. Each row is a key, and what each host holds under it."""
    counts = Counter[Groups]()
    examples = defaultdict[Groups, list[str | bytes]](list)
    for key, held in rows:
        groups = grouped(dict(zip(hosts, held, strict=True)))
        if len(groups) > 1:
            counts[groups] += 1
            if counts[groups] <= _EXAMPLES:
                examples[groups].append(key)
    return [Difference(f"in {store} at {some(examples[g], count)}", g) for g, count in counts.items()]
