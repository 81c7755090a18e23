"""etcd's gRPC API. The only module that imports the client library.

python-etcd3 cannot be imported with a current protobuf, so this uses its fork, etcd-sdk-python, and of
that the generated stubs, which are three times as fast as its helpers.
"""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import grpc
from pyetcd import etcdrpc

from etcdlift.credentials import reveal
from etcdlift.errors import LiftError, Transient
from etcdlift.etcd import records
from etcdlift.etcd.release import Release
from etcdlift.etcd.route import Route

rpc: Any = etcdrpc  # the request messages, such as rpc.PutRequest

MAX_TXN_OPS = 128
PAGE_KEYS = 5000
_QUICK = 10.0
_BULK = 45.0
_SLOW = 120.0
_MOST_LANES = 40
_PAGE_BYTES = 2 << 20
_STUBS = ("KVStub", "LeaseStub", "ClusterStub", "MaintenanceStub", "AuthStub", "WatchStub")
_PASSING = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "ABORTED", "INTERNAL")
_PASSING_WORDS = ("timed out", "no leader", "too many requests", "leader changed", "stopped", "context")


class Rejected(LiftError):
    """etcd understood the request and said no."""


class Compacted(Rejected):
    """The revision is no longer kept."""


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
    """For `scan`: keys that divide a store with these keys and sizes, in order, into single pages."""
    cuts, keys, size = [], 0, 0
    for key, bytes_here in sizes:
        if keys >= PAGE_KEYS * 0.8 or size >= _PAGE_BYTES:
            cuts.append(key)
            keys = size = 0
        keys, size = keys + 1, size + bytes_here
    return cuts


class V3:
    """Safe to use from several threads."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._channels: list[grpc.Channel] = []
        self._lanes: dict[int, dict[str, Any]] = {}
        self._token: tuple[tuple[str, str], ...] | None = None
        self._opening = threading.Lock()

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def call(self, method: str, request: Any, timeout: float = _QUICK) -> Any:
        """Any unary call, by its name in rpc.proto."""
        return next(self.pipeline(method, [request], 1, timeout))

    def pipeline(
        self, method: str, requests: Iterable[Any], depth: int, timeout: float = _SLOW
    ) -> Iterator[Any]:
        """The responses in order, with up to `depth` requests in flight."""
        for reply in self.pipeline_or_rejection(method, requests, depth, timeout):
            if isinstance(reply, Rejected):
                raise reply
            yield reply

    def bulk(self, method: str, requests: Iterable[Any]) -> Iterator[Any]:
        """For large requests. Old etcd takes 64 KiB a round trip on each connection, so this opens many."""
        lanes = min(_MOST_LANES, 1 + int(self._route.round_trip() * 800))
        return self.pipeline_or_rejection(method, requests, 6 + lanes, _BULK, lanes)

    def pipeline_or_rejection(
        self, method: str, requests: Iterable[Any], depth: int, timeout: float = _SLOW, lanes: int = 1
    ) -> Iterator[Any]:
        """Like `pipeline`, with a Rejected in the place of each response that etcd turned down."""
        flying: deque[tuple[Any, Any]] = deque()

        def send(request: Any, lane: int = 0) -> Any:
            return self._methods(lane)[method].future(request, timeout=timeout, metadata=self._metadata())

        def receive() -> Any:
            request, future = flying.popleft()
            if self._token_expired(future.exception()):
                future = send(request)
            if not future.exception():
                return future.result()
            if isinstance(error := self._translated(future.exception()), Rejected):
                return error
            raise error from None

        for number, request in enumerate(requests):
            flying.append((request, send(request, number % lanes)))
            if len(flying) >= depth:
                yield receive()
        while flying:
            yield receive()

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
        """Each has ID, name, peerURLs and clientURLs."""
        return list(self.call("MemberList", rpc.MemberListRequest()).members)

    def alarms(self, timeout: float = _QUICK) -> list[str]:
        """This goes through raft, so an answer also proves quorum and that the member has caught up."""
        reply = self.call("Alarm", rpc.AlarmRequest(action=rpc.AlarmRequest.GET), timeout)
        return sorted({{1: "NOSPACE", 2: "CORRUPT"}.get(alarm.alarm, "unknown") for alarm in reply.alarms})

    def settled_status(self) -> Status:
        """Its raft index covers every write acknowledged before the call, and this member has applied it."""
        self.alarms()
        status = self.status()
        self.alarms()
        return status

    def revision(self) -> int:
        """Linearizable, unlike the one in `status`."""
        return int(self.call("Range", rpc.RangeRequest(key=b"\0")).header.revision)

    def count(self, start: bytes = b"\0", end: bytes = b"\0", revision: int = 0) -> int:
        request = rpc.RangeRequest(key=start, range_end=end, revision=revision, count_only=True)
        return int(self.call("Range", request, _SLOW).count)

    def scan(
        self, start: bytes, end: bytes, revision: int, *, cuts: Iterable[bytes] = (), keys_only: bool = False
    ) -> Iterator[Any]:
        """Key-values in order. etcd walks the rest of the range for each page, unless `cuts` divides it."""
        edges = [start, *cuts, end]

        def page(low: bytes, high: bytes) -> Any:
            return rpc.RangeRequest(
                key=low, range_end=high, revision=revision, limit=PAGE_KEYS, keys_only=keys_only
            )

        firsts = self.pipeline("Range", map(page, edges, edges[1:]), 3)
        for high, reply in zip(edges[1:], firsts, strict=True):
            yield from reply.kvs
            while reply.more:
                reply = self.call("Range", page(reply.kvs[-1].key + b"\0", high), _SLOW)
                yield from reply.kvs

    def get_each(
        self, keys: Sequence[bytes], revision: int, at_once: int = MAX_TXN_OPS
    ) -> Iterator[Any | None]:
        """The key-value of each key, or None."""

        def request(at: int) -> Any:
            ranges = (rpc.RangeRequest(key=key, revision=revision) for key in keys[at : at + at_once])
            return rpc.TxnRequest(success=[rpc.RequestOp(request_range=one) for one in ranges])

        if keys:
            self.revision()  # a member that lags would call `revision` a future one
        for reply in self.pipeline("Txn", map(request, range(0, len(keys), at_once)), 8):
            for response in reply.responses:
                yield next(iter(response.response_range.kvs), None)

    def history(self, after: int, through: int, *, previous: bool = False) -> Iterator[Any]:
        """The events of the revisions after `after`, up to `through`."""
        if through <= after:
            return
        watch = rpc.WatchCreateRequest(key=b"\0", range_end=b"\0", start_revision=after + 1, prev_kv=previous)
        done = threading.Event()

        def requests() -> Iterator[Any]:
            yield rpc.WatchRequest(create_request=watch)
            done.wait()

        try:
            for reply in self._stream("Watch", requests(), _SLOW):
                if reply.compact_revision:
                    raise Compacted(f"revision {after + 1} has been compacted", host=self._route.host_name)
                yield from (event for event in reply.events if event.kv.mod_revision <= through)
                if reply.events and reply.events[-1].kv.mod_revision >= through:
                    return
        finally:
            done.set()
        raise self._route.fault("a watch ended early")

    def leases_left(self, leases: Iterable[int]) -> Iterator[Any | None]:
        """For each lease its TTL, rounded down, and grantedTTL; or None if it has ended."""
        requests = (rpc.LeaseTimeToLiveRequest(ID=lease) for lease in leases)
        for reply in self.pipeline_or_rejection("LeaseTimeToLive", requests, 32):
            if isinstance(reply, Rejected) and "not found" not in reply.what:
                raise reply
            yield None if isinstance(reply, Rejected) or not reply.grantedTTL else reply

    def lease_ids(self) -> list[int]:
        """From 3.3 on."""
        return [records.LeaseId.FromString(one).id for one in self.call("LeaseLeases", b"").leases]

    def snapshot(self) -> Iterator[bytes]:
        """The backend file, followed by its SHA-256."""
        return (reply.blob for reply in self._stream("Snapshot", rpc.SnapshotRequest(), 3600))

    def auth_enabled(self) -> bool:
        return self._log_in("etcdlift-probe", "") != "off"

    def _stream(self, method: str, request: Any, timeout: float) -> Iterator[Any]:
        self.revision()  # renews the token, which a stream cannot do half-way
        stream = self._methods()[method](request, timeout=timeout, metadata=self._metadata())
        try:
            yield from stream
        except grpc.RpcError as error:
            raise self._translated(error) from None
        finally:
            stream.cancel()

    def _methods(self, lane: int = 0) -> dict[str, Any]:
        with self._opening:
            if lane not in self._lanes:
                channel = self._open_channel()
                self._channels.append(channel)
                self._lanes[lane] = {
                    name: method
                    for stub in _STUBS
                    for name, method in vars(getattr(rpc, stub)(channel)).items()
                }
                # The stubs predate learners. The reply is not needed.
                self._lanes[lane]["MemberPromote"] = channel.unary_unary(
                    "/etcdserverpb.Cluster/MemberPromote", lambda request: request.SerializeToString()
                )
                self._lanes[lane]["LeaseLeases"] = channel.unary_unary(
                    "/etcdserverpb.Lease/LeaseLeases", response_deserializer=records.LeaseList.FromString
                )
            return self._lanes[lane]

    def _open_channel(self) -> grpc.Channel:
        target, tls = f"unix:{self._route.tunnel.path}", self._route.tls
        options: list[tuple[str, Any]] = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 200),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
            # Newer etcd closes a connection that pings as often as gRPC's bandwidth probe does.
            ("grpc.http2.bdp_probe", 0),
            ("grpc.http2.lookahead_bytes", 16 << 20),
        ]
        if tls is None:
            return grpc.insecure_channel(target, options)
        options.append(("grpc.ssl_target_name_override", self._route.server_name))
        return grpc.secure_channel(target, grpc.ssl_channel_credentials(tls.ca, tls.key, tls.cert), options)

    def _metadata(self) -> tuple[tuple[str, str], ...]:
        password = reveal(self._route.secrets.password)
        if password and self._token is None:
            token = self._log_in(self._route.secrets.user, password)
            if token is None:
                raise self._route.denied("wrong user or password")
            self._token = () if token == "off" else (("token", token),)
        return self._token or ()

    def _log_in(self, user: str, password: str) -> str | None:
        """A token, "off" where auth is off, or None for a wrong password."""
        try:
            request = rpc.AuthenticateRequest(name=user, password=password)
            return str(self._methods()["Authenticate"](request, timeout=_QUICK).token)
        except grpc.RpcError as error:
            if "not enabled" in str(error.details()):
                return "off"
            if "authentication failed" in str(error.details()):
                return "off" if self._open_on_3_1() else None
            raise self._translated(error) from None

    def _open_on_3_1(self) -> bool:
        """3.1 checks a password before it looks whether auth is on, so only an anonymous read tells."""
        methods = self._methods()
        try:
            if Release.parse(methods["Status"](rpc.StatusRequest(), timeout=_QUICK).version) >= (3, 2):
                return False
            methods["Range"](rpc.RangeRequest(key=b"\0"), timeout=_QUICK)
        except grpc.RpcError as error:
            if isinstance(failure := self._translated(error), Transient):
                raise failure from None
            return False
        return True

    def _token_expired(self, error: Any) -> bool:
        if error and self._token and any(word in error.details() for word in ("auth token", "auth store")):
            self._token = None
            return True
        return False

    def _translated(self, error: Any) -> LiftError:
        said, host = str(error.details()).removeprefix("etcdserver: "), self._route.host_name
        if "compacted" in said:
            return Compacted(said, host=host)
        if "space exceeded" in said:
            advice = (
                "raise quota-backend-bytes on every member, run `etcdctl alarm disarm`, then run this again"
            )
            return Rejected("etcd's backend quota is reached", host=host, advice=advice)
        if error.code().name == "PERMISSION_DENIED" or "user name is empty" in said:
            return self._route.denied(said)
        if error.code().name in _PASSING or any(word in said for word in _PASSING_WORDS):
            return self._route.fault(said)
        return Rejected(f"etcd refused a request: {said}", host=host)
