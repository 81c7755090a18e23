"""Talks to etcd as any client could: by plain etcdctl and HTTP. Like the judge, it imports no etcdlift."""

import base64
import http.client
import json
import ssl
import subprocess
from contextlib import closing
from urllib.parse import quote, urlencode, urlsplit


class NoAnswer(Exception):
    pass


class Wire:
    def __init__(self, etcdctl, urls, tls):
        """`urls` are those of every host that is or may become a member."""
        self.urls, self.login = urls, None
        self._command = [str(etcdctl), "--dial-timeout=2s", "--command-timeout=5s"]
        self._context = tls and ssl.create_default_context(cafile=tls["ca"])
        if tls:
            self._context.load_cert_chain(tls["cert"], tls["key"])
            self._command += [f"--cacert={tls['ca']}", f"--cert={tls['cert']}", f"--key={tls['key']}"]

    def http(self, url, method, target, form=None, timeout=5):
        """Returns the status, the body and the v2 index."""
        address = urlsplit(url).netloc
        if self._context:
            connection = http.client.HTTPSConnection(address, timeout=timeout, context=self._context)
        else:
            connection = http.client.HTTPConnection(address, timeout=timeout)
        try:
            with closing(connection):
                connection.request(
                    method, target, form, {"Content-Type": "application/x-www-form-urlencoded"}
                )
                reply = connection.getresponse()
                return reply.status, reply.read(), int(reply.headers.get("X-Etcd-Index", 0))
        except (OSError, http.client.HTTPException) as error:
            raise NoAnswer(f"{url}: {error}") from None

    def release(self, url):
        """Returns the minor that answers there, such as "3.2", or None."""
        try:
            return json.loads(self.http(url, "GET", "/version")[1])["etcdserver"].rpartition(".")[0]
        except (NoAnswer, ValueError):
            return None

    def v2(self, url, method, key, **fields):
        target, form = f"/v2/keys{quote(key)}", urlencode(fields)
        status, body, _ = self.http(
            url, method, *((target, form) if method == "PUT" else (f"{target}?{form}",))
        )
        if status not in (200, 201):
            raise NoAnswer(f"{url}: {status} {body[:200]}")

    def v2_nodes(self, url, hidden=()):
        """Returns each key's node, and the index. With the v2 API off there are none."""
        found, indexes = [], []
        for path in ("/", *hidden):
            status, body, index = self.http(url, "GET", f"/v2/keys{quote(path)}?recursive=true&quorum=true")
            if status not in (
                200,
                400,
                403,
                404,
            ):  # etcd says 400 or 403 for a key below one that is no directory
                raise NoAnswer(f"{url}: {status} {body[:200]}")
            found += [json.loads(body)["node"]] if status == 200 else []
            indexes.append(index)
        for node in found:
            found += node.get("nodes", [])
        return {node["key"]: node for node in found if not node.get("dir")}, min(indexes)

    def v3(self, url, *words):
        self.http(url, "GET", "/version")  # etcdctl would wait long for a member that is down
        login = [f"--user={self.login}"] if self.login else []
        command = [*self._command, f"--endpoints={url}", *login, "-w", "json", *words]
        done = subprocess.run(command, env={"ETCDCTL_API": "3"}, capture_output=True, text=True)
        if done.returncode:
            raise NoAnswer(f"{url}: {done.stderr.strip()[-300:]}")
        return json.loads(done.stdout) if done.stdout.startswith(("{", "[")) else None

    def v3_keys(self, url, revision=0):
        """Returns each key's record, with its value decoded, and the revision."""
        reply = self.v3(url, "get", "", "--from-key", f"--rev={revision}")

        def text(coded):
            return base64.b64decode(coded).decode(errors="surrogateescape")

        keys = {text(kv["key"]): kv | {"value": text(kv.get("value", ""))} for kv in reply.get("kvs", [])}
        return keys, reply["header"]["revision"]

    def members(self):
        """Returns the client URLs of the members, as the first that has quorum lists them."""
        faults = []
        for url in self.urls:
            try:
                self.v3(url, "get", "any")
                listed = self.v3(url, "member", "list")["members"]
                return sorted(member.get("clientURLs", ["not started"])[0] for member in listed)
            except NoAnswer as fault:
                faults.append(str(fault))
        raise NoAnswer("; ".join(faults))
