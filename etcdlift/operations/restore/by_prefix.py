"""Gives `restore --prefix` its old keys, from whatever a whole restore takes."""

from dataclasses import replace

from etcdlift.cluster import Cluster
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.prefix.past import Past, named_past
from etcdlift.operations.restore import snapshot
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
