"""A real Patroni with PostgreSQL on a lab host, and a client that notices any demotion."""

import json
import os
import shlex
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import psycopg

from etcdlift.lab.binaries import conda_prefix
from etcdlift.lab.host import wait_for
from tests.harness.applications import add_client, free_port

# PostgreSQL refuses to run as root.
UNPRIVILEGED = ["unshare", "-U", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
_SECTION = """\
etcd:  # the cluster that is being moved
  host: 127.0.0.1:{port}
  use_proxies: {use_proxies}"""
CONFIG = """\
scope: {scope}
name: {name}
{etcd_section}
restapi: {{listen: "127.0.0.1:{rest}", connect_address: "127.0.0.1:{rest}"}}
bootstrap:
  dcs: {{ttl: 30, loop_wait: 1, retry_timeout: 10, postgresql: {{parameters: {{work_mem: 5MB}}}}}}
  initdb: [no-sync]
postgresql:
  listen: 127.0.0.1:{port}
  connect_address: 127.0.0.1:{port}
  bin_dir: {programs}
  data_dir: {folder}/data
  pgpass: {folder}/pgpass
  basebackup: [{{checkpoint: fast}}, no-sync]
  parameters: {{unix_socket_directories: "", fsync: "off", shared_buffers: 1MB}}
  pg_hba: [host all all 127.0.0.1/32 trust, host replication all 127.0.0.1/32 trust]
  authentication: {{superuser: {{username: postgres}}, replication: {{username: postgres}}}}
"""


def postgres_programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    return debian[-1].parent if debian else conda_prefix("postgresql==15.*") / "bin"


class Database:
    def __init__(self, lab, name, scope="orders", use_proxies=False):
        section = _SECTION.format(port=lab.hosts[0].client_port, use_proxies=json.dumps(use_proxies))
        self.launch(lab, name, scope, section)
        wait_for(lambda: '"running"' in str(v2_value(lab, f"members/{name}", scope)), f"{name} to run", 150)

    def launch(self, lab, name, scope, etcd_section):
        """Starts Patroni, and lists it in the cluster file. It does not wait."""
        folder = lab.folder / name
        folder.mkdir()
        self.port = free_port()
        self.rest_port = free_port()
        self.config = folder / "patroni.yml"
        places = {
            "programs": postgres_programs(),
            "folder": folder,
            "rest": self.rest_port,
            "port": self.port,
        }
        self.config.write_text(CONFIG.format(name=name, scope=scope, etcd_section=etcd_section, **places))
        command = [*UNPRIVILEGED, sys.executable, "-m", "patroni", str(self.config)]
        add_client(lab, name, f"exec {shlex.join(command)}", self.config)

    def connect(self):
        return psycopg.connect(host="127.0.0.1", port=self.port, user="postgres", autocommit=True)

    def ask(self, query):
        with self.connect() as connection:
            return connection.execute(query).fetchone()

    def identity(self):
        """A restart, a promotion or a demotion changes it."""
        return self.ask(
            "select pg_postmaster_start_time(), pg_is_in_recovery(), timeline_id from pg_control_checkpoint()"
        )


def v2_value(lab, key, scope="orders"):
    return lab.get_json(f"/v2/keys/service/{scope}/{key}").get("node", {}).get("value")


def v3_value(lab, key, scope="orders"):
    return lab.etcdctl("get", "--print-value-only", f"/service/{scope}/{key}").strip()


@contextmanager
def inserting(primary):
    """One connection that must stay open and writable throughout. Yields the rows acknowledged."""
    rows, errors, done = [], [], threading.Event()

    def insert(connection):
        try:
            while not done.wait(0.1):
                rows.append(connection.execute("insert into orders default values"))
        except psycopg.Error as error:
            errors.append(error)

    with primary.connect() as connection:
        connection.execute("create table orders ()")
        thread = threading.Thread(target=insert, args=[connection])
        thread.start()
        try:
            yield rows
        finally:
            done.set()
            thread.join()
    assert not errors
