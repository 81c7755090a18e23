"""The keys that rollbacks have left in v3. A later migration would make them live again.

The journal knows them by the revisions at which they were last written. One that is written again after the
rollback belongs to a client that still uses v3.
"""

from collections.abc import Iterable

from etcdlift.base import printable, some, to_text
from etcdlift.cluster import Findings
from etcdlift.cluster.state.journal import Journal
from etcdlift.etcd.v3 import V3
from etcdlift.operations.keyspace.mirror import Mirror
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.operations.keyspace.reconcile import read_pairs
from etcdlift.ranges import merged

_CHECK = "kept-in-v3"
_MOST_RANGES = 200


def note_kept(journal: Journal, revisions: Iterable[int]) -> None:
    """Records the revisions of keys that stay in v3. Too many ranges become one that spans them."""
    ranges = merged([*journal.kept_revisions, *((revision, revision) for revision in revisions)])
    journal.kept_revisions = ranges if len(ranges) <= _MOST_RANGES else [(ranges[0][0], ranges[-1][1])]


def check_kept(journal: Journal, mirror: Mirror, policies: Policies, v3: V3, findings: Findings) -> None:
    """Fails if v3 still has such a key among the paths that are to move, and v2 lacks it."""
    if not journal.kept_revisions:
        return
    findings.checked.append(_CHECK)
    keys = [
        kv.key
        for row, kv in read_pairs(mirror, v3)
        if row is None
        and kv is not None
        and any(low <= kv.mod_revision <= high for low, high in journal.kept_revisions)
        and policies.policy(to_text(kv.key)).policy != "leave"
    ]
    if keys:
        what = f"a rollback left these keys in v3, which v2 lacks, and they would go live: {some(keys)}"
        advice = "delete them with `etcdctl del`, unless they are another client's"
        findings.fail(_CHECK, what, advice=advice, waivable=True)
        findings.details.kept_in_v3 = [printable(key) for key in keys[:100]]
