"""The keys that rollbacks have left in v3. A later migration would make them live again.

The journal knows them by the revisions at which they were last written. One that is written again after the
rollback belongs to a client that still uses v3. If every journal is lost, a mark in etcd shows that there
are such keys, though not which.
"""

from collections.abc import Collection, Iterable

from etcdlift.base import printable, some, to_text
from etcdlift.cluster import Cluster, Findings
from etcdlift.cluster.state.journal import Journal
from etcdlift.operations.keyspace.reconcile import read_pairs
from etcdlift.operations.migration import marks
from etcdlift.operations.migration.checks import Overlap
from etcdlift.operations.migration.source import Source
from etcdlift.ranges import merged

_CHECK = "kept-in-v3"
_MOST_RANGES = 200


def note_kept(journal: Journal, revisions: Iterable[int]) -> None:
    """Records the revisions of keys that stay in v3. Too many ranges become one that spans them."""
    ranges = merged([*journal.kept_revisions, *((revision, revision) for revision in revisions)])
    journal.kept_revisions = ranges if len(ranges) <= _MOST_RANGES else [(ranges[0][0], ranges[-1][1])]


def mark_kept(cluster: Cluster, revisions: Collection[int]) -> None:
    """Records the revisions in the journal, and marks etcd."""
    note_kept(cluster.journal, revisions)
    if revisions:
        marks.put_mark(cluster, marks.KEPT_KEYS)


def check_kept(cluster: Cluster, source: Source, overlap: Overlap, findings: Findings) -> None:
    """Fails if v3 still has such a key among the paths that are to move, and v2 lacks it."""
    if revisions := cluster.journal.kept_revisions:
        keys = [
            kv.key
            for row, kv in read_pairs(source.mirror, source.api.v3)
            if row is None
            and kv is not None
            and any(low <= kv.mod_revision <= high for low, high in revisions)
            and source.policies.policy(to_text(kv.key)).policy != "leave"
        ]
    elif overlap.only_in_v3 and marks.is_marked(cluster, marks.KEPT_KEYS):
        keys = overlap.only_in_v3
    else:
        return
    findings.checked.append(_CHECK)
    if keys:
        what = f"a rollback left these keys in v3, which v2 lacks, and they would go live: {some(keys)}"
        advice = "delete them with `etcdctl del`, unless they are another client's"
        findings.fail(_CHECK, what, advice=advice, waivable=True)
        findings.details.kept_in_v3 = [printable(key) for key in keys[:100]]
