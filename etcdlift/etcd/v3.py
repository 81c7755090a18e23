"""The v3 calls that etcdlift makes."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

from etcdlift.base import Release
from etcdlift.etcd.channel import QUICK, SLOW, Channel, Compacted, Rejected, rpc
from etcdlift.etcd.limits import MAX_TXN_OPS

__all__ = ["FIRST", "PAST", "V3", "Compacted", "Rejected", "Status", "cuts_between", "rpc"]

FIRST = b"/"  # with PAST, the bounds of every key that can come from v2
PAST = b"0"
PAGE_KEYS = 5000
_PAGE_BYTES = 2 << 20
_FIRST_PAGE_KEYS = 64  # where nothing is known of the values' sizes
_MOST_PAGE_BYTES = 16 << 20
# The stubs predate fragments: the field by which a watch asks for them, and that which says that more follow.
_WANTS_FRAGMENTS = b"\x40\x01"
_MORE_FOLLOW = 7


@dataclass(frozen=True)
class Status:
    cluster_id: str
    member_id: int
    leader_id: int
    term: int
    raft_index: int
    revision: int
    db_size: int
    release: Release

    @property
    def leads(self) -> bool:
        return self.member_id == self.leader_id


def cuts_between(sizes: Iterable[tuple[bytes, int]]) -> list[bytes]:
    """Returns `cuts` for `scan`: keys that divide these keys and sizes, in order, into single pages."""
    cuts = []
    keys = size = 0
    for key, bytes_here in sizes:
        if keys >= PAGE_KEYS * 0.8 or size >= _PAGE_BYTES:
            cuts.append(key)
            keys = size = 0
        keys += 1
        size += bytes_here
    return cuts


def next_page_keys(keys: int, size: int, last_size: int) -> int:
    """Returns how many keys to ask for after a page of that many keys and bytes. etcd limits only keys."""
    expected = max(size // keys, last_size, 1)
    return max(1, min(_MOST_PAGE_BYTES // expected, 8 * keys))


class V3(Channel):
    """The v3 API of one member."""

    def status(self) -> Status:
        reply = self.call("Status", rpc.StatusRequest(), timeout=5)
        return Status(
            f"{reply.header.cluster_id:x}",
            reply.header.member_id,
            reply.leader,
            reply.raftTerm,
            reply.raftIndex,
            reply.header.revision,
            reply.dbSize,
            Release.parse(reply.version),
        )

    def members(self) -> list[Any]:
        """Returns the member list. Each has ID, name, peerURLs and clientURLs."""
        return list(self.call("MemberList", rpc.MemberListRequest()).members)

    def raised_alarms(self, timeout: float = QUICK) -> list[Any]:
        """Returns the active alarms. Each has `alarm` and `memberID`."""
        return list(self.call("Alarm", rpc.AlarmRequest(action=rpc.AlarmRequest.GET), timeout).alarms)

    def alarms(self, timeout: float = QUICK) -> list[str]:
        """Returns the active alarms. It goes through raft, so it proves quorum and a caught-up member."""
        names = {1: "NOSPACE", 2: "CORRUPT"}
        return sorted({names.get(alarm.alarm, "unknown") for alarm in self.raised_alarms(timeout)})

    def add_log_entries(self, count: int) -> None:
        """Asks for the alarms that often. Each request is a log entry, and changes nothing."""
        list(self.pipeline("Alarm", repeat(rpc.AlarmRequest(action=rpc.AlarmRequest.GET), count), 200))

    def settled_status(self) -> Status:
        """Returns a status whose raft index covers all acknowledged writes, once this member applied it."""
        self.alarms()
        status = self.status()
        self.alarms()
        return status

    def revision(self) -> int:
        """Returns the current revision. It is linearizable, unlike the one in `status`."""
        return int(self.call("Range", rpc.RangeRequest(key=b"\0")).header.revision)

    def compact(self, revision: int, *, wait: bool = False) -> None:
        """Discards the history before `revision`, unless that is gone already."""
        with suppress(Compacted):
            self.call("Compact", rpc.CompactionRequest(revision=revision, physical=wait), 600)

    def count(self, start: bytes = b"\0", end: bytes = b"\0", revision: int = 0) -> int:
        request = rpc.RangeRequest(key=start, range_end=end, revision=revision, count_only=True)
        return int(self.call("Range", request, SLOW).count)

    def count_now(self) -> tuple[int, int]:
        """Returns the present revision and its number of keys, with no compaction between the two."""
        reply = self.call("Range", rpc.RangeRequest(key=b"\0", range_end=b"\0", count_only=True), SLOW)
        return int(reply.header.revision), int(reply.count)

    def scan(
        self,
        start: bytes,
        end: bytes,
        revision: int,
        *,
        cuts: Iterable[bytes] = (),
        keys_only: bool = False,
        page_keys: int = PAGE_KEYS,
    ) -> Iterator[Any]:
        """Yields key-values in order. For each page etcd walks the rest of the range, or to the next cut.

        Raises Compacted if `revision` is no longer kept. With 0 each page is read as it then is.
        With `keys_only` the values may be missing, but never the leases.
        """
        edges = [start, *cuts, end]
        if keys_only and self.status().release >= (3, 7):  # which leaves out the lease with the value
            keys_only = False
        first_keys = page_keys if keys_only or len(edges) > 2 else _FIRST_PAGE_KEYS

        def page(low: bytes, high: bytes, keys: int = first_keys) -> Any:
            return rpc.RangeRequest(
                key=low, range_end=high, revision=revision, limit=min(keys, page_keys), keys_only=keys_only
            )

        firsts = self.pipeline("Range", map(page, edges, edges[1:]), 3)
        for high, reply in zip(edges[1:], firsts, strict=True):
            yield from reply.kvs
            while reply.more:
                last = reply.kvs[-1]
                keys = next_page_keys(len(reply.kvs), reply.ByteSize(), last.ByteSize())
                reply = self.call("Range", page(last.key + b"\0", high, keys), SLOW)
                yield from reply.kvs

    def get_each(
        self, keys: Sequence[bytes], revision: int, at_once: int = MAX_TXN_OPS
    ) -> Iterator[Any | None]:
        """Yields the key-value of each key, or None."""

        def request(at: int) -> Any:
            ranges = (rpc.RangeRequest(key=key, revision=revision) for key in keys[at : at + at_once])
            return rpc.TxnRequest(success=[rpc.RequestOp(request_range=one) for one in ranges])

        if keys and revision:
            self.revision()  # a member that lags would call `revision` a future one
        for reply in self.pipeline("Txn", map(request, range(0, len(keys), at_once)), 8):
            for response in reply.responses:
                yield next(iter(response.response_range.kvs), None)

    def history(
        self, after: int, through: int, *, previous: bool = False, in_fragments: bool = False
    ) -> Iterator[Any]:
        """Yields the events after revision `after`, up to `through`. Raises Compacted if some are gone.

        etcd sends up to 1000 revisions in one message. From 3.4 on it can split that into fragments.
        """
        if through <= after:
            return
        # A compaction at the very next revision drops its deletes, and a watch would not say so.
        self.call("Range", rpc.RangeRequest(key=b"\0", revision=after))
        watch = rpc.WatchCreateRequest(key=b"\0", range_end=b"\0", start_revision=after + 1, prev_kv=previous)
        watch.MergeFromString(_WANTS_FRAGMENTS if in_fragments else b"")
        done = threading.Event()

        def requests() -> Iterator[Any]:
            yield rpc.WatchRequest(create_request=watch)
            done.wait()

        try:
            for reply in self._stream("Watch", requests(), SLOW):
                if reply.compact_revision:
                    raise Compacted(f"revision {after + 1} has been compacted", host=self._route.host_name)
                if reply.canceled:
                    raise Rejected(f"etcd refused a watch: {reply.cancel_reason}", host=self._route.host_name)
                yield from (event for event in reply.events if event.kv.mod_revision <= through)
                last = reply.events[-1].kv.mod_revision if reply.events else 0
                unknown: Any = UnknownFieldSet(reply)
                is_cut = any(field.field_number == _MORE_FOLLOW for field in unknown)
                if last > through or (last == through and not is_cut):
                    return
        finally:
            done.set()
        raise self._route.fault("a watch ended early")

    def lease_ids(self) -> set[int]:
        """Returns every lease. Before 3.3 etcd has no such list, so it is those with a key under /."""
        if self.status().release < (3, 3):
            return {kv.lease for kv in self.scan(FIRST, PAST, 0, keys_only=True)} - {0}
        self.revision()  # so that this member has applied every grant
        # The stubs lack this reply. A member list has the same form: a header, and entries with an ID.
        reply = rpc.MemberListResponse.FromString(self.call("LeaseLeases", b"", SLOW))
        return {entry.ID for entry in reply.members}

    def leases_left(self, leases: Iterable[int]) -> Iterator[Any | None]:
        """Yields for each lease its TTL, rounded down, and grantedTTL; or None if it has ended."""
        requests = (rpc.LeaseTimeToLiveRequest(ID=lease) for lease in leases)
        for reply in self.pipeline_or_rejection("LeaseTimeToLive", requests, 32):
            if isinstance(reply, Rejected) and "not found" not in reply.what:
                raise reply
            yield None if isinstance(reply, Rejected) or not reply.grantedTTL else reply

    def snapshot(self) -> Iterator[bytes]:
        """Yields the backend file, followed by its SHA-256."""
        return (reply.blob for reply in self._stream("Snapshot", rpc.SnapshotRequest(), 3600))

    def auth_enabled(self) -> bool:
        return self._log_in("etcdlift-probe", "") != "off"
