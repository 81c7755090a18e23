"""Whether all members hold the same data. It is safe under live clients."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from etcdlift.base import counted, each, some
from etcdlift.base.names import REPLACEMENT, readable_parent
from etcdlift.cluster.digest import digests_of
from etcdlift.cluster.member import Member, serves_v2
from etcdlift.etcd.side_by_side import SideBySide, hash_alike
from etcdlift.etcd.v3 import Compacted

_Entry = tuple[str, int]  # a v2 path, and a hash of its value and index


def differences(members: Sequence[Member], *, v2: bool = True) -> list[str]:
    """Returns a sentence for each way in which the members differ. Hidden v2 keys are not compared."""
    if len(members) < 2:
        return []
    found = _v3_differences(members)
    if v2 and all(map(serves_v2, members)):
        found += _v2_differences(members)
    return found


def revisions_differ(members: Sequence[Member]) -> bool:
    """Returns whether a member is behind another. The reads are linearizable, so that is no lag."""
    return max(each(_revision, members)) > min(each(_revision, members))


def _revision(member: Member) -> int:
    return member.api.v3.revision()


def _v3_differences(members: Sequence[Member]) -> list[str]:
    # The highest: at a lower one, a member that lacks later writes would pass for equal.
    revision, ahead = max(zip(each(_revision, members), (member.name for member in members), strict=True))
    if behind := [
        f"{member.name} differs from {ahead}: its v3 store ends at revision {own}, against {revision}"
        for member, own in zip(members, each(_revision, members), strict=True)
        if own < revision  # the reads are linearizable, so this is no lag
    ]:
        return behind
    stores = [member.api.v3 for member in members]
    if hash_alike(stores, revision):
        return []
    try:
        first, *others = digests_of(stores, revision, b"\0", b"\0", with_revisions=True)
    except Compacted:
        return _v3_differences_by_key(members)
    return [
        f"{member.name} differs from {members[0].name} at v3 revision {revision}: "
        f"{counted(other.keys, 'key')} with digest {other.digest[:8]}, "
        f"against {first.keys} with {first.digest[:8]}"
        for member, other in zip(members[1:], others, strict=True)
        if other != first
    ]


def _v3_differences_by_key(members: Sequence[Member]) -> list[str]:
    """Compares key by key. This is slower than digests, but it finishes however often a client compacts."""
    reading = SideBySide([member.api.v3 for member in members], _revision(members[0]))
    counts, examples = Counter[str](), dict[str, bytes]()
    for key, (first, *others) in reading.rows(b"\0", b"\0"):
        for member, kv in zip(members[1:], others, strict=True):
            if kv != first:
                counts[member.name] += 1
                examples.setdefault(member.name, key)
    return [
        f"{name} differs from {members[0].name} in v3 at {some([examples[name]], count)}"
        for name, count in counts.items()
    ]


def _v2_differences(members: Sequence[Member]) -> list[str]:
    def entries(member: Member, paths: Iterable[str]) -> Iterator[_Entry]:
        """Leaves out keys that have been written since the start. Names that are not UTF-8 may look alike."""
        member.api.v2.index()
        tops = sorted({readable_parent(path) if REPLACEMENT in path else path for path in paths})
        nodes = (node for _, nodes in member.api.v2.walk_each(tops) for node in nodes)
        return (
            (n.path, hash((n.value, n.modified)))
            for n in nodes
            if n.value is not None and n.modified <= start
        )

    def listing(member: Member, paths: Iterable[str]) -> set[_Entry]:
        return set(entries(member, paths))

    start, found = members[0].api.v2.index(), []
    unshared = not_in_all([entries(member, ["/"]) for member in members])
    for number, member in enumerate(members[1:], 1):
        suspects = {path for (path, _), holders in unshared.items() if (0 in holders) != (number in holders)}
        for pause in (0, 0.5, 1):  # they may have been written, or have expired, between the two listings
            if suspects:
                time.sleep(pause)
                suspects &= {path for path, _ in listing(members[0], suspects) ^ listing(member, suspects)}
        if suspects:
            what = f"{member.name} differs from {members[0].name} in v2 at {some(suspects)}"
            if any(REPLACEMENT in path for path in suspects):
                what += " (a restart can merge names that are not UTF-8: rename or delete them)"
            found.append(what)
    return found


def not_in_all(listings: Sequence[Iterable[_Entry]]) -> dict[_Entry, set[int]]:
    """Returns each entry that some listing lacks, with the numbers of those that have it.

    The listings are read in step. Since they have one order, little more than their differences is held.
    """
    holders: dict[_Entry, set[int]] = {}
    for row in zip_longest(*listings):
        if row.count(row[0]) < len(row):
            for number, entry in enumerate(row):
                if entry:
                    holders.setdefault(entry, set()).add(number)
                    if len(holders[entry]) == len(row):
                        del holders[entry]
    return holders
