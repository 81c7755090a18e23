import json
import urllib.request
from contextlib import closing
from ssl import create_default_context

import pytest

from etcdlift.cli.running import run_flow
from etcdlift.cluster import node_restart, rolling
from etcdlift.cluster.launch import discover_launch
from etcdlift.config.convert import fresh_config
from etcdlift.config.env_file import parse_env
from etcdlift.config.spelling import from_variables
from etcdlift.config.yaml_edit import set_values
from etcdlift.config.yaml_text import read_yaml
from etcdlift.errors import Stopped
from etcdlift.etcd.release import Release
from etcdlift.lab.binaries import etcd_folder
from etcdlift.membership.certificates import Authority
from etcdlift.remote.host import Host
from etcdlift.spec.hosts import ServiceManager
from etcdlift.spec.load import load_cluster

OVERRIDES = {
    "acceptContentTypes": "application/vnd.kubernetes.protobuf,application/json",
    "contentType": "application/vnd.kubernetes.protobuf",
    "burst": 200,
    "qps": 100,
}


def configs(lab):
    return {path: path.read_bytes() for host in lab.hosts for path in (host.etcd_config, host.node_config)}


def pids(lab):
    return [(host.pid(), host.pid("origin-node")) for host in lab.hosts]


def overrides(host):
    return read_yaml(host.node_config.read_text(), "node").get("masterClientConnectionOverrides")


def edit_cluster(lab, values):
    lab.cluster_file.write_text(set_values(lab.cluster_file.read_text(), "cluster", values))


def die(*_):
    raise Stopped("as if killed")


class TestOpenShift:
    """One cluster, in order: from drifted to converged."""

    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, make_module_lab):
        lab = make_module_lab(profile="openshift", keys=10, writer_rate=0)
        edit_cluster(lab, {("nodes", "batch_size"): 2})
        yield lab
        lab.down()

    def test_drift_is_shown_for_each_host_with_the_source_of_each_version(self, lab, lift):
        before = configs(lab)
        report = lift("config", lab.cluster_file, "--json", expect=3).json
        assert {entry["path"] for entry in report["config_drift"]} == set(map(str, before))
        assert "-ETCD_CA_FILE=" in report["config_drift"][0]["diff"]
        sources = [v["source"] for v in report["versions"] if v["program"] == "openshift"]
        assert [source.startswith("IMAGE_VERSION") for source in sources] == [False, False, True]
        assert {v["version"] for v in report["versions"]} == {"3.2.21", "3.6.1"}
        lift("config", lab.cluster_file, "--apply", expect=2)  # no terminal, and no --yes
        assert configs(lab) == before

    @pytest.mark.parametrize("command", [["config"], ["config", "--apply", "--yes"], ["upgrade", "--yes"]])
    def test_a_node_with_no_version_stops_the_run_and_is_named(self, lab, lift, command):
        sysconfig = lab.hosts[2].sysconfig_dir / "origin-node"
        text, before = sysconfig.read_text(), configs(lab)
        sysconfig.write_text(text.replace("IMAGE_VERSION", "#IMAGE_VERSION"))
        try:
            ran = lift(*command, lab.cluster_file, expect=2)
        finally:
            sysconfig.write_text(text)
        assert f"{lab.hosts[2].name}: cannot tell this node's OpenShift version" in ran.err
        assert configs(lab) == before

    def test_a_node_that_rejects_its_config_gets_the_old_one_and_later_batches_wait(self, lab, lift):
        first = lab.hosts[0]
        launcher = first.launcher("origin-node")
        script = launcher.read_text()
        launcher.write_text(f"grep -q Overrides '{first.node_config}' && echo bad config && exit 1\n{script}")
        ran = lift("config", lab.cluster_file, "--apply", "--yes", expect=1)
        launcher.write_text(script)
        assert "origin-node did not stay up" in ran.err and "bad config" in ran.err
        assert [overrides(host) for host in lab.hosts] == [None] * 3
        assert all(host.pid("origin-node") for host in lab.hosts)

    def test_every_node_gets_the_overrides_even_after_a_kill_before_its_restart(self, lab, lift, monkeypatch):
        own = lab.hosts[1].node_config
        own.write_text(own.read_text() + "masterClientConnectionOverrides:\n  qps: 7  # ours\n")
        before = [node for _, node in pids(lab)]
        with monkeypatch.context() as patch:
            patch.setattr(node_restart, "_restart", die)
            lift("config", lab.cluster_file, "--apply", "--yes", expect=1)
        assert [bool(overrides(host)) for host in lab.hosts] == [True, True, False]
        lift("config", lab.cluster_file, "--apply", "--yes")
        assert [overrides(host) for host in lab.hosts] == [OVERRIDES, OVERRIDES | {"qps": 7}, OVERRIDES]
        assert all(node and node not in before for _, node in pids(lab))

    def test_an_upgraded_config_equals_a_fresh_one_and_still_demands_certificates(self, lab):
        for host in lab.hosts:
            (aside,) = host.etcd_config.parent.glob(".etcd.conf.etcdlift-*")
            site = from_variables(parse_env(aside.read_text(), "old", "shell").values)
            assert "ca-file" in site
            fresh = fresh_config(site, Release(3, 2), "shell", {"quota-backend-bytes": "4294967296"})
            assert host.etcd_config.read_text() == fresh
            assert "client-cert-auth = true" in host.log()
            trust = create_default_context(cafile=host.etcd_config.parent / "ca.crt")
            with pytest.raises(OSError, match=r"(?i)certificate|EOF|reset"):
                urllib.request.urlopen(f"{host.client_url}/version", context=trust, timeout=30)

    def test_a_second_run_changes_nothing(self, lab, lift):
        before = configs(lab), pids(lab)
        lift("config", lab.cluster_file)
        assert lift("config", lab.cluster_file, "--apply", "--yes", "--json").json["summary"] == "No drift."
        assert (configs(lab), pids(lab)) == before


class TestOneMember:
    @pytest.fixture(scope="class")
    @classmethod
    def shared(cls, make_module_lab):
        lab = make_module_lab(members=1, keys=1)
        host = lab.hosts[0]
        return lab, {
            path: path.read_text() for path in (host.etcd_config, host.launcher("etcd"), lab.cluster_file)
        }

    @pytest.fixture
    def lab(self, shared):
        lab, originals = shared
        before = lab.hosts[0].pid()
        yield lab
        for path, text in originals.items():
            path.write_text(text)
        if lab.hosts[0].pid() != before:
            restart(lab)

    def test_a_member_that_does_not_come_back_gets_its_old_file_again(self, lab, lift):
        host = lab.hosts[0]
        old, launcher = host.etcd_config.read_bytes(), host.launcher("etcd")
        launcher.write_text(f"grep -q TRUSTED '{host.etcd_config}' && exit 1\n{launcher.read_text()}")
        assert "has its old files back" in lift("config", lab.cluster_file, "--apply", "--yes", expect=1).err
        assert host.etcd_config.read_bytes() == old and lab.healthy(host)

    def test_a_kill_between_edit_and_restart_is_made_up_for(self, lab, lift, monkeypatch):
        host = lab.hosts[0]
        before = host.pid()
        with monkeypatch.context() as patch:
            patch.setattr(rolling, "stop_member", die)
            lift("config", lab.cluster_file, "--apply", "--yes", expect=1)
        assert "TRUSTED" in host.etcd_config.read_text() and host.pid() == before
        assert "until a restart" in json.dumps(lift("config", lab.cluster_file, "--json").json["findings"])
        lift("config", lab.cluster_file, "--apply", "--yes")
        assert host.pid() not in (before, None)

    def test_a_restart_that_would_move_the_data_directory_is_refused(self, lab, lift):
        host = lab.hosts[0]
        host.etcd_config.write_text(host.etcd_config.read_text().replace("/var/lib/etcd/", "/var/lib/new/"))
        before = host.pid()
        assert "could lose the member" in lift("config", lab.cluster_file, "--apply", "--yes", expect=2).err
        assert host.pid() == before

    def test_without_a_manager_the_process_is_found_by_its_program(self, lab):
        spec = load_cluster(lab.cluster_file).etcd_hosts[0]
        manager = ServiceManager(kind="commands", start="false", stop="false", status="true")
        spec = spec.model_copy(update={"service_manager": manager})
        with closing(Host(spec)) as host:
            assert discover_launch(host, spec).pid == lab.hosts[0].pid()

    def test_the_flow_only_looks_unless_told_to_apply(self, lab, prefect_server):
        before = lab.hosts[0].etcd_config.read_bytes()
        outcome = run_flow("config", str(lab.cluster_file), approved=True)
        assert not outcome.ok and outcome.data["config_drift"]
        assert lab.hosts[0].etcd_config.read_bytes() == before

    def test_a_stopped_member_with_no_data_still_has_its_facts(self, lab, lift):
        host = lab.hosts[0]
        host.stop()
        away = host.data_dir.rename(host.data_dir.with_name("away"))
        try:
            versions = lift("config", lab.cluster_file, "--json", expect=3).json["versions"]
        finally:
            away.rename(host.data_dir)
        assert [(v["program"], v["source"]) for v in versions] == [("etcd, installed", str(host.binary))]

    def test_a_restart_does_not_slip_in_a_program_that_was_replaced_on_disk(self, lab, lift):
        host = lab.hosts[0]
        before, running = host.pid(), host.binary.rename(host.binary.with_name("kept"))
        host.binary.symlink_to(etcd_folder("3.3") / "etcd")
        try:
            ran = lift("config", lab.cluster_file, "--apply", "--yes", expect=2)
        finally:
            running.replace(host.binary)
        assert "it runs etcd 3.2.21, and would restart as 3.3" in ran.err and host.pid() == before

    def test_old_and_new_ca_files_are_both_still_trusted(self, lab, lift):
        host = lab.hosts[0]
        folder = host.etcd_config.parent
        old, other = (folder / "ca.crt").read_bytes(), Authority.create("other").pair.cert
        (folder / "other.crt").write_bytes(other)
        host.etcd_config.write_text(
            f"{host.etcd_config.read_text()}ETCD_PEER_TRUSTED_CA_FILE={folder}/other.crt\n"
        )
        lift("config", lab.cluster_file, "--apply", "--yes")
        assert (folder / "etcd-peer-trusted-cas.crt").read_bytes() == other + old
        assert f"trusted-ca = {folder}/etcd-peer-trusted-cas.crt" in host.log()

    def test_a_yaml_config_is_found_from_the_command_line_and_converged(self, lab, lift):
        host = lab.hosts[0]
        folder, config = host.etcd_config.parent, host.etcd_config.with_name("etcd.yml")
        config.write_text(
            f"name: {host.name}\ndata-dir: {host.data_dir}\nlisten-peer-urls: http://127.0.0.1:{host.peer_port}\n"
            f"listen-client-urls: {host.client_url}\nadvertise-client-urls: {host.client_url}\n"
            f"client-transport-security:\n  ca-file: {folder}/ca.crt  # ours\n"
            f"  cert-file: {folder}/server.crt\n  key-file: {folder}/server.key\n"
        )
        host.launcher("etcd").write_text(f"exec '{host.binary}' --config-file '{config}'\n")
        restart(lab)
        lift("config", lab.cluster_file, "--apply", "--yes")
        assert f"  trusted-ca-file: {folder}/ca.crt  # ours\n" in config.read_text()
        assert "  client-cert-auth: true\n" in config.read_text()
        lift("config", lab.cluster_file)


def restart(lab):
    host = lab.hosts[0]
    if host.pid():
        host.stop()
    host.start()
    lab.wait_healthy()
