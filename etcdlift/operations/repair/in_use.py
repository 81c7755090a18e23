"""Whether a client still writes, renews, watches or polls what a purge would delete."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from etcdlift.base import counted, each, some
from etcdlift.cluster import Findings
from etcdlift.cluster.v2_traffic import open_watches
from etcdlift.cluster.waves import uses_v3
from etcdlift.operations.keyspace.mirror import Stored
from etcdlift.operations.keyspace.policy import Handling
from etcdlift.operations.migration.cutover import MigrationOutage
from etcdlift.operations.migration.readers import Readers, any_prefix_stays, judge_unseen
from etcdlift.operations.migration.source import Source
from etcdlift.operations.usage import rules
from etcdlift.operations.usage.activity import LOOK_BACK, Activity
from etcdlift.operations.usage.rules import HEARTBEAT, RENEWAL_WAIT
from etcdlift.path_set import EVERYTHING, PathSet

_DELETED: tuple[Handling, ...] = ("move", "skip", "directory")
_LEAVE = "give that client's whole prefix the policy `leave`"


class InUse:
    def __init__(self, source: Source, paths: PathSet = EVERYTHING) -> None:
        """Judges `paths` by the cut-over of the source's wave."""
        self._source = source
        self._paths = paths
        self._first_check: int | None = None  # the v2 index then
        self._activity: Activity | None = None

    def check(self, findings: Findings) -> None:
        """Adds a finding for what is in use, or is not shown to be idle. The mirror must be fresh."""
        source = self._source
        cut_over = source.migration.v2_index if source.cluster.journal.cut_over else math.inf
        if self._first_check is None:
            self._first_check = source.api.v2.index()
            self._await_next_renewal()
        index = source.api.v2.index()
        began = self._first_check
        by_use = defaultdict[str, list[Stored]](list)
        for node in chain(*(source.mirror.stored(kind, min(began, cut_over)) for kind in _DELETED)):
            if node.path in self._paths and (use := rules.use_of(node, cut_over, began)):
                by_use[use].append(node)
        expiring = by_use["expiring"]
        busy = {node.path for node in by_use["busy"]}
        if index > cut_over:
            busy |= self._refreshed({node.path for node in expiring if node.is_directory})
        if busy:
            what = f"a client still writes or refreshes these v2 keys: {some(busy)}"
            findings.fail("in-use", what, advice=f"{_LEAVE}; or stop it, and let them expire or delete them")
        if written := [node.path for node in by_use["written"]]:
            what = f"these skipped keys have no copy, and were written after the cut-over: {some(written)}"
            advice = f"{_LEAVE}, or see with `etcdlift v2-usage --watch 10m` that it has gone"
            findings.fail("idle", what, advice=advice, waivable=True)
        if due := self._due_for_renewal([n for n in expiring if n.handling == "skip" and n.path not in busy]):
            left = max(1, math.ceil(max(due.values()) - time.time()))
            what = f"these skipped keys are no listed client's, and may yet be renewed: {some(due)}"
            advice = f"{_LEAVE}, or run this again in {left} s, when they have expired"
            findings.fail("idle", what, advice=advice, waivable=True)
        self._check_watches(findings)

    def _await_next_renewal(self) -> None:
        """Straight after a cut-over, gives a client that was renewing its keys the time to do so again."""
        source = self._source
        left = min(RENEWAL_WAIT, (source.migration.cut_over_at or 0) + RENEWAL_WAIT - time.time())
        if left <= 0:
            return
        renewed = self._unowned(self._read_log().renewed())
        if any(path in self._paths and source.policies.policy(path).policy != "leave" for path in renewed):
            source.cluster.safe_points.sleep(left)
            source.mirror.refresh()

    def _unowned(self, paths: Iterable[str]) -> Iterator[str]:
        cluster = self._source.cluster
        latest = cluster.journal.migration
        moved = [client for client in cluster.clients if not latest or uses_v3(client, latest)]
        owned = {prefix for client in moved for prefix in client.owned_prefixes()}
        return (path for path in paths if not rules.is_under(owned, path))

    def _refreshed(self, directories: set[str]) -> set[str]:
        """Returns the directories refreshed since the cut-over, which leaves their v2 index as it was."""
        source = self._source
        if not directories:
            return set()
        if source.api.v3.status().cluster_id != source.migration.cluster_id:
            return directories.intersection(self._read_log().renewed())  # this log began after the cut-over
        return directories.intersection(self._read_log().written(source.migration.raft_index))

    def _due_for_renewal(self, skipped: list[Stored]) -> dict[str, float]:
        """Returns when each key expires that a client may keep alive, and has not had to write again yet."""
        if not skipped:
            return {}
        unowned = set(self._unowned(node.path for node in skipped))
        if not (expiries := {node.path: node.expires or 0 for node in skipped if node.path in unowned}):
            return {}
        soon = (self._source.migration.cut_over_at or time.time()) + HEARTBEAT
        renewed = set(filter(expiries.__contains__, self._read_log().renewed()))
        return {path: expires for path, expires in expiries.items() if expires <= soon or path in renewed}

    def _check_watches(self, findings: Findings) -> None:
        if not (count := sum(each(open_watches, self._source.cluster.members))):
            return
        what = f"{count} v2 {'watch is' if count == 1 else 'watches are'} open, and etcd does not say on what"
        if any_prefix_stays(self._source.cluster):
            judge_unseen(self._source.cluster, findings, "watched", what)
        else:
            advice = f"find the client with `etcdlift v2-usage`, and move it to v3 or {_LEAVE}"
            findings.fail("watched", what, advice=advice, waivable=True)

    def _read_log(self) -> Activity:
        """Returns the activity from a little before the cut-over. A later call reads only what is new."""
        wave = self._source.migration
        activity = self._activity
        member = activity.member if activity else self._source.record.member
        status = member.api.v3.settled_status()
        self._activity = None  # a failed read begins afresh
        if activity is None:
            since = wave.raft_index if status.cluster_id == wave.cluster_id else status.raft_index
            activity = Activity(member, since - LOOK_BACK)
        activity.read_through(status)
        self._activity = activity
        return activity


class Polling:
    """Looks for a client that has gone on polling v2 since the cut-over.

    etcd's counts include the reads of etcdlift's earlier runs, so they only decide how long to watch.
    """

    def __init__(self, source: Source) -> None:
        """Begins to watch, so that the purge's other checks count as part of that time."""
        self._source = source
        self._readers = Readers(source.cluster, source.record, source.policies)
        self._readers.begin(source.record.mark())
        self._began = time.monotonic()

    def check(self, findings: Findings) -> None:
        """Watches for the rest of the time, and adds a finding if someone else has read v2."""
        cluster = self._source.cluster
        downtimes = [change for record in cluster.journal.runs for change in record.all_of(MigrationOutage)]
        reads = rules.reads_since(downtimes[-1].v2_reads if downtimes else {}, self._readers.totals)
        cut_over_at = self._source.migration.cut_over_at or time.time()
        until = self._began + rules.time_to_watch(reads, time.time() - cut_over_at)
        findings.checked.append("polled")
        if "polled" not in cluster.spec.waive:
            cluster.safe_points.sleep(max(0, until - time.monotonic()))
        self._source.record.mark()
        self._readers.count()
        what = f"a client still reads v2, which has had {counted(reads, 'read')} since the cut-over"
        self._readers.judge(findings, "polled", what, watches=False)
