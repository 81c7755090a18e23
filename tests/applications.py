"""Puts an application's processes on a lab host, and lists them in the lab's cluster file."""

import json
import socket
import subprocess
from base64 import b64decode
from typing import NamedTuple

from ruamel.yaml import YAML

from etcdlift.lab.provision import write


class Stored(NamedTuple):
    value: bytes
    revision: int
    lease: int


def v3_entries(lab):
    """By key, as plain etcdctl shows them."""
    kvs = json.loads(lab.etcdctl("get", "--prefix", "/", "-w", "json")).get("kvs", [])
    return {
        b64decode(kv["key"]).decode(): Stored(
            b64decode(kv.get("value", "")), kv["mod_revision"], kv.get("lease", 0)
        )
        for kv in kvs
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def edit_cluster_file(lab, **sections):
    yaml = YAML(typ="safe")
    yaml.dump(yaml.load(lab.cluster_file) | sections, lab.cluster_file)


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
    document = YAML(typ="safe").load(lab.cluster_file)
    login = {
        key: document["etcd"]["hosts"][0][key] for key in ("address", "ssh", "service_manager", "state_dir")
    }
    client = login | {"name": name, "services": [name], "config": str(config)}
    edit_cluster_file(lab, clients={"hosts": [*document.get("clients", {}).get("hosts", []), client]})
