import urllib.request
from ssl import create_default_context

import pytest

from etcdlift.base import Release
from etcdlift.etcd.config.convert import fresh_config
from etcdlift.run import node_restart
from etcdlift.spec.formats.env_file import parse_env
from etcdlift.spec.formats.spelling import from_variables
from etcdlift.spec.formats.yaml_text import read_yaml
from tests.harness.cluster_file import set_in_cluster_file
from tests.harness.interruptions import die

pytestmark = pytest.mark.live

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


class TestOpenShift:
    """One cluster, in order: from drifted to converged."""

    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, make_module_lab):
        lab = make_module_lab(profile="openshift", keys=10, writer_rate=0)
        set_in_cluster_file(lab, {("nodes", "batch_size"): 2})
        yield lab
        lab.down()

    def test_drift_is_shown_for_each_host_with_the_source_of_each_version(self, lab, lift):
        before = configs(lab)
        report = lift("config", lab.cluster_file, "--json", expect=3).json
        assert {entry["path"] for entry in report["config_drift"]} == set(map(str, before))
        assert "-ETCD_PEER_CA_FILE=" in report["config_drift"][0]["diff"]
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
            (aside,) = host.etcd_config.parent.glob(".etcd.conf.etcdlift-*[0-9]")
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

    def test_a_rollback_puts_the_old_files_back(self, lab, lift):
        lift("rollback", lab.cluster_file, "--yes")
        assert [overrides(host) for host in lab.hosts] == [None, {"qps": 7}, None]
        assert all("ETCD_PEER_CA_FILE" in host.etcd_config.read_text() for host in lab.hosts)
        assert all(lab.healthy(host) and host.pid("origin-node") for host in lab.hosts)
