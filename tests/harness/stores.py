"""Reads and compares the v2 and v3 stores, with plain etcdctl and HTTP only."""

import base64
import json
import math
import re
import time
from datetime import datetime
from urllib.parse import quote, urlencode

RAW = "surrogateescape"  # so "\udcfc" in a key or a value stands for the byte 0xfc


def v3_store(lab, host=None, *options):
    """By key: the key-value as etcdctl prints it, with its value decoded."""
    listing = json.loads(lab.etcdctl("get", "", "--from-key", "-w", "json", *options, host=host))
    return {
        base64.b64decode(kv["key"]).decode(errors=RAW): kv | {"value": base64.b64decode(kv.get("value", ""))}
        for kv in listing.get("kvs", [])
    }


def revision(lab):
    return json.loads(lab.etcdctl("get", "x", "-w", "json"))["header"]["revision"]


def equal_v3(lab):
    """The store at one revision, which must be the same on every member."""
    at = f"--rev={revision(lab)}"
    first, *others = (v3_store(lab, host, at) for host in lab.hosts)
    assert all(other == first for other in others)
    return first


def lease(lab, number):
    """Granted seconds, and the earliest and latest moment at which it may end. None if it has."""
    before = time.time()
    found = re.search(
        r"TTL\((\d+)s\), remaining\((\d+)s\)", lab.etcdctl("lease", "timetolive", f"{number:x}", check=False)
    )
    return found and (int(found[1]), before + int(found[2]), time.time() + int(found[2]) + 1)


class V2:
    def __init__(self, lab, host=None):
        self.connection = lab.connect(host, timeout=20)

    def send(self, method, key, **fields):
        target, form = f"/v2/keys{quote(key, errors=RAW)}", urlencode(fields, errors=RAW)
        if method in ("GET", "DELETE"):
            target, form = f"{target}?{form}", None
        try:
            self.connection.request(
                method, target, form, {"Content-Type": "application/x-www-form-urlencoded"}
            )
            reply = self.connection.getresponse()
            return json.load(reply) | {"index": int(reply.headers.get("X-Etcd-Index", 0))}
        except BaseException:
            self.connection.close()
            raise

    def put(self, key, value, **fields):
        reply = self.send("PUT", key, value=value, **fields)
        assert "node" in reply, reply

    def nodes(self, hidden=()):
        """By key: every node, as v2 lists it. Of the hidden nodes, only those that are named."""
        paths = sorted(["/", *hidden])  # parents first, or one could expire unseen after its child was read
        replies = [self.send("GET", path, recursive="true", quorum="true") for path in paths]
        found = [reply["node"] for reply in replies if "node" in reply]
        for node in found:
            found += node.get("nodes", [])
        return {node.get("key", "/"): node for node in found}

    def store(self, hidden=()):
        """By key: the value and the effective expiry of each of `nodes` that is not a directory."""
        nodes = self.nodes(hidden)

        def expiry(key):
            if not key:
                return math.inf
            own = nodes.get(key, {}).get("expiration")
            return min(
                datetime.fromisoformat(own).timestamp() if own else math.inf, expiry(key.rpartition("/")[0])
            )

        return {key: (node["value"], expiry(key)) for key, node in nodes.items() if not node.get("dir")}


def assert_migrated(lab, v2, *, late_by=0.0):
    """v3 holds the keys of `v2`, a result of V2.store, and no others. `late_by` is what etcd itself added."""
    store, now = equal_v3(lab), time.time()
    alive = {key for key, (_, expires) in v2.items() if expires > now}
    assert alive - set(store) == set()
    assert [key for key in store if key not in v2 and not store[key].get("lease")] == []
    leases = {
        number: lease(lab, number) for number in {kv["lease"] for kv in store.values() if "lease" in kv}
    }
    for key in alive:
        value, expires = v2[key]
        assert store[key]["value"] == value.encode(), key
        assert ("lease" in store[key]) == (expires < math.inf), key
        if expires < math.inf and expires > time.time():
            granted, earliest, latest = leases[store[key]["lease"]]
            assert latest >= expires, key
            assert earliest - expires <= max(2, granted / 100) + late_by, key


def content(lab, host):
    """Both stores as one member has them, read with etcdctl and plain HTTP."""

    def flat(node):
        children = [pair for child in node.get("nodes", []) for pair in flat(child)]
        return [(node.get("key", "/"), node.get("value"), node.get("expiration")), *children]

    v3 = json.loads(lab.etcdctl("get", "", "--prefix", "-w", "json", host=host)).get("kvs", [])
    return sorted(flat(lab.get_json("/v2/keys/?recursive=true&quorum=true", host)["node"])), v3
