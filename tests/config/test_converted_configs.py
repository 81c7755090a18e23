"""Real releases, started on what convert-config makes of an OpenShift 3.x config."""

import re
import subprocess

import pytest

from etcdlift.base import Release
from etcdlift.etcd.config.convert import convert_env, convert_yaml
from etcdlift.etcd.config.rules import Target
from etcdlift.etcd.config.settings import SETTINGS
from etcdlift.lab.binaries import etcd_folder
from etcdlift.spec.formats.spelling import variable_name
from tests.harness.certificates import admits_strangers

pytestmark = pytest.mark.slow

VERSIONS = ["3.1", "3.2", "3.3", "3.4", "3.5"]
EXTRAS = {"debug": "false", "log-output": "stderr", "log-package-levels": "raft=INFO"}


def log_of_a_new_start(lab):
    host = lab.hosts[0]
    host.stop()
    seen = len(host.log())
    host.start()
    lab.wait_healthy()
    return host.log()[seen:]


@pytest.mark.parametrize("version", VERSIONS)
def test_each_release_starts_on_its_converted_config_and_demands_certificates(make_lab, version):
    lab = make_lab(members=1, keys=0, etcd=version)
    host, folder = lab.hosts[0], lab.hosts[0].etcd_config.parent
    target = Target(Release.parse(version), {"quota-backend-bytes": "4294967296"}, keep_v2=True)
    old = re.sub(r".*(CLIENT_CERT_AUTH|ENABLE_V2).*\n", "", host.etcd_config.read_text()).replace(
        "TRUSTED_", ""
    )
    old += "ETCD_WAL_DIR=\n" + "".join(f"{variable_name(flag)}={value}\n" for flag, value in EXTRAS.items())
    if version == "3.4":  # what the conversion prevents
        host.etcd_config.write_text(old)
        assert re.search("unrecognized .*ETCD_CA_FILE", log_of_a_new_start(lab)) and admits_strangers(host)

    host.etcd_config.write_text(convert_env(old, "old", "shell", target)[0])
    log = log_of_a_new_start(lab)
    assert "unrecognized" not in log and "ETCD_TRUSTED_CA_FILE" in log
    assert not admits_strangers(host)

    old = f"""\
name: {host.name}
data-dir: {host.data_dir}
listen-peer-urls: http://127.0.0.1:{host.peer_port}
listen-client-urls: {host.client_url}
advertise-client-urls: {host.client_url}
auto-compaction-retention: 1
log-output: stderr
client-transport-security:
  ca-file: {folder}/ca.crt
  cert-file: {folder}/server.crt
  key-file: {folder}/server.key
"""
    (folder / "etcd.yml").write_text(convert_yaml(old, "old", target)[0])
    host.launcher("etcd").write_text(f"exec '{host.binary}' --config-file '{folder}/etcd.yml'\n")
    assert "etcd.yml" in log_of_a_new_start(lab)
    assert not admits_strangers(host)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_table_knows_every_flag_of_each_release_and_none_that_it_dropped(version):
    release, program = Release.parse(version), etcd_folder(version) / "etcd"
    usage = subprocess.run([program, "--help"], capture_output=True, text=True)
    listed = set(re.findall(r"^\s+--([a-z][\w-]+)", usage.stdout + usage.stderr, re.M))
    assert len(listed) > 30
    assert {flag for flag in listed if flag not in SETTINGS or release < SETTINGS[flag].since} == set()
    for flag in (flag for flag, setting in SETTINGS.items() if setting.is_gone_on(release)):
        done = subprocess.run([program, f"--{flag}=1", "--version"], capture_output=True, text=True)
        assert "not defined" in done.stderr, flag
