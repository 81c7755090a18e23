"""Waiting for a client to be ready, and what the operator is told when it is not."""

import sys
import time

import pytest

from etcdlift.base import LiftError
from etcdlift.cluster import Findings
from etcdlift.cluster.readiness import check_readiness, passing, wait_for_clients
from etcdlift.lab.host import wait_for
from tests.harness.applications import add_client, free_port
from tests.harness.cluster_file import configure
from tests.harness.engine import open_cluster

# It serves the files of a folder, and only to the holder of a certificate.
SERVER = """\
import http.server, os, ssl, sys
port, folder, ca, cert, key = sys.argv[1:]
os.chdir(folder)
context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca)
context.load_cert_chain(cert, key)
context.verify_mode = ssl.CERT_OPTIONAL

class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        allowed = self.path.startswith("/healthz") or self.connection.getpeercert()
        self.path = "/" + self.path.replace("/", "_")
        super().do_GET() if allowed else self.send_error(403)

server = http.server.HTTPServer(("127.0.0.1", int(port)), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
"""
MASTER = """\
servingInfo: {{bindAddress: "0.0.0.0:{port}", certFile: master.server.crt}}
masterClients: {{openshiftLoopbackKubeConfig: {stem}.kubeconfig}}
"""


@pytest.mark.live
def test_only_checks_that_passed_before_are_waited_for_and_each_of_them_is(make_lab):
    lab, port = make_lab(members=1, keys=0), free_port()
    (pages := lab.folder / "pages").mkdir()
    (pages / "_healthz").write_text("ok")
    (namespace := pages / "_api_v1_namespaces_default").write_text('{"kind": "Namespace"}')
    (config := lab.folder / "master.yaml").write_text(MASTER.format(port=port, stem="tls/client"))
    (server := lab.folder / "server.py").write_text(SERVER)
    add_client(
        lab, "api", f"exec {sys.executable} {server} {port} {pages} {' '.join(lab.tls.values())}", config
    )
    log = lab.hosts[0].root / "var/log/api.log"
    wait_for(lambda: log.exists() and "listening" in log.read_text(), "the server")
    configure(lab, profile="openshift", clients={"ready": {"timeout": 0.5}})

    with open_cluster(lab.cluster_file) as cluster:
        check_readiness(cluster.clients, findings := Findings(), waived=())
        passed = passing(cluster, cluster.clients)
    assert findings.parts[-1].rows == [
        ["api", "api /healthz/ready", "it answers with HTTP 404", "not waited for"],
        ["api", "api /healthz", "ready", "waited for"],
        ["api", "api /api/v1/namespaces/default", "ready", "waited for"],
    ]
    assert [finding.level for finding in findings.all] == ["warning"]

    with open_cluster(lab.cluster_file) as cluster:  # a later attempt, which has only the journal
        assert wait_for_clients(cluster, cluster.clients, passed) == []
        assert wait_for_clients(cluster, cluster.clients, {}) == ["api"]
        namespace.unlink()
        with pytest.raises(LiftError, match=r"(?s)not ready after 0.5s \(api /api/v1.*404.*log of api.*GET"):
            wait_for_clients(cluster, cluster.clients, passed)

    with open_cluster(configure(lab, waive=["readiness"])) as cluster:
        assert wait_for_clients(cluster, cluster.clients, passed) == ["api"]

    given = {"url": f"https://127.0.0.1:{port}/closed", "timeout": 0}
    (pages / "_closed").write_text("")
    with open_cluster(configure(lab, waive=[], clients={"ready": given})) as cluster:
        assert wait_for_clients(cluster, cluster.clients, passed) == ["api"]  # it has never passed
        with pytest.raises(LiftError, match="HTTP 403"):
            wait_for_clients(cluster, cluster.clients, {}, given_for={"api": ["api"]})
    with open_cluster(configure(lab, clients={"ready": given | lab.tls})) as cluster:
        assert wait_for_clients(cluster, cluster.clients, {}, given_for={"api": ["api"]}) == []


@pytest.mark.slow
def test_an_api_server_without_an_insecure_port_is_asked_and_waited_for_at_its_secure_one(make_lab):
    lab = make_lab(members=1, keys=0, profile="kubernetes")
    port = free_port()
    pages, config, server = (lab.folder / name for name in ("pages", "flags", "server.py"))
    pages.mkdir()
    (pages / "_healthz").write_text("ok")
    (pages / "_api_v1_namespaces_default").write_text('{"kind": "Namespace"}')
    config.write_text(f"--secure-port={port}")
    server.write_text(SERVER)
    command = f"exec {sys.executable} {server} {port} {pages} {' '.join(lab.tls.values())}"
    add_client(lab, "api", command, config)
    wait_for(lambda: "listening" in lab.hosts[0].log("api"), "the server")

    with open_cluster(configure(lab, clients={"ready": lab.tls})) as cluster:
        assert passing(cluster, cluster.clients) == {
            "api": ["api /api/v1/namespaces/default", "api /healthz"]
        }


@pytest.mark.slow
def test_a_client_that_fails_on_v3_fails_the_run_with_its_log_and_can_go_either_way(make_lab, lift):
    lab = make_lab(members=1, tls=False, profile="vault", keys=10)
    config, up, mended = (lab.folder / name for name in ("vault.hcl", "up", "mended"))
    fields = f'address = "{lab.hosts[0].client_url}"\n password = "open sesame"\n etcd_api = "v2"'
    config.write_text(f'storage "etcd" {{\n {fields}\n}}\n')
    script = f"""rm -f {up}
    if grep -q v3 {config} && ! test -e {mended}; then echo 'cannot log in with open sesame'; exit 1; fi
    sleep 1; touch {up}; exec sleep 9999"""
    add_client(lab, "app", script, config)
    wait_for(up.exists, "the client")
    cluster = configure(lab, clients={"ready": {"command": f"test -e {up}"}})

    began = time.monotonic()
    ran = lift("upgrade", cluster, "--yes", "--json", expect=1)
    assert time.monotonic() - began < 200  # it did not wait out the timeout for a service that had ended
    assert "ended without becoming ready" in ran.json["error"] and "downtime" not in ran.json
    assert "cannot log in with <hidden>" in ran.json["error"]
    assert "the way back to v2 is `etcdlift rollback`" in ran.json["state"]
    with open(ran.json["report"]) as report:
        assert "sesame" not in ran.out + ran.err + report.read()

    lift("rollback", cluster, "--yes")
    assert up.exists() and '"v2"' in config.read_text()

    lift("upgrade", cluster, "--yes", expect=1)
    mended.touch()
    downtime = lift("upgrade", cluster, "--yes", "--json").json["downtime"]
    assert downtime["to"] >= up.stat().st_mtime and '"v3"' in config.read_text()
