"""The v2 store as a migration sees it. Nothing here changes the cluster."""

import time
from copy import copy

from etcdlift.base import LiftError
from etcdlift.cluster import Cluster
from etcdlift.cluster.state.journal import Migration
from etcdlift.concurrency import together
from etcdlift.etcd.api import Api
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.mirror import Mirror
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.operations.migration.passes import sleep_until, start_quiet_period, still_written
from etcdlift.operations.migration.readers import Readers

_HELD = 2  # seconds in which the last copy and its check need no newer mark; a retry comes later


class Source:
    """Preflight fills the mirror and the copy goes on from there, so v2 is listed once for both."""

    def __init__(self, cluster: Cluster, policies: Policies, migration: Migration | None = None) -> None:
        """`migration` is the wave in question, by default the journal's latest."""
        self._migration = migration
        self.cluster = cluster
        self.policies = policies
        self.limits = cluster.limits
        self.record = ChangeRecord(cluster.members)
        self.mirror = Mirror(self.record, policies, cluster.tick)
        self.opened = time.monotonic()
        self.keys = 0  # how many are to move, as preflight counted them

    @property
    def api(self) -> Api:
        """The API of a member that has applied everything up to the record's last mark."""
        return self.record.member.api

    def for_wave(self, migration: Migration) -> "Source":
        """Returns a view with the same mirror, for another wave."""
        view = copy(self)
        view._migration = migration
        return view

    @property
    def migration(self) -> Migration:
        """The wave in question, or a blank one if none has begun."""
        return self._migration or self.cluster.journal.migration or Migration(strategy="online", tokens=[])


class QuietPeriod:
    """Once the clients have stopped, etcd's log must show that nobody writes to v2.

    Whoever still reads or watches it is named too.
    """

    def __init__(self, source: Source) -> None:
        self.readers = Readers(source.cluster, source.record, source.policies)
        self._source = source
        self._raft_index = 0
        self._ends = 0.0

    def begin(self) -> int:
        """Returns the raft index after which v2 must stay unwritten."""
        self._ends = start_quiet_period(self._source.cluster)
        self._raft_index = self._source.record.mark()
        self.readers.begin(self._raft_index)
        self._source.record.hold_mark(_HELD)
        return self._raft_index

    def wait_out(self) -> None:
        """Waits until the period ends. Raises Refused if v2 was written, read or watched in it."""
        sleep_until(self._ends)
        together(self.require_no_writes, self.readers.count)
        self.readers.require_none()

    def require_no_writes(self, *, etcd_stopped: bool = False) -> None:
        written = self.writes(etcd_stopped=etcd_stopped)
        if written is None:
            raise LiftError("etcd's log has a gap, so it cannot show that v2 went unwritten")
        if written:
            raise still_written("v2", written, "give its prefix the policy `leave`")

    def writes(self, *, etcd_stopped: bool = False) -> set[str] | None:
        """Returns the migrating paths that were written since `begin`, or None if the log has a gap."""
        record = self._source.record
        policies = self._source.policies
        record.hold_mark(0)
        if etcd_stopped:
            record.read_all_logs()
        else:
            record.mark()
        written = record.since(self._raft_index)
        if written is None:
            return None
        return {path for path in written if policies.policy(path).policy not in ("leave", "skip")}
