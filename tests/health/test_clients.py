"""What `health`, `verify` and `upgrade` see of the listed clients, and what a remediation leaves alone."""

import sys

import pytest

from etcdlift.lab.host import wait_for
from tests.harness.applications import add_client, free_port
from tests.harness.cluster_file import configure
from tests.harness.health import REMEDIATE
from tests.harness.stand_in_vault import StandInVault

pytestmark = pytest.mark.slow

AT_ONCE = {"unhealthyConditions": [{"type": "Ready", "status": "False", "timeout": "0s"}]}
# It answers with the status in a file, which it sets to 200 as it starts.
API_SERVER = """\
import http.server, pathlib, sys, time
port, status = int(sys.argv[1]), pathlib.Path(sys.argv[2])
time.sleep(2)
status.write_text("200")

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(int(status.read_text()) if self.path == "/healthz" else 403)
        self.end_headers()

server = http.server.HTTPServer(("127.0.0.1", port), Handler)
print("listening", flush=True)
server.serve_forever()
"""


@pytest.fixture
def master(lift):
    """Makes one pass, and returns the only client's entry with the pass's problems and actions."""

    def run(cluster, *words, expect=3):
        found = lift("health", cluster, "--json", *words, expect=expect).json
        (target,) = (target for target in found["targets"] if target["group"] == "master")
        return target | {"problems": " ".join(found["problems"]), "actions": found["actions"]}

    return run


def test_a_client_on_the_api_that_lacks_its_data_fails_each_check_and_is_not_started(make_lab, lift, master):
    lab = make_lab(members=1, tls=False, profile="vault", keys=10)
    vault = StandInVault(lab)
    cluster = configure(lab, health=AT_ONCE)
    lift("upgrade", cluster, "--yes")
    master(cluster, expect=0)

    vault.set_api("v3", "v2")
    assert "does not name v3" in master(cluster)["problems"]
    assert "does not name v3" in lift("verify", cluster, "--json", expect=3).json["problems"][0]
    assert "[client-api]" in lift("upgrade", cluster, "--yes", expect=2).err
    assert "does not name v3" in lift("defrag", cluster, "--yes", "--compact").out
    vault.host.stop("vault")
    assert "does not name v3" in master(cluster, *REMEDIATE)["held"]
    assert not vault.host.pid("vault")

    vault.set_api("v2", "v3")
    assert master(cluster, *REMEDIATE, expect=0)["actions"] == ["master vault: restarted"]
    lift("rollback", cluster, "--yes")
    master(cluster, expect=0)
    vault.set_api("v2", "v3")
    assert "its keys are in v2" in master(cluster)["problems"]
    assert "its keys are in v2" in lift("upgrade", cluster, "--yes", "--json", expect=2).json["error"]


def test_a_sealed_vault_is_not_ready_is_not_restarted_and_is_not_moved(make_lab, lift, master):
    lab = make_lab(members=1, tls=False, profile="vault", keys=10)
    vault = StandInVault(lab)
    cluster = configure(lab, health=AT_ONCE)
    pid = vault.host.pid("vault")
    vault.set_sealed(True)
    seen = master(cluster, *REMEDIATE)
    assert seen["ready"] == "False" and "Vault is sealed" in seen["reason"]
    assert "a restart seals it" in seen["held"] and vault.host.pid("vault") == pid
    assert "[unready]" in lift("upgrade", cluster, "--yes", expect=2).err
    master(configure(lab, waive=["readiness"]), expect=0)


def test_an_api_server_that_answers_500_is_restarted_and_waited_for(make_lab, master):
    lab = make_lab(members=1, tls=False, profile="kubernetes", keys=0)
    port = free_port()
    config, status, server = (lab.folder / name for name in ("flags", "status", "server.py"))
    config.write_text(f"--insecure-port={port}")
    server.write_text(API_SERVER)
    add_client(lab, "api", f"exec {sys.executable} {server} {port} {status}", config)
    wait_for(lambda: "listening" in lab.hosts[0].log("api"), "the server")
    cluster = configure(lab, health=AT_ONCE)
    master(cluster, expect=0)  # the read that wants a login says nothing against it

    status.write_text("500")
    assert "HTTP 500" in master(cluster)["reason"]
    assert master(cluster, *REMEDIATE, expect=0)["actions"] == ["master api: restarted"]

    pid = lab.hosts[0].pid("api")
    config.write_text(f"--insecure-port={free_port()}")
    seen = master(cluster, *REMEDIATE)
    assert seen["ready"] == "Unknown" and "set `ready`" in seen["reason"]
    assert lab.hosts[0].pid("api") == pid


def test_a_client_that_was_left_stopped_is_not_started_until_it_has_been_seen_to_run(make_lab, lift, master):
    lab = make_lab(members=1, tls=False, keys=10)
    host = lab.hosts[0]
    add_client(lab, "app", "exec sleep 9999", None)
    cluster = configure(lab, health=AT_ONCE, waive=["unswitched"])
    master(cluster, expect=0)
    lift("upgrade", cluster, "--yes", expect=1)
    host.start("app")
    lift("upgrade", cluster, "--yes")
    master(cluster, expect=0)
    lift("rollback", cluster, "--yes", expect=1)

    assert "make them use the v2 API" in master(cluster, *REMEDIATE)["held"]
    assert not host.pid("app")

    host.start("app")
    master(cluster, expect=0)
    host.stop("app")
    assert master(cluster, *REMEDIATE, expect=0)["actions"] == ["master app: restarted"]
