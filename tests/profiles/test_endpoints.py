"""The proof that a client's config leads to this cluster and to v3, on real etcds and a real v2 proxy."""

import subprocess

import pytest

from etcdlift.cluster import Findings
from etcdlift.cluster.endpoints import check_endpoints
from etcdlift.lab.host import wait_for
from etcdlift.lab.provision import write_certificate
from etcdlift.operations.upgrade.plan import make_plan
from etcdlift.spec.formats.certificates import Authority
from tests.harness.applications import add_client, free_port
from tests.harness.cluster_file import configure
from tests.harness.engine import open_cluster

pytestmark = pytest.mark.live


def lab_with_client(make, **options):
    lab = make(members=1, profile="kubernetes", keys=5, **options)
    add_client(lab, "app", "exec sleep 9999", lab.folder / "config")
    return lab


@pytest.fixture(scope="module")
def plain(make_module_lab):
    return lab_with_client(make_module_lab, tls=False)


@pytest.fixture(scope="module")
def secure(make_module_lab):
    return lab_with_client(make_module_lab)


@pytest.fixture(scope="module")
def v2_proxy(plain):
    host, url, log = plain.hosts[0], f"http://127.0.0.1:{free_port()}", plain.folder / "proxy.log"
    flags = [f"--listen-client-urls={url}", f"--initial-cluster={host.name}={host.peer_url}"]
    command = [host.binary, "--proxy=on", f"--data-dir={plain.folder}/proxy", *flags]
    with open(log, "w") as output, subprocess.Popen(command, stderr=output, env={}) as proxy:
        try:
            wait_for(lambda: "endpoints found" in log.read_text(), "the proxy")
            yield url
        finally:
            proxy.kill()


def found(lab, config, profile="kubernetes"):
    (lab.folder / "config").write_text(config)
    with open_cluster(configure(lab, profile=profile)) as cluster:
        check_endpoints(cluster.clients, cluster.members[0], findings := Findings())
    assert findings.checked == ["endpoints"]
    return [f"{finding.level}: {finding.message}" for finding in findings.all]


def flags(url, **files):
    return " ".join([f"--etcd-servers={url}", *(f"--etcd-{use}file={path}" for use, path in files.items())])


def test_a_v2_proxy_is_refused_by_the_plan_even_beside_a_good_address(plain, v2_proxy):
    urls = f"{plain.hosts[0].client_url},{v2_proxy}"
    (plain.folder / "config").write_text(f"{flags(urls)} --insecure-port={free_port()}")
    with open_cluster(configure(plain, profile="kubernetes")) as cluster:
        (error,) = make_plan(cluster, None, None).findings.errors
    assert error.message.startswith(f"{v2_proxy} in --etcd-servers speaks v2 and not v3")
    assert (error.check, error.host) == ("endpoints", "app")


def test_patroni_may_use_a_v2_proxy_since_that_passes_on_the_json_gateway(plain, v2_proxy):
    assert found(plain, f"etcd: {{proxy: '{v2_proxy}'}}", "patroni") == []


def test_another_cluster_is_refused_through_grpc_and_through_the_gateway(plain, secure):
    url = plain.hosts[0].client_url
    for config, profile in ((flags(url), "kubernetes"), (f"etcd: {{url: '{url}'}}", "patroni")):
        (said,) = found(secure, config, profile)
        assert said.startswith(f"error: {url}") and "leads to another etcd cluster" in said


def test_the_clients_own_certificates_are_used(secure):
    url, stranger = secure.hosts[0].client_url, secure.folder / "stranger"
    assert found(secure, flags(url, **secure.tls)) == []
    write_certificate(stranger, Authority.create("another CA"), "app")
    (said,) = found(secure, flags(url, **secure.tls | {"cert": f"{stranger}.crt", "key": f"{stranger}.key"}))
    assert said.startswith("error") and "does not answer from this host" in said
    (said,) = found(secure, flags(url, **secure.tls | {"key": f"{stranger}.gone"}))
    assert said.startswith("error") and "there is no file" in said


def test_a_config_that_does_not_spell_the_address_out_is_refused_as_unproved(plain):
    (said,) = found(plain, flags("${SERVERS}"))
    assert said.startswith("error: its way to etcd is not proved")
