"""The soak's clients. Each that writes keeps a ledger of what etcd has acknowledged to it."""

import fcntl
import itertools
import json
import random
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from tests.soak.wire import NoAnswer

SECRET = "hunter2"  # in every value, in a config and in the password; no output may have it


class Write(NamedTuple):
    value: str | None  # None for a delete
    at: float  # when it was acknowledged
    expires: float | None = None  # the earliest moment at which it may
    api: int | None = None
    born: float | None = None  # when the first write to its key was sent

    @property
    def first_sent(self):
        return self.born or self.at


class Neighbour:
    """Does one thing again and again, through one member after another."""

    def __init__(self, wire, name, pause):
        self.wire = wire
        self.name = name
        self.pause = pause
        self._place = 0  # among the wire's URLs
        self._ending = threading.Event()
        self._acting = threading.Lock()
        self._thread = threading.Thread(target=self._repeat, daemon=True)

    def start(self):
        self._thread.start()
        return self

    def stop(self):
        self._ending.set()
        self._thread.join()

    @property
    def active(self):
        return not self._ending.is_set()

    def _repeat(self):
        while self.active:
            for _ in self.wire.urls:
                url = self.wire.urls[self._place % len(self.wire.urls)]
                with suppress(NoAnswer), self._acting:
                    if not self.wire.shuns(url):
                        self.act(url)
                        break
                self._place += 1
            self._ending.wait(self.pause)


class Watcher(Neighbour):
    def act(self, url):
        self.wire.http(url, "GET", "/version")
        with suppress(NoAnswer):
            self.wire.http(url, "GET", "/v2/keys/never-written?wait=true", timeout=3)


class Compactor(Neighbour):
    def act(self, url):
        self.wire.call(url, "Compact", revision=self.wire.revision(url))


class Writer(Neighbour):
    """Creates, changes and deletes keys under /NAME. A key whose last request had no answer is given up."""

    def __init__(self, wire, name, pause, api):
        super().__init__(wire, name, pause)
        self.api = api
        self.prefix = f"/{name}"
        self.ledger = {}
        self.last = 0.0  # when it sent the last write that was acknowledged
        self.has_kept_alive = False
        self._kept = {}  # by key: the lease that it keeps alive, and the value that it wrote on that
        self._numbers = itertools.count()
        self._random = random.Random(name)

    def act(self, url):
        self.wire.http(url, "GET", "/version")  # no key is given up for a member that is down
        number = next(self._numbers)
        kind = self._random.random()
        key = f"{self.prefix}/items/{number}"
        value = f"{SECRET}-{number}"
        began = born = time.time()
        own = [key for key, write in self.ledger.copy().items() if "/items/" in key and write.value]
        if kind < 0.25 and own:
            key = self._random.choice(own)
            born = self.ledger.pop(key, Write(None, 1)).first_sent
            value = value if kind < 0.15 else None
        ttl = self._random.choice((30, 900)) if kind > 0.85 else None
        self.send(url, key, value, ttl)
        self.ledger[key] = Write(value, time.time(), ttl and began + ttl, self.api, born)
        self.last = began
        if number % 4 == 0:
            self._keep_alive(url)

    def revoke_lease(self):
        """Revokes a lease that has only its own keys. Returns one of them, or None."""
        with self._acting:
            url = self.wire.members()[0]
            for key, lease in self._leases(url).items():
                attached = self.wire.call(url, "LeaseTimeToLive", ID=lease, keys=True).keys
                keys = [name.decode(errors="surrogateescape") for name in attached]
                if key in keys and all(each in self.ledger for each in keys):
                    self.wire.call(url, "LeaseRevoke", ID=lease)
                    for each in keys:
                        self.ledger[each] = Write(None, time.time(), None, 3, self.ledger[each].first_sent)
                    return key
        return None

    def take_over_lease(self):
        """Writes a key again on its lease, and keeps that alive. Returns the key, or None."""
        with self._acting:
            url = self.wire.members()[0]
            for key, lease in self._leases(url).items():
                value = f"{SECRET}-{next(self._numbers)}"
                self.wire.call(url, "Put", key=key.encode(), value=value.encode(), lease=lease)
                earlier = self.ledger[key]
                self.ledger[key] = Write(value, time.time(), earlier.expires, 3, earlier.first_sent)
                self._kept[key] = (lease, value)
                self.has_kept_alive = True
                self._keep_alive(url)
                return key
        return None

    def _leases(self, url):
        """Returns the lease of each of its v3 keys that will last a while. Migrated keys come first."""
        if self.api != 3:
            return {}
        stored = self.wire.v3_keys(url)[0]
        writes = sorted(self.ledger.copy().items(), key=lambda pair: pair[1].api == 3)
        lasting = [key for key, write in writes if write.expires and write.expires > time.time() + 15]
        return {key: stored[key]["lease"] for key in lasting if "lease" in stored.get(key, {})}

    def _keep_alive(self, url):
        for key, (lease, value) in self._kept.copy().items():
            write = self.ledger.get(key)
            began = time.time()
            is_wanted = self.api == 3 and write and write.value == value
            if is_wanted and (life := self.wire.keep_alive(url, lease)) > 0:
                if self.ledger.get(key) == write:
                    self.ledger[key] = write._replace(expires=began + life)
            else:
                del self._kept[key]

    def send(self, url, key, value, ttl=None):
        if self.api == 2:
            fields = {name: given for name, given in (("value", value), ("ttl", ttl)) if given is not None}
            self.wire.v2(url, "DELETE" if value is None else "PUT", key, **fields)
        elif value is None:
            self.wire.call(url, "DeleteRange", key=key.encode())
        else:
            lease = self.wire.call(url, "LeaseGrant", TTL=ttl).ID if ttl else 0
            self.wire.call(url, "Put", key=key.encode(), value=value.encode(), lease=lease)


class Application(Writer):
    """A listed client. The cluster file's own commands stop it, start it and switch its API."""

    def __init__(self, wire, folder, name="app", api=2):
        """Its keys lie under `prefix`, which is /NAME."""
        super().__init__(wire, name, 0.6, api)
        self.flag = folder / f"{name}-runs"
        self.config = folder / f"{name}-api"
        self._turn = folder / f"{name}-turn"
        self.flag.touch()
        self.config.write_text(f"{api}\n")

    def entry(self):
        commands = {"kind": "commands", "start": f"touch {self.flag}", "status": f"test -e {self.flag}"}
        commands["stop"] = f"rm -f {self.flag}; flock {self._turn} true"
        switch = {f"to_v{api}": f"echo {api} > {self.config}" for api in (2, 3)}
        return {"service_manager": commands, "services": [self.name], "switch": switch}

    def act(self, url):
        with self._turn.open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            if self.flag.exists():
                self.api = int(self.config.read_text())
                super().act(url)


class Master:
    """A lab's stand-in master, as its log of acknowledged writes shows it."""

    def __init__(self, host):
        self.name = f"the master on {host.name}"
        self.api = 2
        self.last = 0.0
        self._log = host.write_log
        self._lines_read = 0
        self._ledger = {}

    @property
    def ledger(self):
        for line in self._log.read_text().split("\n")[self._lines_read : -1]:
            write = json.loads(line)
            self._lines_read += 1
            self._ledger[write["key"]] = Write(write["value"], write["time"], api=write["api"])
            self.api = write["api"]
            self.last = write["time"]
        return self._ledger
