"""gRPC to one etcd: connections, logging in, pipelining and errors.

Only this module imports the client library. python-etcd3 cannot be imported with a current protobuf, so that
is its fork, etcd-sdk-python. We use the generated stubs, which are three times as fast as its helpers.
"""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import grpc
from pyetcd import etcdrpc

from etcdlift.base import LiftError, Release, Transient
from etcdlift.etcd.limits import MORE_SPACE
from etcdlift.etcd.route import Route
from etcdlift.spec.credentials import reveal

rpc: Any = etcdrpc  # the request messages, such as rpc.PutRequest
KeyValue: Any = rpc.kv_pb2.KeyValue

QUICK = 10.0
_BULK_TIMEOUT = 45.0
SLOW = 120.0
_MAX_CONNECTIONS = 40
_STUBS = ("KVStub", "LeaseStub", "ClusterStub", "MaintenanceStub", "AuthStub", "WatchStub")
# Logging in needs quorum, and these are needed most without it. Most releases answer them to anyone.
_LOGIN_OPTIONAL = ("Status", "MemberList")
_READS = {
    *("Range", "Status", "Hash", "HashKV", "MemberList", "LeaseTimeToLive", "LeaseLeases"),
    *("UserList", "UserGet", "RoleList", "RoleGet"),
}
_TRANSIENT_CODES = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "ABORTED", "INTERNAL")
_EXPIRED_WORDS = ("auth token", "auth store")
_NO_USER_WORDS = ("user name is empty", "user name not found")
_TRANSIENT_WORDS = ("timed out", "no leader", "too many requests", "leader changed", "stopped", "context")


class Rejected(LiftError):
    """etcd understood the request and refused it."""


class Compacted(Rejected):
    """The revision is no longer kept."""


def _changes_nothing(method: str, request: Any) -> bool:
    if method == "Txn":
        return all(step.HasField("request_range") for step in chain(request.success, request.failure))
    if method == "Alarm":
        return bool(request.action == rpc.AlarmRequest.GET)
    if method == "LeaseGrant":  # ours have ids, so this is a probe, which gets no key and runs out
        return not request.ID
    return method in _READS


class Channel:
    """Safe to use from several threads."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._channels: list[grpc.Channel] = []
        self._calls: dict[int, dict[str, Any]] = {}  # each connection's methods, by name
        self._token: tuple[tuple[str, str], ...] | None = None
        self._opening = threading.Lock()

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def log_out(self) -> None:
        """Makes the next request log in again."""
        self._token = None

    def call(self, method: str, request: Any, timeout: float = QUICK) -> Any:
        """Makes a unary call, given its name in rpc.proto, and returns the response."""
        return next(self.pipeline(method, [request], 1, timeout))

    def pipeline(
        self, method: str, requests: Iterable[Any], depth: int, timeout: float = SLOW
    ) -> Iterator[Any]:
        """Yields the responses in order, with up to `depth` requests in flight."""
        for reply in self.pipeline_or_rejection(method, requests, depth, timeout):
            if isinstance(reply, Rejected):
                raise reply
            yield reply

    def bulk(self, method: str, requests: Iterable[Any]) -> Iterator[Any]:
        """Pipelines large requests over many connections: old etcd takes 64 KiB a round trip on each."""
        connections = min(_MAX_CONNECTIONS, 1 + int(self._route.round_trip_seconds * 800))
        return self.pipeline_or_rejection(method, requests, 6 + connections, _BULK_TIMEOUT, connections)

    def pipeline_or_rejection(
        self, method: str, requests: Iterable[Any], depth: int, timeout: float = SLOW, connections: int = 1
    ) -> Iterator[Any]:
        """Like `pipeline`, with a Rejected in the place of each response that etcd turned down."""
        in_flight: deque[tuple[Any, Any]] = deque()
        anonymous = method in _LOGIN_OPTIONAL and self._token is None and bool(self._route.secrets.password)

        def send(request: Any, connection: int = 0, *, anonymous: bool = False) -> Any:
            if not _changes_nothing(method, request):
                self._route.require_writable()
            metadata = () if anonymous else self._metadata()
            return self._methods(connection)[method].future(request, timeout=timeout, metadata=metadata)

        def receive() -> Any:
            request, future = in_flight.popleft()
            fault = future.exception()
            needs_login = anonymous and fault and fault.code().name not in _TRANSIENT_CODES
            expired = fault and self._token and any(word in fault.details() for word in _EXPIRED_WORDS)
            if expired:
                self.log_out()
            if expired or needs_login:
                future = send(request)
            if not future.exception():
                return future.result()
            if isinstance(error := self._translated(future.exception()), Rejected):
                return error
            self.log_out()  # after a restore, etcd waits for ever for the raft index in an old token
            raise error from None

        for number, request in enumerate(requests):
            in_flight.append((request, send(request, number % connections, anonymous=anonymous)))
            if len(in_flight) >= depth:
                yield receive()
        while in_flight:
            yield receive()

    def _stream(self, method: str, request: Any, timeout: float) -> Iterator[Any]:
        self.call("Range", rpc.RangeRequest(key=b"\0"))  # renews the token, as a stream cannot
        stream = self._methods()[method](request, timeout=timeout, metadata=self._metadata())
        try:
            yield from stream
        except grpc.RpcError as error:
            raise self._translated(error) from None
        finally:
            stream.cancel()

    def _methods(self, connection: int = 0) -> dict[str, Any]:
        with self._opening:
            if connection not in self._calls:
                channel = self._open_channel()
                self._channels.append(channel)
                methods = self._calls[connection] = {}
                for stub in _STUBS:
                    methods |= vars(getattr(rpc, stub)(channel))
                # The stubs predate learners. The reply is not needed.
                methods["MemberPromote"] = channel.unary_unary(
                    "/etcdserverpb.Cluster/MemberPromote", lambda request: request.SerializeToString()
                )
                methods["Downgrade"] = channel.unary_unary("/etcdserverpb.Maintenance/Downgrade")  # as bytes
                methods["LeaseLeases"] = channel.unary_unary("/etcdserverpb.Lease/LeaseLeases")  # as bytes
            return self._calls[connection]

    def _open_channel(self) -> grpc.Channel:
        target = f"unix:{self._route.tunnel.path}"
        tls = self._route.tls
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
        """Returns a token, "off" where auth is off, or None for a wrong password."""
        try:
            request = rpc.AuthenticateRequest(name=user, password=password)
            return str(self._methods()["Authenticate"](request, timeout=QUICK).token)
        except grpc.RpcError as error:
            if "not enabled" in str(error.details()):
                return "off"
            if "authentication failed" in str(error.details()):
                return "off" if self._is_3_1_without_auth() else None
            raise self._translated(error) from None

    def _is_3_1_without_auth(self) -> bool:
        """Returns whether this is 3.1 with auth off. It rejects any password, so only a read tells."""
        methods = self._methods()
        try:
            if Release.parse(methods["Status"](rpc.StatusRequest(), timeout=QUICK).version) >= (3, 2):
                return False
            methods["Range"](rpc.RangeRequest(key=b"\0"), timeout=QUICK)
        except grpc.RpcError as error:
            if isinstance(failure := self._translated(error), Transient):
                raise failure from None
            return False
        return True

    def _translated(self, error: Any) -> LiftError:
        message = str(error.details()).removeprefix("etcdserver: ")
        host = self._route.host_name
        if "compacted" in message:
            return Compacted(message, host=host)
        if "space exceeded" in message:
            advice = f"{MORE_SPACE}; add --quota SIZE if more is to be stored, then run this again"
            return Rejected("etcd's backend quota is reached", host=host, advice=advice)
        if "permission denied" in message or any(word in message for word in _NO_USER_WORDS):
            return self._route.denied(message)
        if error.code().name in _TRANSIENT_CODES or any(word in message for word in _TRANSIENT_WORDS):
            return self._route.fault(message)
        return Rejected(f"etcd refused a request: {message}", host=host)
