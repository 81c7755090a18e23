"""Puts an application's processes on a lab host, and lists them in the lab's cluster file."""

import http.client
import json
import socket
import subprocess
from contextlib import closing
from copy import deepcopy

from etcdlift.lab.provision import write
from tests.harness.cluster_file import editing


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def request(port, method, path, body=None, timeout=60):
    """Returns the status and the first JSON document of the answer, which for a watch is its first event."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)) as connection:
        connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, json.loads(response.readline() or "{}")


def add_client(lab, name, script, config):
    """Starts `script` as a service of the first host. It ends with the lab."""
    host = lab.hosts[0]
    write(host.launcher(name), script + "\n")
    with open(host.root / "etc/supervisord.conf", "a") as file:
        file.write(
            f"\n[program:{name}]\ncommand=/bin/sh etc/services/{name}\nstartsecs=0\nautorestart=false\n"
            f"stopwaitsecs=60\nredirect_stderr=true\nstdout_logfile=var/log/{name}.log\n"
        )
    subprocess.run([host.supervisorctl, "update", name], check=True, capture_output=True)
    with editing(lab) as document:
        first = document["etcd"]["hosts"][0]
        login = {key: deepcopy(first[key]) for key in ("address", "ssh", "service_manager", "state_dir")}
        client = login | {"name": name, "services": [name], "config": config and str(config)}
        document["clients"] = {"hosts": [*document.get("clients", {}).get("hosts", []), client]}


def as_application(lab, name, **settings):
    """Moves the hosts under `clients` to an entry of `applications`."""
    with editing(lab) as document:
        document.setdefault("applications", []).append({"name": name, **document.pop("clients"), **settings})
