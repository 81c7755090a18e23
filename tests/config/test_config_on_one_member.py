import json
from contextlib import closing

import pytest

from etcdlift.cli.running import run_flow
from etcdlift.etcd.launch.discovery import discover_launch
from etcdlift.hosts import Host
from etcdlift.lab.binaries import etcd_folder
from etcdlift.run import member_restart
from etcdlift.spec.formats.certificates import Authority
from etcdlift.spec.hosts import ServiceManager
from etcdlift.spec.load import load_cluster
from tests.harness.interruptions import die

pytestmark = pytest.mark.slow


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
            patch.setattr(member_restart, "stop_member", die)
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
        assert not outcome.ok and outcome.to_json()["config_drift"]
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
        assert f"  ca-file: {folder}/ca.crt  # ours\n" in config.read_text()
        assert f"  trusted-ca-file: {folder}/ca.crt\n" in config.read_text()
        lift("config", lab.cluster_file)


def restart(lab):
    host = lab.hosts[0]
    if host.pid():
        host.stop()
    host.start()
    lab.wait_healthy()
