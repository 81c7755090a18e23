"""A host's setting wins over its group's, from a file and from a saved block."""

import os
from uuid import uuid4

import pytest

from etcdlift.spec.load import load_cluster
from tests.harness.prefect_api import Api

pytestmark = pytest.mark.live

FILE = """
name: a
ssh: {user: ops, jump: gate, connect_timeout: 60, command_timeout: 60}
etcd:
  state_dir: /srv/lift
  service: etcd2
  ssh: {command_timeout: 600}
  tls: {ca: /ca, cert: /cert}
  service_manager: {kind: supervisor, supervisorctl: ctl}
  hosts:
    - plain
    - name: own
      state_dir: /var/lib/etcdlift
      service: null
      ssh: {jump: null, connect_timeout: 15}
      tls: {cert: null}
      service_manager: {kind: systemd}
    - {name: part, service_manager: {supervisorctl: supervisorctl}, state_dir: , ssh: }
    - {name: logs, service_manager: {logs: tail}}
  new_hosts: [{name: new, state_dir: /var/lib/etcdlift}]
masters: {services: [a], hosts: [{name: own, services: null}]}
applications:
  - {name: db, profile: patroni, state_dir: /db, hosts: [db1, {name: db2, state_dir: /var/lib/etcdlift}]}
  - {name: mail, prefixes: [/mail], ssh: {connect_timeout: 15}, hosts: [db1]}
nodes: {config: /node.yaml, hosts: [plain, {name: own, config: /etc/origin/node/node-config.yaml}]}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "c.yaml").write_text(FILE)
    return tmp_path / "c.yaml"


@pytest.fixture
def name(prefect_server):
    return f"t-{uuid4().hex[:8]}"


def hosts(spec):
    every = [*spec.etcd_hosts, *spec.new_etcd_hosts, *spec.client_hosts, *spec.node_hosts]
    return [host.model_dump() for host in every]


def replace_data(server, block, data):
    api = Api(server, os.environ.get("PREFECT_API_AUTH_STRING"))
    body = {"data": data, "merge_existing_data": False}
    api.http.patch(f"/block_documents/{block}", json=body).raise_for_status()


def test_a_hosts_value_wins_although_it_equals_the_default(file):
    spec = load_cluster(file)
    plain, own, part, _ = spec.etcd_hosts
    assert (own.state_dir, own.service) == ("/var/lib/etcdlift", None)
    assert (own.ssh.user, own.ssh.jump, own.ssh.connect_timeout) == ("ops", None, 15)
    assert (own.tls.ca, own.tls.cert, own.service_manager.kind) == ("/ca", None, "systemd")
    assert (plain.state_dir, plain.service, plain.service_manager.kind) == (
        "/srv/lift",
        "etcd2",
        "supervisor",
    )
    assert (plain.ssh.jump, plain.ssh.connect_timeout, plain.ssh.command_timeout) == ("gate", 60, 600)
    assert (part.service_manager.kind, part.service_manager.supervisorctl) == ("supervisor", "supervisorctl")
    assert (part.state_dir, part.ssh) == (plain.state_dir, plain.ssh)
    assert (spec.new_etcd_hosts[0].state_dir, spec.client_hosts[0].services) == ("/var/lib/etcdlift", None)
    assert [node.config for node in spec.node_hosts] == ["/node.yaml", "/etc/origin/node/node-config.yaml"]


def test_a_block_means_what_its_file_does_however_often_it_is_saved(file, name):
    from etcdlift.blocks import EtcdCluster
    from etcdlift.blocks.cluster import load_cluster_block
    from etcdlift.spec.formats.yaml_text import read_yaml

    for make in (
        lambda: EtcdCluster.from_file(file),
        lambda: EtcdCluster.load(name),
        lambda: EtcdCluster.from_spec(load_cluster_block(name)),
        lambda: EtcdCluster(**read_yaml(FILE.replace(", state_dir: , ssh: ", ""), "f")),
    ):
        make().save(name, overwrite=True)
        assert load_cluster_block(name).etcd_hosts[1].state_dir == "/var/lib/etcdlift"
        assert hosts(load_cluster_block(name)) == hosts(load_cluster(file))

    file.write_text(FILE.replace("      state_dir: /var/lib/etcdlift\n", ""))
    EtcdCluster.from_file(file).save(name, overwrite=True)
    assert load_cluster_block(name).etcd_hosts[1].state_dir == "/srv/lift"


def test_a_block_that_was_saved_with_every_field_and_no_overrides_keeps_its_meaning(
    file, name, prefect_server
):
    from etcdlift.blocks import EtcdCluster
    from etcdlift.blocks.cluster import load_cluster_block

    saved = EtcdCluster(name="a").save(name)
    replace_data(prefect_server, saved, load_cluster(file).model_dump(mode="json", exclude={"format"}))
    for _ in range(2):
        plain, own, part, logs = load_cluster_block(name).etcd_hosts
        assert (plain.state_dir, plain.ssh.jump, plain.ssh.command_timeout) == ("/srv/lift", "gate", 60)
        assert {host.model_copy(update={"name": "plain"}) for host in (own, part)} == {plain}
        assert (logs.service_manager.kind, logs.service_manager.logs) == ("systemd", "tail")
        EtcdCluster.load(name).save(name, overwrite=True)


def test_a_block_that_holds_only_what_was_typed_is_read_like_a_file(name, prefect_server):
    from etcdlift.blocks import EtcdCluster
    from etcdlift.blocks.cluster import load_cluster_block

    etcd = {"state_dir": "/srv/lift", "hosts": ["plain", {"name": "own", "state_dir": "/var/lib/etcdlift"}]}
    replace_data(prefect_server, EtcdCluster(name="a").save(name), {"name": "a", "etcd": etcd})
    assert [h.state_dir for h in load_cluster_block(name).etcd_hosts] == ["/srv/lift", "/var/lib/etcdlift"]
