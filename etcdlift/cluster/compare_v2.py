"""Finds where the members' v2 stores differ, hidden keys included. It is safe under live clients.

etcd has no hash of v2. So the members' listings are compared as text, which is quick, and only the paths at
which they differ are read again with care: a client may have written those between two listings.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from shlex import quote
from typing import TypeVar

from etcdlift.base import each
from etcdlift.cluster.difference import Difference, key_differences
from etcdlift.cluster.member import Member
from etcdlift.cluster.stored_v2 import hidden_paths
from etcdlift.etcd.snap import newest_snap
from etcdlift.etcd.v2_listing import path_from_json
from etcdlift.names import REPLACEMENT, readable_parent

E = TypeVar("E", bound=Hashable)
_MOST_PATHS = 20_000  # past this many, one listing of the whole store is quicker than a request for each
_PAUSES = (0, 0, 0.5, 1)  # seconds before each careful reading
_MERGED_NAMES = " (a restart can merge names that are not UTF-8: rename or delete them)"


def v2_differences(members: Sequence[Member]) -> list[Difference]:
    """Returns the differences that last. Every member must serve v2."""
    hidden = set[str]().union(*each(_hidden_paths, members))
    unshared = not_in_all(each(_started_listing, members))
    suspects = {path_from_json(path) for path, _ in unshared}
    tops = hidden | (suspects if len(suspects) <= _MOST_PATHS else {"/"})
    lasting = None
    for pause in _PAUSES:
        if not tops:
            return []
        time.sleep(pause)
        seen = not_in_all([_entries(member, tops) for member in members])
        # What a client writes is another entry each time, and what is damaged stays as it is.
        lasting = {e: holders for e, holders in seen.items() if lasting is None or lasting.get(e) == holders}
        if len(lasting) <= _MOST_PATHS:
            tops = {path for path, _ in lasting}
    held = defaultdict[str, list[frozenset[int]]](lambda: [frozenset()] * len(members))
    for (path, content), holders in (lasting or {}).items():
        for number in holders:
            held[path][number] |= {content}
    found = key_differences("v2", [member.name for member in members], held.items())
    return [replace(d, where=d.where + _MERGED_NAMES) if REPLACEMENT in d.where else d for d in found]


def not_in_all(listings: Sequence[Iterable[E]]) -> dict[E, set[int]]:
    """Returns each entry that some listing lacks, with the numbers of those that have it.

    The listings are read in step. Since they have one order, little more than their differences is held.
    """
    holders: dict[E, set[int]] = {}
    for row in zip_longest(*listings):
        if row.count(row[0]) < len(row):
            for number, entry in enumerate(row):
                if entry:
                    holders.setdefault(entry, set()).add(number)
                    if len(holders[entry]) == len(row):
                        del holders[entry]
    return holders


def _started_listing(member: Member) -> Iterator[tuple[bytes, int]]:
    """Waits for the first node, so that all members make their listings at the same time."""
    member.api.v2.index()
    listing = member.api.v2.fingerprints()
    return chain(list(islice(listing, 1)), listing)


def _entries(member: Member, paths: Collection[str]) -> Iterator[tuple[str, int]]:
    """Yields each node at or under these paths, with a hash. Names that are not UTF-8 may look alike."""
    member.api.v2.index()
    tops = sorted({readable_parent(path) if REPLACEMENT in path else path for path in paths})
    for _, nodes in member.api.v2.walk_each(tops):
        yield from ((node.path, hash((node.value, node.expires, node.modified))) for node in nodes)


def _hidden_paths(member: Member) -> set[str]:
    """Returns the hidden nodes in the member's newest snapshot. Later ones are in its checksummed log."""
    snap = newest_snap(member.host, member.snap_dir)
    if snap is None:
        return set()
    search = f"LC_ALL=C grep -qF /_ {quote(f'{snap.folder}/{snap.name}')}"
    if member.host.run(search, "look for hidden keys", check=False).status == 1:
        return set()
    return set(hidden_paths(member, snap))
