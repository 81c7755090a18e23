"""Whether anything that a purge would delete is still in use."""

import math
import time
from collections.abc import Iterable, Iterator
from itertools import chain

from etcdlift.base import each, some
from etcdlift.cluster import Findings, Member
from etcdlift.cluster.v2_traffic import open_watches
from etcdlift.cluster.waves import uses_v3
from etcdlift.names import covers
from etcdlift.operations.keyspace.mirror import Stored
from etcdlift.operations.keyspace.policy import Fate
from etcdlift.operations.keyspace.request_log import HEARTBEAT, LOOK_BACK, RENEWAL_WAIT, SCHEMA, RequestLog
from etcdlift.operations.migration.readers import judge_unseen
from etcdlift.operations.migration.source import Source
from etcdlift.path_set import EVERYTHING, PathSet
from etcdlift.scratch_db import open_scratch_db

_DELETED: tuple[Fate, ...] = ("move", "skip", "directory")
_LEAVE = "give that client's whole prefix the policy `leave`"


class InUse:
    def __init__(self, source: Source, paths: PathSet = EVERYTHING) -> None:
        """Judges `paths` by the cut-over of the source's wave."""
        self._source, self._paths = source, paths
        self._first_check: int | None = None  # the v2 index then
        self._log: tuple[Member, RequestLog] | None = None

    def check(self, findings: Findings) -> None:
        """Adds a finding for what is in use, or is not shown to be idle. The mirror must be fresh."""
        source = self._source
        cut_over = source.migration.v2_index if source.cluster.journal.cut_over else math.inf
        if self._first_check is None:
            self._first_check = source.api.v2.index()
            self._await_next_renewal()
        index, began = source.api.v2.index(), self._first_check
        busy, written, expiring = set[str](), [], list[Stored]()
        for node in chain(*(source.mirror.stored(fate, min(began, cut_over)) for fate in _DELETED)):
            if node.path not in self._paths:
                continue
            if node.modified > began or (node.expires and node.modified > cut_over):
                busy.add(node.path)
            elif node.expires and (node.fate == "skip" or node.is_directory):
                expiring.append(node)
            elif node.fate == "skip" and node.modified > cut_over and not node.is_directory:
                written.append(node.path)
        if index > cut_over:
            busy |= self._refreshed({node.path for node in expiring if node.is_directory})
        if busy:
            what = f"a client still writes or refreshes these v2 keys: {some(busy)}"
            findings.fail("in-use", what, advice=f"{_LEAVE}; or stop it, and let them expire or delete them")
        if written:
            what = f"these skipped keys have no copy, and were written after the cut-over: {some(written)}"
            advice = f"{_LEAVE}, or see with `etcdlift v2-usage --watch 10m` that it has gone"
            findings.fail("idle", what, advice=advice, waivable=True)
        if due := self._due_for_renewal([n for n in expiring if n.fate == "skip" and n.path not in busy]):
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
        return (path for path in paths if not any(covers(own, path) for own in owned))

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
        if any(entry.policy == "leave" for entry in self._source.cluster.spec.migration.prefixes):
            judge_unseen(self._source.cluster, findings, "watched", what)
        else:
            advice = f"find the client with `etcdlift v2-usage`, and move it to v3 or {_LEAVE}"
            findings.fail("watched", what, advice=advice, waivable=True)

    def _read_log(self) -> RequestLog:
        """Returns the log from a little before the cut-over. A later call reads only what is new."""
        source = self._source
        member, log = self._log or (source.record.member, None)
        status, self._log = member.api.v3.settled_status(), None  # a failed read begins afresh
        if log is None:
            same_log = status.cluster_id == source.migration.cluster_id
            since = source.migration.raft_index if same_log else status.raft_index
            log = RequestLog(open_scratch_db(SCHEMA), member, since - LOOK_BACK)
        log.read_through(status)
        self._log = member, log
        return log
