"""etcd's HTTP API: v2 keys, v2 auth, /version and /health."""

import base64
import http.client
import io
import json
import socket
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any
from urllib.parse import quote, urlencode

import ijson

from etcdlift.base import LiftError, Refused, each, to_bytes, to_text
from etcdlift.etcd.route import Route
from etcdlift.etcd.v2_listing import Node as Node
from etcdlift.etcd.v2_listing import node_fingerprints, parse_nodes
from etcdlift.names import ancestors, as_in_json, is_utf8, stands_for_bytes
from etcdlift.spec.credentials import reveal

ABSENT_KEY = "/etcdlift-absent-key"  # read only to learn the index
_QUORUM = "?quorum=true"
_WAIT = "&wait=true"
_TIMEOUT = 10.0
_LISTING_TIMEOUT = 600.0
_SMALL_LISTING = 100
_MANY = 50  # paths in one directory, which one listing of it then serves
_REQUEST_COST = 30  # in listed nodes
_LONGEST_FIRST_TARGET = 4000  # old etcd drops a connection whose first request line is over 4096 bytes
_GUEST_HEADERS = {"Content-Type": "application/x-www-form-urlencoded"}
_HASHES_AT_ONCE = 8  # more starve etcd, until it misses heartbeats and its writes time out
_ABSENT = (100, 104)  # "key not found"; "not a directory", when a parent has become a key


class V2Off(Refused):
    """The member does not serve the v2 API."""


class _Connection(http.client.HTTPConnection):
    def __init__(self, route: Route) -> None:
        super().__init__(route.server_name)
        self._route = route

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(_TIMEOUT)
        self.sock.connect(self._route.tunnel.path)
        if self._route.context:
            self.sock = self._route.context.wrap_socket(self.sock, server_hostname=self._route.server_name)


class V2:
    """Safe to use from several threads."""

    def __init__(self, route: Route) -> None:
        self.reads = 0  # of keys, without quorum=true, so that they can be taken off etcd's count
        self._counting = threading.Lock()
        self._route = route
        self._sizes: dict[str, int] = {}  # of the large directories, as last listed
        self._listed_all = False
        self._idle: SimpleQueue[_Connection] = SimpleQueue()
        self._auth_was_on = False  # when last asked; it decides only how requests are sent
        self._login_worked = False  # the guest must not hide a wrong password until the first write
        self._closed_to_guest: set[tuple[str, str]] = set()  # methods, each with a top-level name
        self._hashing = threading.Semaphore(_HASHES_AT_ONCE)
        self._headers = dict(_GUEST_HEADERS)
        if password := reveal(route.secrets.password):
            login = base64.b64encode(f"{route.secrets.user}:{password}".encode()).decode()
            self._headers["Authorization"] = f"Basic {login}"

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    def get_json(self, target: str) -> Any:
        """Returns the JSON at a path such as /version or /v2/auth/users."""
        with self._request("GET", target) as response:
            return self._body(response)

    def get_text(self, target: str) -> str:
        """Returns the text at a path such as /metrics."""
        with self._request("GET", target) as response:
            if response.status != 200:
                raise self._route.fault(f"HTTP {response.status} for {target}")
            return response.read().decode(errors="replace")

    def gateway_status(self, target: str) -> int:
        """Returns the HTTP status with which v3's JSON gateway answers an empty request."""
        with self._request("POST", target, "{}") as response:
            return response.status

    def enabled(self) -> bool:
        try:
            self.auth_enabled()
        except V2Off:
            return False
        return True

    def auth_enabled(self) -> bool:
        enabled = bool(self.get_json("/v2/auth/enable")["enabled"])
        self._auth_was_on = enabled
        return enabled

    def index(self) -> int:
        """Returns the store's index, once this member has applied every write acknowledged so far."""
        with self._request("GET", _url(ABSENT_KEY) + _QUORUM) as response:
            self._body(response)
            return int(response.headers["X-Etcd-Index"])

    def walk(self, path: bytes, *, recursive: bool = True) -> Iterator[Node]:
        """Yields the node at `path` and all under it, children first, apart from hidden ones.

        In values, and in names below `path`, each byte that is not UTF-8 shows as U+FFFD.
        """
        asked = to_text(path)
        target = f"{_url(asked)}?recursive={str(recursive).lower()}&sorted=true"
        with self._request("GET", target, timeout=_LISTING_TIMEOUT) as response:
            if not self._found(response):
                return
            nodes = parse_nodes(response, self._sizes)
            if not is_utf8(asked):
                nodes = (node._replace(path=asked + node.path[len(asked) :]) for node in nodes)
            yield from nodes
        if recursive and asked == "/":
            self._listed_all = True

    def fingerprints(self) -> Iterator[tuple[bytes, int]]:
        """Yields the path and a hash of every node that is not hidden, in an order that all members share."""
        target = f"{_url('/')}?recursive=true&sorted=true"
        with self._request("GET", target, timeout=_LISTING_TIMEOUT) as response:
            if self._found(response):
                yield from node_fingerprints(response)

    def has(self, path: str) -> bool:
        with self._request("GET", _url(path), timeout=_LISTING_TIMEOUT) as response:
            return self._found(response)

    def get(self, path: str) -> Node | None:
        """Returns the key, if there is one. It is `lost` if a U+FFFD in its value stands for another byte."""
        with self._request("GET", _url(path), timeout=_LISTING_TIMEOUT) as response:
            if not self._found(response):
                return None
            body = response.read()
            nodes = list(parse_nodes(io.BytesIO(body)))
        if not nodes or nodes[-1].value is None or nodes[-1].path != as_in_json(path):
            return None
        return nodes[-1]._replace(path=path, lost=stands_for_bytes(body.partition(b'"value":')[2]))

    def event_after(self, path: str, index: int) -> tuple[str, Node] | None:
        """Returns the action and node of the next event at or under the path. There must have been one.

        Returns None if v2's history no longer reaches back to that index.
        """
        target = f"{_url(path)}?recursive=true&waitIndex={index + 1}{_WAIT}"
        with self._request("GET", target) as response:
            if response.status == 400:
                return None
            if response.status != 200:
                self._body(response, absent_is_fine=False)
            body = response.read()
            node = next(parse_nodes(io.BytesIO(body)))
        return json.loads(body)["action"], node

    def walk_each(self, paths: Sequence[str]) -> Iterator[tuple[str, Iterable[Node]]]:
        """Yields each path with its nodes. A path is read only after those above it have been yielded.

        Otherwise a directory could expire after a key under it was read, and that key would seem permanent.
        """
        wanted = set(paths)
        by_depth = defaultdict(list)
        for path in paths:
            by_depth[len(wanted.intersection(ancestors(path)))].append(path)
        for depth in sorted(by_depth):
            yield from self._walk_unnested(by_depth[depth])

    def _walk_unnested(self, paths: Sequence[str]) -> Iterator[tuple[str, Iterable[Node]]]:
        """Reads small listings in parallel, and streams others.

        The order is kept, but that keys with many siblings among the paths may come first.
        """
        rest = dict.fromkeys(paths)
        for parent, count in Counter(path.rpartition("/")[0] for path in paths).items():
            cheaper = count >= _MANY and self._sizes.get(parent, 0) <= count * _REQUEST_COST
            if cheaper and parent and self._listed_all:
                for node in self.walk(to_bytes(parent), recursive=False):
                    if node.value is not None and node.path in rest:
                        del rest[node.path]
                        yield node.path, [node]
        paths = list(rest)

        def if_small(path: str) -> list[Node] | None:
            if path == "/":
                return None
            nodes = list(islice(self.walk(to_bytes(path)), _SMALL_LISTING))
            return nodes if len(nodes) < _SMALL_LISTING else None

        workers = min(64, 8 + int(self._route.round_trip_seconds * 1200)) if len(paths) > 8 else 8
        for at in range(0, len(paths), 8 * workers):
            some = paths[at : at + 8 * workers]
            for path, nodes in zip(some, each(if_small, some, workers), strict=True):
                yield path, self.walk(to_bytes(path)) if nodes is None else nodes

    def put(self, path: str, **fields: object) -> None:
        with self._request("PUT", _url(path), fields) as response:
            self._body(response, absent_is_fine=False)

    def put_if(self, path: str, **fields: object) -> int:
        """Returns the write's index, or 0 if a condition fails or a key and a directory collide."""
        with self._request("PUT", _url(path), fields) as response:
            if response.status in (403, 412):
                return 0
            return int(self._body(response).get("node", {}).get("modifiedIndex", 0))

    def delete(self, path: str, **conditions: object) -> bool:
        """Deletes the path and all under it, or with `conditions` only that node.

        Returns False if the conditions do not hold.
        """
        query = urlencode(conditions or {"recursive": "true"})
        with self._request("DELETE", f"{_url(path)}?{query}", timeout=_LISTING_TIMEOUT) as response:
            if conditions and response.status in (403, 412):  # not a file, not empty; the compare failed
                return False
            self._body(response)
            return True

    def delete_if(self, path: str, **conditions: object) -> bool:
        """Deletes one node. Returns False if the conditions do not hold, or if it was gone already."""
        with self._request("DELETE", f"{_url(path)}?{urlencode(conditions)}") as response:
            if response.status not in (403, 412):
                self._body(response)
            return response.status == 200

    def delete_auth(self, target: str) -> None:
        """Deletes a target such as users/NAME, or `enable` to turn v2 auth off."""
        with self._request("DELETE", f"/v2/auth/{quote(target)}") as response:
            if response.status != 200:  # which has no body
                self._body(response)

    @contextmanager
    def _request(
        self, method: str, target: str, form: Mapping[str, object] | str = "", timeout: float = _TIMEOUT
    ) -> Iterator[http.client.HTTPResponse]:
        if method in ("PUT", "DELETE"):
            self._route.require_writable()
        try:
            body = form if isinstance(form, str) else urlencode(form)
            connection, response = self._send(method, target, body or None, timeout)
            try:
                yield response
                response.read()
            except BaseException:
                connection.close()
                raise
        except (OSError, http.client.HTTPException, ijson.JSONError) as error:
            # A JSON error quotes the text around it, which may be a stored value.
            cause = "the listing was cut short" if isinstance(error, ijson.JSONError) else error
            raise self._route.fault(cause) from None
        self._idle.put(connection)

    def _send(
        self, method: str, target: str, body: Any, timeout: float
    ) -> tuple[_Connection, http.client.HTTPResponse]:
        """With auth on, the guest goes first, since a password takes etcd 70 ms for each request."""
        is_for_keys = target.startswith("/v2/keys")
        if is_for_keys and method == "GET" and not target.endswith((_QUORUM, _WAIT)):
            with self._counting:
                self.reads += 1
        if not (is_for_keys and self._auth_was_on and "Authorization" in self._headers):
            return self._exchange(method, target, body, timeout, self._headers)
        top = target.partition("?")[0].removeprefix("/v2/keys/").partition("/")[0]
        if self._login_worked and (method, top) not in self._closed_to_guest:
            connection, response = self._exchange(method, target, body, timeout, _GUEST_HEADERS)
            if response.status != 401:  # etcd denies a request before it does or counts anything
                return connection, response
            connection.close()
            self._closed_to_guest.add((method, top))
        with self._hashing:
            connection, response = self._exchange(method, target, body, timeout, self._headers)
        self._login_worked = response.status != 401 and response.status < 500
        return connection, response

    def _exchange(
        self, method: str, target: str, body: Any, timeout: float, headers: dict[str, str]
    ) -> tuple[_Connection, http.client.HTTPResponse]:
        while True:
            try:
                connection = self._idle.get_nowait()
                reused = True
            except Empty:
                connection = _Connection(self._route)
                reused = False
            try:
                if not reused and len(target) > _LONGEST_FIRST_TARGET:
                    connection.request("GET", "/version")
                    connection.getresponse().read()
                connection.request(method, target, body, headers)
                connection.sock.settimeout(timeout)
                return connection, connection.getresponse()
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                if not reused or isinstance(error, TimeoutError):  # an idle one may predate a restart
                    raise

    def _found(self, response: http.client.HTTPResponse) -> bool:
        """Returns False for a key that is absent. Raises for any other error."""
        if response.status != 200:
            self._body(response)
        return response.status == 200

    def _body(self, response: http.client.HTTPResponse, *, absent_is_fine: bool = True) -> Any:
        try:
            body = json.loads(response.read())
        except ValueError:
            if response.status == 404:
                advice = "set enable-v2 to true on every member, and run `etcdlift restart`"
                raise V2Off("etcd's v2 API is off", host=self._route.host_name, advice=advice) from None
            raise self._route.fault(f"HTTP {response.status}") from None
        if response.status < 300 or (absent_is_fine and body.get("errorCode") in _ABSENT):
            return body
        message = body.get("message", f"HTTP {response.status}")
        if response.status == 401:
            raise self._route.denied(message)
        if response.status >= 500:
            raise self._route.fault(message)
        raise LiftError(f"etcd refused a v2 request: {message}", host=self._route.host_name)


def _url(path: str) -> str:
    return f"/v2/keys{quote(to_bytes(path))}"
