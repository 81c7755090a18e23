"""Finds where the members' v3 stores differ. It is safe under live clients."""

from collections.abc import Sequence
from contextlib import suppress

from etcdlift.base import each
from etcdlift.cluster.difference import Difference, key_differences
from etcdlift.cluster.digest import digests_of
from etcdlift.cluster.member import Member
from etcdlift.etcd.side_by_side import SideBySide, hash_alike
from etcdlift.etcd.v3 import Compacted


def v3_differences(members: Sequence[Member]) -> list[Difference]:
    """Compares the revisions, and then the keys of the largest group of members that are at one revision."""
    levels = sorted(_by_revision(members), key=len, reverse=True)
    found = _content_differences(levels[0])
    if len(levels) > 1:
        revisions = ", ".join(f"{level[0].name} is at {_revision(level[0])}" for level in levels)
        groups = tuple(tuple(member.name for member in level) for level in levels)
        found.insert(0, Difference(f"in the v3 revision ({revisions})", groups))
    return found


def revisions_differ(members: Sequence[Member]) -> bool:
    """Returns whether a member is behind another. The reads are linearizable, so that is no lag."""
    return len(_by_revision(members)) > 1


def _revision(member: Member) -> int:
    return member.api.v3.revision()


def _by_revision(members: Sequence[Member]) -> list[list[Member]]:
    """Groups the members by revision. One is behind if it is still below what another showed earlier."""
    highest = max(each(_revision, members))
    again = dict(zip(members, each(_revision, members), strict=True))
    level = [member for member in members if again[member] >= highest]
    behind = [member for member in members if again[member] < highest]
    return [*(_by_revision(behind) if behind else []), level]


def _content_differences(members: Sequence[Member]) -> list[Difference]:
    """Tries etcd's own hashes, then digests. Only if those differ or cannot be had does it go key by key."""
    if len(members) < 2:
        return []
    stores = [member.api.v3 for member in members]
    revision = _revision(members[0])
    if hash_alike(stores, revision):
        return []
    with suppress(Compacted):
        first, *others = digests_of(stores, revision, b"\0", b"\0", with_revisions=True)
        if all(other == first for other in others):
            return []
    rows = SideBySide(stores, _revision(members[0])).rows(b"\0", b"\0")
    differing = ((key, kvs) for key, kvs in rows if kvs.count(kvs[0]) < len(kvs))
    comparable = ((key, [kv and kv.SerializeToString() for kv in kvs]) for key, kvs in differing)
    return key_differences("v3", [member.name for member in members], comparable)
