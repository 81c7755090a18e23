"""Looks for a client that has gone on polling v2 since the cut-over. A purge would take its data away."""

import time

from etcdlift.base import counted
from etcdlift.cluster import Cluster, Findings
from etcdlift.operations.keyspace.request_log import HEARTBEAT, RENEWAL_WAIT
from etcdlift.operations.migration.cutover import MigrationDowntime
from etcdlift.operations.migration.readers import Readers
from etcdlift.operations.migration.source import Source

_CHECK = "polled"
_LONGEST_WATCH = HEARTBEAT + 5


class Polling:
    """etcd's counts include the reads of etcdlift's earlier runs, so they only decide how long to watch."""

    def __init__(self, source: Source) -> None:
        """Begins to watch, so that the purge's other checks count as part of that time."""
        self._source = source
        self._readers = Readers(source.cluster, source.record, source.policies)
        self._readers.begin(source.record.mark())
        self._began = time.monotonic()

    def check(self, findings: Findings) -> None:
        """Watches for the rest of the time, and adds a finding if someone else has read v2."""
        cluster = self._source.cluster
        reads, seconds = self._since_cut_over(cluster)
        findings.checked.append(_CHECK)
        if _CHECK not in cluster.spec.waive:
            cluster.safe_points.sleep(max(0, self._began + time_to_watch(reads, seconds) - time.monotonic()))
        what = f"a client still reads v2, which has had {counted(reads, 'read')} since the cut-over"
        self._source.record.mark()
        self._readers.count()
        self._readers.judge(
            findings,
            _CHECK,
            what,
            watches=False,
        )

    def _since_cut_over(self, cluster: Cluster) -> tuple[int, float]:
        """Returns the number of reads since the last cut-over, and the seconds since."""
        cut_over_at = self._source.migration.cut_over_at or time.time()
        downtimes = [change for record in cluster.journal.runs for change in record.all_of(MigrationDowntime)]
        then = downtimes[-1].v2_reads if downtimes else {}
        reads = 0
        for host, (started, count) in self._readers.totals.items():
            started_then, count_then = then.get(host, (0, 0))
            reads += count - count_then if started == started_then else count
        return reads, time.time() - cut_over_at


def time_to_watch(reads: int, seconds: float) -> float:
    """Returns the seconds to watch for, given how many reads etcd has had in the seconds since the cut-over.

    It is longer where they are enough for a client that polls once a minute.
    """
    if reads * _LONGEST_WATCH < seconds:
        return RENEWAL_WAIT
    return min(_LONGEST_WATCH, max(RENEWAL_WAIT, seconds / 5))
