"""Which URLs are dialled for a member, and what happens where its settings cannot be read."""

from contextlib import closing, contextmanager

import pytest

from etcdlift.base import Refused, keep_trying
from etcdlift.etcd.launch.discovery import discover_launch
from etcdlift.hosts import Host
from etcdlift.spec.formats.certificates import Authority
from etcdlift.spec.hosts import ServiceManager
from etcdlift.spec.load import load_cluster
from tests.harness.engine import open_cluster

pytestmark = pytest.mark.slow

POD = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - command: [etcd, --data-dir=/var/lib/etcd]\n"
STOPPED = ServiceManager(kind="commands", start="false", stop="false", status="false")


@pytest.fixture(scope="module")
def lab(make_module_lab):
    return make_module_lab(
        members=1, keys=3, tls=False, etcd="3.5", spare=1, etcd_settings={"enable-v2": "true"}
    )


def found(lab, **changes):
    """Only looks at the host: nothing is dialled."""
    spec = load_cluster(lab.cluster_file).etcd_hosts[0].model_copy(update=changes)
    with closing(Host(spec)) as host:
        return discover_launch(host, spec)


@contextmanager
def stopped(lab):
    lab.hosts[0].stop()
    try:
        yield
    finally:
        lab.hosts[0].start()
        lab.wait_healthy()


@pytest.mark.parametrize(
    ("name", "text", "fact"),
    [
        ("pod.yaml", POD, "static pod"),
        ("other.yaml", "colour: green\n", "no etcd setting"),
        ("partial.conf", "ETCD_NAME=a\nETCD_DATA_DIR=/srv/a\n", "listen-client-urls"),
        ("partial.conf", "ETCD_NAME=a\nETCD_LISTEN_CLIENT_URLS=http://127.0.0.1:1\n", "data-dir"),
    ],
)
def test_no_default_stands_in_for_a_setting_that_was_not_read(lab, tmp_path, name, text, fact):
    (tmp_path / name).write_text(text)
    with stopped(lab), pytest.raises(Refused, match=fact) as refusal:
        _ = found(lab, config=str(tmp_path / name), config_format=None).client_url
    assert refusal.value.host == "etcd1" and refusal.value.advice


def test_a_yaml_config_that_the_running_etcd_does_not_read_is_refused(lab, tmp_path):
    (tmp_path / "etcd.yaml").write_text("name: a\ndata-dir: /srv/a\n")
    with pytest.raises(Refused, match="does not read"):
        found(lab, config=str(tmp_path / "etcd.yaml"), config_format=None)


def test_a_config_file_that_only_the_process_names_is_read(lab):
    host = lab.hosts[0]
    config, launcher = host.etcd_config.with_name("etcd.yml"), host.launcher("etcd").read_text()
    config.write_text(
        f"name: {host.name}\ndata-dir: {host.data_dir}\nlisten-peer-urls: {host.peer_url}\n"
        f"listen-client-urls: {host.client_url}\nadvertise-client-urls: {host.client_url}\n"
    )
    try:
        with stopped(lab):
            host.launcher("etcd").write_text(f"ETCD_CONFIG_FILE='{config}' exec '{host.binary}'\n")
        launch = found(lab)
        assert (launch.client_url, launch.config) == (host.client_url, str(config))
    finally:
        with stopped(lab):
            host.launcher("etcd").write_text(launcher)


def test_another_etcd_is_not_taken_for_a_stopped_member(lab):
    assert found(lab, service_manager=STOPPED).pid is None


@pytest.mark.parametrize(
    ("grpc", "http", "advertised"),
    [
        ("http://127.0.0.1:{a}", "http://127.0.0.1:{b}", "http://127.0.0.1:{a}"),
        ("http://[::1]:{a}", "", "http://[::1]:{a}"),
        ("https://[::1]:{a}", "", "https://[::1]:{a}"),
        ("http://[::1]:{a}", "https://[::1]:{b}", "https://[::1]:{b}"),
    ],
)
def test_both_apis_are_reached_on_their_own_urls(lab, lift, tmp_path, grpc, http, advertised):
    host, authority = lab.hosts[0], Authority.create("test")
    server = authority.issue("etcd", ["::1", "127.0.0.1"])
    (tmp_path / "ca").write_bytes(authority.pair.cert)
    (tmp_path / "pair").write_bytes(server.cert + server.key)
    settings = f"ETCD_LISTEN_CLIENT_URLS='{grpc}'\nETCD_LISTEN_CLIENT_HTTP_URLS='{http}'\n"
    settings += f"ETCD_ADVERTISE_CLIENT_URLS='{advertised}'\nETCD_TRUSTED_CA_FILE={tmp_path}/ca\n"
    settings += f"ETCD_CERT_FILE={tmp_path}/pair\nETCD_KEY_FILE={tmp_path}/pair\n"
    before = host.etcd_config.read_text()
    host.stop()
    host.etcd_config.write_text(before + settings.format(a=host.client_port, b=lab.spares[0].client_port))
    host.start()
    try:
        with open_cluster(lab.cluster_file) as cluster:
            api = cluster.members[0].api
            assert keep_trying(api.v3.status, 10).release.series == (3, 5)
            assert keep_trying(api.v2.index, 10) > 3
        assert lift("backup", lab.cluster_file, "--json").json["backup"]["id"]
    finally:
        with stopped(lab):
            host.etcd_config.write_text(before)
