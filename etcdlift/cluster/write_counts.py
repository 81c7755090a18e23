"""Counts the clients' writes since a point that we might go back to."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from etcdlift.base import LiftError, Stopped, attempt_each
from etcdlift.cluster.clock import ServerClock
from etcdlift.cluster.cluster import Cluster
from etcdlift.cluster.member import Member, serves_v2
from etcdlift.cluster.quorum import pick
from etcdlift.cluster.stored_v2 import open_log
from etcdlift.etcd import records
from etcdlift.etcd.lease_ids import deadline_of, has_deadline, share_a_deadline
from etcdlift.etcd.v3 import V3, Compacted
from etcdlift.etcd.wal import WalReader, key_request, key_requests

R = TypeVar("R")
_CLOCK_ERROR = 2  # seconds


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
    Only the ids of etcdlift's leases show whether one was revoked instead. For others, see `ended_leases`.
    """
    leader = pick(cluster.members, leader=True)
    v3 = leader.api.v3
    now = v3.revision()
    if now < revision:
        return Unknown(f"the v3 revision has gone back from {revision} to {now}")
    try:
        written, ended = _read_history(v3, revision, now, counts)
    except Compacted:
        return now - revision
    if with_deadline := [lease for lease in ended if has_deadline(lease)]:
        clock = ServerClock(leader.host).now()
        for lease in with_deadline:
            if deadline_of(lease) > clock + _CLOCK_ERROR:  # so a client has revoked it
                written |= ended[lease]
    return len(written)


def ended_leases(cluster: Cluster, revision: int) -> dict[int, set[int]]:
    """Returns the leases that have ended since, each with the revisions that deleted its keys.

    It returns none if the history is compacted, since `v3_writes_since` then counts every revision.
    """
    v3 = pick(cluster.members, leader=True).api.v3
    try:
        return _read_history(v3, revision, v3.revision(), lambda _: True)[1]
    except Compacted:
        return {}


def _read_history(
    v3: V3, after: int, through: int, counts: Callable[[bytes], bool]
) -> tuple[set[int], dict[int, set[int]]]:
    """Returns the revisions that clients surely wrote, and those that deleted each ended lease's keys."""
    written: set[int] = set()
    deleted: dict[int, set[int]] = {}  # revisions by the lease of the key that they deleted
    for event in v3.history(after, through, previous=True):
        old = event.prev_kv
        new = event.kv
        if counts(new.key) and not (old.value == new.value and share_a_deadline(old.lease, new.lease)):
            if event.type == event.DELETE and old.lease:
                deleted.setdefault(old.lease, set()).add(new.mod_revision)
            else:
                written.add(new.mod_revision)
    ended = {}
    for (lease, revisions), left in zip(deleted.items(), v3.leases_left(deleted), strict=True):
        if left:
            written |= revisions
        else:
            ended[lease] = revisions
    return written, ended


def v2_writes_since(
    cluster: Cluster, raft_index: int, v2_index: int = 0, counts: Callable[[bytes], bool] = lambda _: True
) -> Count:
    """Counts the writes past `raft_index`, failed ones too, in the logs of a majority of the members.

    The v2 index also counts expiries and restarts, so it can only show that there was no write at all.
    """

    def count(entries: Iterable[Any]) -> int:
        return sum(1 for one in key_requests(entries) if one.is_clients_write and counts(one.path))

    sums = _from_logs(cluster, raft_index, count)
    if not isinstance(sums, LiftError):
        return max(sums)
    with suppress(LiftError):
        leader = pick(cluster.members, leader=True)
        if v2_index and serves_v2(leader) and leader.api.v2.index() == v2_index:
            return 0
    return Unknown(f"too few members have a whole log to count v2 writes in ({sums.headline})")


def access_writes_since(cluster: Cluster, raft_index: int) -> list[str] | Unknown:
    """Lists the user, role or auth switch of each change past `raft_index`, failed ones too."""

    def names(entries: Iterable[Any]) -> list[str]:
        return list(filter(None, map(records.changed_access, entries)))

    found = _from_logs(cluster, raft_index, names)
    if isinstance(found, LiftError):
        return Unknown(f"too few members have a whole log to look for changes of users in ({found.headline})")
    return max(found, key=len)


def _from_logs(cluster: Cluster, after: int, read: Callable[[Iterable[Any]], R]) -> list[R] | LiftError:
    """Returns what `read` makes of each log's later entries, or an error unless a majority has them all."""

    def of_member(member: Member) -> R:
        # From one entry earlier, to tell a log with nothing new from one that does not reach that far.
        log = open_log(member, after - 1)
        result = read(entry for entry in log.entries() if entry.index > after)
        if log.last_index < after:
            raise LiftError(f"etcd's log ends before entry {after}", host=member.name)
        return result

    results = attempt_each(of_member, cluster.members)
    whole = [found for found in results if not isinstance(found, LiftError)]
    if len(whole) > len(cluster.members) // 2:
        return whole
    return next(found for found in results if isinstance(found, LiftError))


@dataclass
class _Log:
    reader: WalReader
    v2: set[int] = field(default_factory=set)  # raft indexes
    v3: set[int] = field(default_factory=set)

    def read(self) -> None:
        for entry in self.reader.entries():
            if records.changed_access(entry):
                self.v3.add(entry.index)  # it counts also where v2's keys do not
            elif (request := key_request(entry)) and request.is_clients_write:
                self.v2.add(entry.index)
            elif records.writes_v3_keys(entry):
                self.v3.add(entry.index)


class LoggedWrites:
    """The writes, failed ones too, after the raft index `after`. Stopped members' logs can be read too."""

    def __init__(self, members: Sequence[Member], after: int) -> None:
        self.after = after
        self._logs = [_Log(open_log(member, after)) for member in members]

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
    """Returns the logs' count, or Unknown if too few of them can be read."""
    try:
        return logs.count()
    except Stopped:
        raise
    except LiftError as error:
        return Unknown(error.headline)
