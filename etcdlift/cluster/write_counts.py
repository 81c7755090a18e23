"""Counts the clients' writes since a point that we might go back to."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from etcdlift.base import LiftError, Stopped, attempt_each
from etcdlift.cluster.cluster import Cluster
from etcdlift.cluster.member import Member, serves_v2
from etcdlift.cluster.quorum import pick
from etcdlift.etcd import records
from etcdlift.etcd.lease_ids import share_a_deadline
from etcdlift.etcd.v3 import Compacted
from etcdlift.etcd.wal import WalReader


@dataclass(frozen=True)
class Unknown:
    """A count that could not be taken. It is true, absorbs sums, and is larger than any number."""

    cause: str = ""

    def __add__(self, other: "Count") -> "Unknown":
        return self

    __radd__ = __add__

    def __str__(self) -> str:
        return "an unknown number of"


Count = int | Unknown


def most(counts: Iterable[Count]) -> Count:
    """Returns the largest count, or 0 if there is none."""
    return max(counts, key=lambda count: math.inf if isinstance(count, Unknown) else count, default=0)


def to_json(count: Count) -> int | None:
    return None if isinstance(count, Unknown) else count


def v3_writes_since(
    cluster: Cluster, revision: int, counts: Callable[[bytes], bool] = lambda _: True
) -> Count:
    """Counts the later revisions that wrote a key which `counts`, or all if the history is compacted.

    Revisions in which leases merely ran out, or in which we renewed them after restarts, are no loss.
    """
    v3 = pick(cluster.members, leader=True).api.v3
    now = v3.revision()
    if now < revision:
        return Unknown(f"the v3 revision has gone back from {revision} to {now}")
    written: set[int] = set()
    deleted: dict[int, set[int]] = {}  # revisions by the lease of the key that they deleted
    try:
        for event in v3.history(revision, now, previous=True):
            old, new = event.prev_kv, event.kv
            if counts(new.key) and not (old.value == new.value and share_a_deadline(old.lease, new.lease)):
                lease = event.prev_kv.lease if event.type == event.DELETE else 0
                (deleted.setdefault(lease, set()) if lease else written).add(event.kv.mod_revision)
    except Compacted:
        return now - revision
    for revisions, left in zip(deleted.values(), v3.leases_left(deleted), strict=True):
        if left:
            written |= revisions
    return len(written)


def v2_writes_since(
    cluster: Cluster, raft_index: int, v2_index: int = 0, counts: Callable[[bytes], bool] = lambda _: True
) -> Count:
    """Counts the writes past `raft_index`, failed ones too, in the logs of a majority of the members.

    The v2 index also counts expiries and restarts, so it can only show that there was no write at all.
    """

    def count(member: Member) -> int:
        # From one entry earlier, to tell a log with nothing new from one that does not reach that far.
        log = WalReader(member.host, member.launch.wal_dir, max(0, raft_index - 1))
        requests = (records.v2_request(entry) for entry in log.entries() if entry.index > raft_index)
        paths = (
            records.written_v2_path(request)
            for request in requests
            if request and not records.sets_a_fence(request)
        )
        writes = sum(1 for path in paths if path and counts(path))
        if log.last_index < raft_index:
            raise LiftError(f"etcd's log ends before entry {raft_index}", host=member.name)
        return writes

    results = attempt_each(count, cluster.members)
    sums = [found for found in results if isinstance(found, int)]
    if len(sums) > len(cluster.members) // 2:
        return max(sums)
    with suppress(LiftError):
        leader = pick(cluster.members, leader=True)
        if v2_index and serves_v2(leader) and leader.api.v2.index() == v2_index:
            return 0
    fault = next(found for found in results if isinstance(found, LiftError))
    return Unknown(f"too few members have a whole log to count v2 writes in ({fault.headline})")


@dataclass
class _Log:
    reader: WalReader
    v2: set[int] = field(default_factory=set)  # raft indexes
    v3: set[int] = field(default_factory=set)

    def read(self) -> None:
        for entry in self.reader.entries():
            if request := records.v2_request(entry):
                if records.written_v2_path(request) and not records.sets_a_fence(request):
                    self.v2.add(entry.index)
            elif records.writes_v3_keys(entry):
                self.v3.add(entry.index)


class LoggedWrites:
    """The writes, failed ones too, after the raft index `after`. Stopped members' logs can be read too."""

    def __init__(self, members: Sequence[Member], after: int) -> None:
        self.after = after
        self._logs = [_Log(WalReader(member.host, member.launch.wal_dir, after)) for member in members]

    @classmethod
    def from_now(cls, members: Sequence[Member]) -> "LoggedWrites":
        """Reads each log up to its end now, so that little is left to read in a downtime."""
        writes = cls(members, pick(members, leader=True).api.v3.settled_status().raft_index)
        attempt_each(_Log.read, writes._logs)
        return writes

    def count(self, *, v2: bool = True) -> int:
        """Raises unless a majority of the logs can be read, since an acknowledged write is in a majority."""
        errors = [error for error in attempt_each(_Log.read, self._logs) if error]
        if len(errors) * 2 >= len(self._logs):
            raise LiftError(f"too few raft logs can be read: {errors[0].what}", host=errors[0].host)
        indexes = {index for log in self._logs for index in (log.v3 | log.v2 if v2 else log.v3)}
        return sum(index > self.after for index in indexes)


def count_logged(logs: LoggedWrites) -> Count:
    try:
        return logs.count()
    except Stopped:
        raise
    except LiftError as error:
        return Unknown(error.headline)
