"""Judges a cluster by plain etcdctl, HTTP and the hosts' files. It imports nothing of etcdlift."""

import calendar
import re
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.soak.clients import SECRET, Writer
from tests.soak.wire import NoAnswer

_SLACK = 2  # seconds, for TTLs that are rounded and for the time that a look takes
_SAYS_OUTAGE = re.compile(
    r"(?i)all members( then)? stop|etcd (is|will be) down|takes no writes|master is down"
)


class Guilty(AssertionError):
    pass


def _soon(look, what, timeout=30):
    """Returns what `look` returns once etcd answers it."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return look()
        except NoAnswer as fault:
            if time.monotonic() > deadline:
                raise Guilty(f"{what}: {fault}") from None
            time.sleep(0.3)


class Judge:
    def __init__(self, world):
        self._wire, self._lab, self._hidden = world.wire, world.lab, world.hidden
        self.listed = world.listed
        self._others = [client for client in world.neighbours.values() if isinstance(client, Writer)]
        self.excused = {}  # by a host's name, why its member may differ, be down or be apart
        self._given_up, self._restored_to = 0, None
        self._secrets = [SECRET, *(key.read_text().split("\n")[1] for key in self._lab.folder.rglob("*.key"))]

    def after_attempt(self, words, status, output):
        if words[0] == "restore" and status != 2:
            self._restored_to = 1
            if words[1] != "latest":
                self._restored_to = calendar.timegm(time.strptime(words[1][:15], "%Y%m%dT%H%M%S"))
        if words[0] == "rollback" and status == 0:
            self._given_up = output.get("discarded_writes", 0)

    def after_command(self):
        self.require_writable()
        self.require_data(self._given_up, self._restored_to)
        self._given_up, self._restored_to = 0, None

    def forget(self, key):
        for client in (*self.listed, *self._others):
            client.ledger.pop(key, None)

    def members(self):
        return _soon(self._wire.members, "no member has quorum")

    def api(self):
        """Returns the API through which every listed client has just had a write acknowledged."""
        began = time.time()

        def look():
            if idle := [
                client.name for client in self.listed if client.ledger is None or client.last < began
            ]:
                raise NoAnswer(", ".join(idle))

        _soon(look, "a listed client does not write")
        if len(apis := {client.api for client in self.listed}) > 1:
            raise Guilty("some listed clients write to v2, and others to v3")
        return apis.pop()

    def require_writable(self):
        """A lease goes through raft and needs space as a put does, and leaves no key."""

        def write(url):
            self._wire.call(url, "LeaseRevoke", ID=self._wire.call(url, "LeaseGrant", TTL=60).ID)

        for url in self.members():
            _soon(lambda url=url: write(url), "a member takes no writes", timeout=10)

    def require_no_secret(self, output):
        hosts = [path for host in self._lab.all_hosts for path in host.state_dir.glob("journal*")]
        files = [*self._lab.folder.glob("state/reports/*"), *self._lab.folder.glob("state/journal*"), *hosts]
        for place, text in [("the output", output), *((f, f.read_text(errors="replace")) for f in files)]:
            if any(secret in text for secret in self._secrets):
                raise Guilty(f"a secret is in {place}")
        if "Traceback" in output:
            raise Guilty("the output has a traceback")

    def fingerprint(self):
        """Returns what a command that changes nothing must leave as it is."""
        seen = {}
        for host in self._lab.all_hosts:
            for path in [*host.root.glob("etc/etcd/**/*"), *host.root.glob("etc/origin/**/*"), host.binary]:
                if path.is_file():
                    seen[str(path)] = path.stat().st_ino, path.stat().st_mtime_ns
            log = host.log("supervisord")
            seen[f"the services of {host.name}"] = re.findall("spawned: .*|stopped: .*", log)
        for client in self.listed:
            for path in filter(None, (getattr(client, "flag", None), getattr(client, "config", None))):
                seen[str(path)] = path.exists() and path.stat().st_mtime_ns
        with suppress(NoAnswer):
            url = self._wire.members()[0]
            for api, keys in ((2, self._wire.v2_nodes(url, self._hidden)), (3, self._wire.v3_keys(url))):
                seen[f"the old keys in v{api}"] = {k: v for k, v in keys[0].items() if k.endswith("/lasting")}
        return seen

    def require_unchanged(self, before):
        after = self.fingerprint()
        if changed := [name for name in before if after.get(name, before[name]) != before[name]]:
            raise Guilty(f"it should have changed nothing, and has changed {', '.join(changed)}")

    @contextmanager
    def counting_members(self):
        """Yields a list that gets the number of listening peer ports, ten times a second."""
        ports = [f":{host.peer_port:04X} 00000000:0000 0A" for host in self._lab.all_hosts]
        counts, ending = [], threading.Event()

        def count():
            while not ending.wait(0.1):
                # The kernel's table can skip a line while it changes, so a dip must show twice.
                tables = (_listening() for _ in range(2))
                counts.append(max(sum(port in table for port in ports) for table in tables))

        thread = threading.Thread(target=count)
        thread.start()
        try:
            yield counts
        finally:
            ending.set()
            thread.join()

    def require_quorum_kept(self, counts, size, plans):
        """`size` is the cluster's before the command, which may have made it smaller."""
        fewest = min(counts, default=size)
        if fewest <= size // 2 and not _SAYS_OUTAGE.search(plans):
            with suppress(NoAnswer):
                size = min(size, len(self._wire.members()))
            if fewest <= size // 2:
                raise Guilty(f"only {fewest} of {size} members ran at one moment, and no plan said so")

    def require_data(self, given_up=0, restored_to=None):
        """Requires equal members that hold every acknowledged write, but for those that were given up.

        `given_up` is how many the output counted, or None for "unknown". `restored_to` is a backup's time.
        """
        api, members = self.api(), self.members()
        clients = [*self.listed, *self._others]
        before = [client.ledger.copy() for client in clients]
        v2, v3 = _soon(lambda: self._equal_stores(members), "the members cannot be read")
        lives, lost = _soon(lambda: self._lives(members[0], v3), "the leases cannot be read"), []
        for client, ledger in zip(clients, before, strict=True):
            # An unlisted v2 client's key may have been copied, and then purged from v2.
            apis = [api] if client in self.listed else [3] if client.api == 3 else [2, 3]
            # A delete is judged where the client's keys are, since a store without them would always pass.
            home = apis[:1] if any(key in v2 for key in ledger) else apis[-1:]
            for key, write in ledger.items():
                asked = home if write.value is None else apis
                faults = [_fault(write, (v2 if one == 2 else v3).get(key), lives) for one in asked]
                if all(faults) and client.ledger.get(key) == write:
                    del client.ledger[key]
                    if not (restored_to and write.at >= restored_to):
                        lost.append(f"{key!r} of {client.name}, written at {write.at:.1f}, {faults[0]}")
        if given_up is not None and len(lost) > given_up:
            raise Guilty(
                f"{len(lost)} writes are not kept, and {given_up} were given up: {'; '.join(lost[:8])}"
            )

    def _equal_stores(self, members):
        v2, index = self._wire.v2_nodes(members[0], self._hidden)
        v3, revision = self._wire.v3_keys(members[0])
        for url in members[1:]:
            if self._wire.v3_keys(url, revision)[0] != v3:
                raise Guilty(f"{url} and {members[0]} differ in v3 at revision {revision}")
            there, here = (self._wire.revision(one) for one in (url, members[0]))
            if not revision <= there <= here:
                raise Guilty(f"{url} and {members[0]} differ in v3: their revisions are {there} and {here}")
            own = self._wire.v2_nodes(url, self._hidden)[0]
            for key, node in own.items():  # one that it lacks may have been deleted since
                if node["modifiedIndex"] <= index and node.get("value") != v2.get(key, {}).get("value"):
                    raise Guilty(f"{url} and {members[0]} differ in v2 at {key!r}")
            if missing := [k for k in v2 if k not in own and "/items/" not in k and "ttl" not in v2[k]]:
                raise NoAnswer(f"{url} lacks {missing[0]!r} in v2")
        now = time.time()
        return {key: node | {"ends": "ttl" in node and now + node["ttl"]} for key, node in v2.items()}, v3

    def _lives(self, url, v3):
        """Returns by when each lease of a client's key ends, by its id."""
        keys = {key for client in (*self.listed, *self._others) for key in client.ledger.copy()}
        leases = {kv["lease"] for key, kv in v3.items() if "lease" in kv and key in keys}
        return {lease: self._life(url, lease) + time.time() for lease in leases}

    def _life(self, url, lease):
        try:
            return self._wire.call(url, "LeaseTimeToLive", ID=lease).TTL
        except NoAnswer as fault:
            if "lease not found" in str(fault):  # as 3.1 says of one that has ended
                return 0
            raise


def _listening():
    """Returns the part of the kernel's table that lists listening sockets, which comes first."""
    with Path("/proc/net/tcp").open() as table:
        lines = iter(table.readline, "")
        next(lines)
        return "".join(iter(lambda: line if " 0A " in (line := next(lines, "")) else "", ""))


def _fault(write, stored, lives):
    """Returns how a stored key falls short of the last write to it, or nothing."""
    if stored is None:
        is_due = write.value is None or (write.expires and write.expires < time.time() + _SLACK)
        return "" if is_due else "is missing"
    if stored.get("value") != write.value:
        return "has an older value" if write.value else "is back"
    ends = lives.get(stored["lease"], write.expires) if "lease" in stored else stored.get("ends")
    if not write.expires:
        return "will expire" if ends else ""
    if not ends:
        return "no longer expires"
    return f"expires {write.expires - ends:.0f} s early" if ends < write.expires - _SLACK else ""
