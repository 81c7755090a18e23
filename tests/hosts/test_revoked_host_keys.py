"""ssh_config's RevokedHostKeys, on a real sshd."""

import subprocess
from contextlib import closing

import pytest

from etcdlift.base import Refused
from etcdlift.hosts import Host
from etcdlift.lab.binaries import openssh_program
from etcdlift.spec.hosts import HostSpec

pytestmark = pytest.mark.slow


def test_a_revoked_host_key_is_refused_although_it_is_known(make_lab, ssh_on_path, tmp_path, monkeypatch):
    lab, keygen = make_lab(members=1, keys=0, tls=False), openssh_program("ssh-keygen")
    (tmp_path / "ssh-keygen").symlink_to(keygen)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    config = tmp_path / "config"
    config.write_text(f"RevokedHostKeys {tmp_path}/revoked\n{(lab.folder / 'ssh/config').read_text()}")

    def log_in():
        with closing(Host(HostSpec(name="etcd1", ssh={"config_file": str(config), "sudo": False}))) as host:
            return host.run("echo reached", "look").text

    with pytest.raises(Refused, match="there is no file"):
        log_in()
    known = (lab.folder / "ssh/known_hosts").read_text().splitlines()
    (tmp_path / "own").write_text("".join(f"{' '.join(line.split()[1:3])}\n" for line in known))
    subprocess.run([keygen, "-q", "-N", "", "-t", "ed25519", "-f", tmp_path / "other"], check=True)
    for as_list in (["cp", "{keys}", "revoked"], [keygen, "-q", "-k", "-f", "revoked", "{keys}"]):
        subprocess.run([str(word).format(keys="other.pub") for word in as_list], cwd=tmp_path, check=True)
        assert log_in() == "reached"
        subprocess.run([str(word).format(keys="own") for word in as_list], cwd=tmp_path, check=True)
        with pytest.raises(Refused, match="is revoked"):
            log_in()
