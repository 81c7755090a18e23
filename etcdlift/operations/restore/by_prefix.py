"""Gives `restore --prefix` its old keys, from whatever a whole restore takes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from etcdlift.base import Transient
from etcdlift.cluster import Cluster
from etcdlift.etcd.v3 import Compacted
from etcdlift.operations.backup.restore import Fetched, fetch
from etcdlift.operations.prefix.past import Past, in_etcd, named_past
from etcdlift.operations.prefix.selection import Range
from etcdlift.operations.restore import snapshot
from etcdlift.operations.restore.moment import Wanted, locate
from etcdlift.operations.restore.snapshot_file import read_contents
from etcdlift.run.scratch import DB


def past_in(cluster: Cluster, backup: Fetched) -> Past:
    """A plain snapshot has no journal, so its own content must show whose it is and when it was taken."""
    past = named_past(cluster, backup)
    if not backup.file:
        return past
    contents = read_contents(backup.folder / "data" / DB)
    marks = []
    if snapshot.owner_of(cluster, backup) == "other":
        marks.append("it is not of these hosts")
    if missed := snapshot.missed_waves(cluster.journal.moved_waves, contents.waves, contents.revision):
        past = replace(past, migration=missed[0].previous)
    return replace(past, marks=marks)


def past_at(cluster: Cluster, wanted: Wanted) -> Past:
    """Returns the keys of a time or a revision. etcd's own history has nothing of v2."""
    found = locate(cluster, wanted)
    revision = found.revision
    argument = str(Wanted(wanted.backup, None, revision))
    if not found.member:
        past = named_past(cluster, fetch(cluster, found.backup, any_owner=True, revision=revision))
        words = f"revision {revision}, from {past.words}"
        v2 = past.v2 if found.knows_v2 else None
        return replace(past, words=words, argument=argument, moment=found.moment, v2=v2)
    read_live = in_etcd(found.member.api.v3, revision)

    def read(ranges: Sequence[Range]) -> Iterator[Any]:
        try:
            yield from read_live(ranges)
        except Compacted:  # the next try looks in the backups
            raise Transient(f"revision {revision} was compacted while it was read") from None

    words = f"revision {revision} of etcd's own history"
    return Past(words, argument, found.moment, cluster.journal.migration, read)
