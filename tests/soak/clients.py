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
    at: float
    expires: float | None = None  # the earliest moment at which it may


class Neighbour:
    """Does one thing again and again, through one member after another."""

    def __init__(self, wire, name, pause):
        self.wire, self.name, self.pause = wire, name, pause
        self._urls, self._ending = itertools.cycle(wire.urls), threading.Event()
        self._url = next(self._urls)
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
                try:
                    self.act(self._url)
                    break
                except NoAnswer:
                    self._url = next(self._urls)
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
        self.api, self.ledger, self.last = api, {}, 0.0
        self.prefix = f"/{name}"
        self._numbers, self._random = itertools.count(), random.Random(name)

    def act(self, url):
        self.wire.http(url, "GET", "/version")
        number, kind = next(self._numbers), self._random.random()
        key, value, began = f"/{self.name}/items/{number}", f"{SECRET}-{number}", time.time()
        own = [key for key, write in self.ledger.copy().items() if "/items/" in key and write.value]
        if kind < 0.25 and own:
            self.ledger.pop(key := self._random.choice(own), None)
            value = value if kind < 0.15 else None
        ttl = self._random.choice((30, 900)) if kind > 0.85 else None
        self.send(url, key, value, ttl)
        self.ledger[key], self.last = Write(value, time.time(), ttl and began + ttl), began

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
        self.name, self.api, self.last = f"the master on {host.name}", 2, 0.0
        self._log, self._read, self._ledger = host.write_log, 0, {}

    @property
    def ledger(self):
        for line in self._log.read_text().split("\n")[self._read : -1]:
            write, self._read = json.loads(line), self._read + 1
            self._ledger[write["key"]] = Write(write["value"], write["time"])
            self.api, self.last = write["api"], write["time"]
        return self._ledger
