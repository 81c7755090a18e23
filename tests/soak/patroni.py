"""A real Patroni with PostgreSQL as a listed client. It inserts rows, and notices any demotion."""

import http.client
import itertools
import json
import os
import re
import subprocess
import time

import psycopg
import pytest

from etcdlift.base import Refused
from etcdlift.lab.host import wait_for
from tests.harness import certificates
from tests.harness.applications import request
from tests.harness.patroni import UNPRIVILEGED, Database, postgres_programs
from tests.soak.clients import SECRET, Neighbour, Write
from tests.soak.wire import NoAnswer

USER = "patroni"
PASSWORD = f"{SECRET}-of-patroni"
_SCOPE = "orders"


def require_postgres():
    """Skips the test where PostgreSQL cannot run. In CI it fails."""
    try:
        subprocess.run(
            [*UNPRIVILEGED, postgres_programs() / "postgres", "-V"], check=True, capture_output=True
        )
    except (Refused, OSError, subprocess.CalledProcessError) as error:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"this site needs PostgreSQL, which does not run here: {error}")


class _Launched(Database):
    def __init__(self, lab, api):
        settings = {
            "hosts": [host.client_url.partition("//")[2] for host in lab.hosts],
            "username": USER,
            "password": PASSWORD,
        }
        if lab.tls:
            # With auth on, etcd's gateway refuses a certificate that has a CN.
            stem = lab.folder / "tls/patroni"
            certificates.save(certificates.issue(certificates.lab_ca(lab), None), stem)
            settings |= {
                "protocol": "https",
                "cacert": lab.tls["ca"],
                "cert": f"{stem}.crt",
                "key": f"{stem}.key",
            }
        lines = [f"  {name}: {json.dumps(value)}" for name, value in settings.items()]
        self.launch(lab, "pg1", _SCOPE, "\n".join(["etcd3:" if api == 3 else "etcd:", *lines]))


class Patroni(Neighbour):
    """One primary. `last` is when it both took a row and had reached etcd."""

    def __init__(self, lab, wire, api):
        super().__init__(wire, "Patroni", 0.5)
        self.api = api
        self.last = 0.0
        self.prefix = f"/service/{_SCOPE}"
        self.database = _Launched(lab, api)
        self.config = self.database.config
        self._numbers = itertools.count()
        self._rows = []
        self._host = lab.hosts[0]
        self._boots = self._count_boots()
        self._breaks = []  # how the connection was lost, each time
        state = wait_for(self._state_as_primary, "Patroni to lead", 150, pause=0.2)
        self.ledger = {f"{self.prefix}/initialize": Write(state["database_system_identifier"], time.time())}
        self._connection = self.database.connect()
        self._connection.execute("create table orders (number int)")

    def _count_boots(self):
        return self._host.log("supervisord").count("spawned: 'sshd'")

    def _state(self):
        try:
            return request(self.database.rest_port, "GET", "/patroni", timeout=5)[1]
        except (OSError, ValueError, http.client.HTTPException):
            return {}

    def _state_as_primary(self):
        """Returns nothing until Patroni has also written its dynamic config, which it does last."""
        state = self._state()
        if state.get("role") != "primary" or state.get("cluster_unlocked"):
            return None
        return state if request(self.database.rest_port, "GET", "/config")[1] else None

    def act(self, url):
        began = time.time()
        self._insert()
        self.api = 3 if re.search("(?m)^etcd3:", self.config.read_text()) else 2
        self.last = max(self.last, min(began, self._state().get("dcs_last_seen", 0)))

    def _insert(self):
        number = next(self._numbers)
        try:
            if self._connection.closed:
                self._connection = self.database.connect()
            self._connection.execute("insert into orders values (%s)", [number])
        except psycopg.Error as error:
            self._breaks.append(f"at {time.time():.1f}: {str(error).splitlines()[0]}")
            self._connection.close()
            raise NoAnswer(str(error)) from None
        self._rows.append(number)

    def stop(self):
        super().stop()
        self._connection.close()

    def faults(self, harmed=False):
        """Returns what went wrong since the last call. Harm that was done on purpose excuses a demotion."""
        breaks = self._breaks
        self._breaks = []
        had_power_cut = self._count_boots() > self._boots
        self._boots = self._count_boots()
        found = []
        if breaks and not (harmed or had_power_cut):
            found.append(f"PostgreSQL's primary was stopped or read-only {breaks[0]}")
        acknowledged = set(self._rows)
        try:
            (stored,) = self.database.ask("select array_agg(number) from orders")
        except psycopg.Error as error:
            return [*found, f"PostgreSQL does not answer: {error}"]
        if lost := acknowledged - set(stored or ()):
            found.append(f"PostgreSQL has lost {len(lost)} acknowledged rows")
        if not self._leads_soon():
            found.append("Patroni is left paused, or without its leader key")
        return found

    def _leads_soon(self):
        """Patroni takes a cycle or two to see a change in etcd."""
        for _ in range(20):
            state = self._state()
            if state.get("role") == "primary" and not (state.get("pause") or state.get("cluster_unlocked")):
                return True
            time.sleep(0.5)
        return False
