"""A listed Vault that is only its config and its health endpoint, whose answer a test sets."""

import json
import sys

from etcdlift.lab.host import wait_for
from tests.harness.applications import add_client, free_port
from tests.harness.cluster_file import configure


def serve_pages(lab, name, config, port, first=""):
    """Lists a client that serves the files of a folder, and returns the folder. `first` runs before that."""
    pages = lab.folder / f"{name}-pages"
    pages.mkdir()
    serve = f"exec {sys.executable} -u -m http.server {port} --bind 127.0.0.1 --directory {pages}"
    add_client(lab, name, f"{first}\n{serve}", config)
    return pages


class StandInVault:
    def __init__(self, lab):
        self.host = lab.hosts[0]
        self.config = lab.folder / "vault.hcl"
        port = free_port()
        self.config.write_text(
            f'storage "etcd" {{\n address = "{self.host.client_url}"\n etcd_api = "v2"\n}}\n'
            f'listener "tcp" {{\n address = "127.0.0.1:{port}"\n tls_disable = 1\n}}\n'
        )
        self._health = serve_pages(lab, "vault", self.config, port) / "v1/sys/health"
        self._health.parent.mkdir(parents=True)
        self.set_sealed(False)
        wait_for(lambda: "Serving" in self.host.log("vault"), "the stand-in Vault")
        configure(lab, clients={"ready": {"timeout": 20}})

    def set_sealed(self, sealed):
        self._health.write_text(json.dumps({"initialized": True, "sealed": sealed}))

    def set_api(self, old, new):
        self.config.write_text(self.config.read_text().replace(f'"{old}"', f'"{new}"'))
