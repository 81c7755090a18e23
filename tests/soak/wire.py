"""Talks to etcd as any client could: by HTTP and gRPC, on kept connections. It imports no etcdlift."""

import base64
import http.client
import json
import select
import ssl
import subprocess
import threading
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit

import grpc
from pyetcd import etcdrpc

ANONYMOUS = ""  # as a login: give no user
_STUBS = ("KVStub", "LeaseStub", "ClusterStub", "MaintenanceStub", "AuthStub", "WatchStub")
_REQUESTS = {"Compact": "Compaction"}  # where the method's name misleads
_DENIALS = ("permission denied", "user name", "auth token", "auth store", "authentication failed")
_CHANNEL = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.http2.bdp_probe", 0),  # newer etcd closes a connection that pings so often
]


class NoAnswer(Exception):
    pass


class Denied(NoAnswer):
    """etcd has answered, and does not let this client in."""


class Wire:
    """Safe to use from several threads. A request that is given no login uses the one that etcd wants."""

    def __init__(self, etcdctl, urls, tls):
        """`urls` has one for each of the lab's hosts, in their order."""
        self.urls = urls
        self.tls = tls
        self.login = None  # root's, as "root:PASSWORD"
        self.earlier_logins = []  # a restore may bring one back
        self.shuns = lambda url: False  # whether that member may be apart, so that nobody should write there
        self._etcdctl = etcdctl
        self._context = None
        self._local = threading.local()
        self._channels = {}
        self._tokens = {}
        if tls:
            self._context = ssl.create_default_context(cafile=tls["ca"])
            self._context.load_cert_chain(tls["cert"], tls["key"])

    def _logins(self):
        return [login for login in (self.login, *self.earlier_logins) if login]

    def _connection(self, url):
        """Returns this thread's connection. One that has something to read was closed by etcd."""
        kept = vars(self._local)
        if url not in kept:
            address = urlsplit(url)
            if address.scheme == "https":
                kept[url] = http.client.HTTPSConnection(address.netloc, context=self._context)
            else:
                kept[url] = http.client.HTTPConnection(address.netloc)
        if kept[url].sock:
            waiting = select.poll()
            waiting.register(kept[url].sock, select.POLLIN)
            if waiting.poll(0):
                kept[url].close()
        return kept[url]

    def http(self, url, method, target, form=None, timeout=5, login=None):
        """Returns the status, the body and the v2 index. A form that is a dict is sent as JSON."""
        # The guest goes first, since v2 spends a tenth of a second on each password.
        for each in [ANONYMOUS, *self._logins()] if login is None else [login]:
            answer = self._request(url, method, target, form, timeout, each)
            if answer[0] != 401:
                break
        return answer

    def _request(self, url, method, target, form, timeout, login):
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        if isinstance(form, dict):
            headers["Content-Type"] = "application/json"
            form = json.dumps(form)
        if login:
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        connection = self._connection(url)
        try:
            connection.timeout = timeout
            if connection.sock:
                connection.sock.settimeout(timeout)
            connection.request(method, target, form and form.encode(), headers)
            reply = connection.getresponse()
            return reply.status, reply.read(), int(reply.headers.get("X-Etcd-Index", 0))
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise NoAnswer(f"{url}: {error}") from None

    def release(self, url):
        """Returns the minor that answers there, such as "3.2", or None."""
        try:
            return json.loads(self.http(url, "GET", "/version")[1])["etcdserver"].rpartition(".")[0]
        except (NoAnswer, ValueError):
            return None

    def v2(self, url, method, key, **fields):
        """Returns the index of the write."""
        target = f"/v2/keys{quote(key)}"
        if method == "PUT":
            status, body, index = self.http(url, method, target, urlencode(fields))
        else:
            status, body, index = self.http(url, method, f"{target}?{urlencode(fields)}")
        if status not in (200, 201):
            raise NoAnswer(f"{url}: {status} {body[:200]}")
        return index

    def v2_nodes(self, url, hidden=()):
        """Returns each key's node, and the index. With the v2 API off there are none."""
        found = []
        indexes = []
        for path in ("/", *hidden):
            status, body, index = self.http(url, "GET", f"/v2/keys{quote(path)}?recursive=true&quorum=true")
            if status == 200:
                found.append(json.loads(body)["node"])
            elif status not in (400, 403, 404):  # 400 or 403 is for a key below one that is no directory
                raise NoAnswer(f"{url}: {status} {body[:200]}")
            indexes.append(index)
        for node in found:
            found += node.get("nodes", [])
        return {node["key"]: node for node in found if not node.get("dir")}, min(indexes)

    def _methods(self, url):
        if not (methods := self._channels.get(url)):
            self.http(url, "GET", "/version")  # spares a channel to a member that is down
            address = urlsplit(url)
            if address.scheme == "https":
                files = [Path(self.tls[name]).read_bytes() for name in ("ca", "key", "cert")]
                channel = grpc.secure_channel(address.netloc, grpc.ssl_channel_credentials(*files), _CHANNEL)
            else:
                channel = grpc.insecure_channel(address.netloc, _CHANNEL)
            methods = {}
            for stub in _STUBS:
                methods |= vars(getattr(etcdrpc, stub)(channel))
            self._channels[url] = methods
        return methods

    def _send(self, url, method, request, token, timeout, until=None):
        """Returns the reply. Of a stream, that is the first one that satisfies `until`."""
        metadata = [("token", token)] if token else []
        try:
            if until is None:
                return self._methods(url)[method](request, timeout=timeout, metadata=metadata)
            return _first(self._methods(url)[method], request, until, timeout=timeout, metadata=metadata)
        except grpc.RpcError as error:
            said = f"{url}: {error.details()}"
            if any(words in said for words in _DENIALS):
                raise Denied(said) from None
            if error.code().name in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                self._channels.pop(url, None)  # gRPC would wait before it connects again
                self._tokens.pop(url, None)  # after a restore, etcd waits for ever for an old token's index
            raise NoAnswer(said) from None

    def _token(self, url, login):
        """Returns None where no token is needed."""
        if not login:
            return None
        name, _, password = login.partition(":")
        request = etcdrpc.AuthenticateRequest(name=name, password=password)
        try:
            return self._send(url, "Authenticate", request, None, 10).token
        except NoAnswer as fault:
            if "not enabled" in str(fault):
                return None
            raise

    def call(self, url, method, /, login=None, timeout=5, **fields):
        """Makes a v3 request by its name in rpc.proto, as in `call(url, "LeaseRevoke", ID=7)`."""
        name = f"{_REQUESTS.get(method, method)}Request"
        request = (getattr(etcdrpc, name, None) or getattr(etcdrpc, f"Auth{name}"))(**fields)
        if login is not None:
            return self._send(url, method, request, self._token(url, login), timeout)
        try:
            return self._send(url, method, request, self._tokens.get(url), timeout)
        except Denied as denial:
            last = denial
        for each in [*self._logins(), ANONYMOUS]:
            try:
                self._tokens[url] = token = self._token(url, each)
                return self._send(url, method, request, token, timeout)
            except Denied as denial:
                last = denial
        raise last

    def stream(self, url, method, request, until, timeout=5):
        """Sends one request on a stream, and returns the first reply that satisfies `until`."""
        self.revision(url)  # renews the token, as a stream cannot
        return self._send(url, method, request, self._tokens.get(url), timeout, until)

    def keep_alive(self, url, lease):
        """Returns the lease's new life, which is 0 if it has ended."""
        request = etcdrpc.LeaseKeepAliveRequest(ID=lease)
        return self.stream(url, "LeaseKeepAlive", request, lambda reply: True).TTL

    def revision(self, url, timeout=5):
        """Only a member with quorum answers."""
        return self.call(url, "Range", key=b"any", timeout=timeout).header.revision

    def v3(self, url, *words):
        """Runs etcdctl, as an operator would by hand. It costs a hundred times as much as `call`."""
        self.http(url, "GET", "/version")  # etcdctl would wait long for a member that is down
        command = [self._etcdctl, "--dial-timeout=2s", "--command-timeout=5s", f"--endpoints={url}"]
        if url.startswith("https"):
            command += [f"--cacert={self.tls['ca']}", f"--cert={self.tls['cert']}"]
            command.append(f"--key={self.tls['key']}")
        for login in [[], *([f"--user={each}"] for each in self._logins())]:
            line = [*command, *login, "-w", "json", *words]
            done = subprocess.run(line, env={"ETCDCTL_API": "3"}, capture_output=True, text=True)
            if not done.returncode:
                return json.loads(done.stdout) if done.stdout.startswith(("{", "[")) else None
            if not any(denial in done.stderr for denial in _DENIALS):
                break
        raise NoAnswer(f"{url}: {done.stderr.strip()[-300:]}")

    def v3_keys(self, url, revision=0):
        """Returns each key's record, and the revision. Only a key that has a lease has that field."""
        reply = self.call(url, "Range", key=b"\0", range_end=b"\0", revision=revision)
        keys = {}
        for kv in reply.kvs:
            record = {"value": kv.value.decode(errors="surrogateescape"), "mod_revision": kv.mod_revision}
            if kv.lease:
                record["lease"] = kv.lease
            keys[kv.key.decode(errors="surrogateescape")] = record
        return keys, reply.header.revision

    def members(self):
        """Returns the client URLs of the members, as the first that has quorum lists them."""
        faults = []
        for url in sorted(self.urls, key=self.shuns):
            try:
                self.revision(url)
                listed = self.call(url, "MemberList").members
                return sorted([*member.clientURLs, "not started"][0] for member in listed)
            except NoAnswer as fault:
                faults.append(str(fault))
        raise NoAnswer("; ".join(faults))


def _first(method, request, until, **options):
    ended = threading.Event()

    def requests():
        yield request
        ended.wait()  # etcd may end a stream whose client has no more to say

    replies = method(requests(), **options)
    try:
        for reply in replies:
            if until(reply):
                return reply
        raise NoAnswer("etcd has ended the stream")
    finally:
        replies.cancel()
        ended.set()
