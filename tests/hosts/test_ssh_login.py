"""Logging in to real OpenSSH servers: host keys, ssh_config, jump hosts and keys."""

import os
import socket
import subprocess

import pytest
from ruamel.yaml import YAML

from etcdlift.base import Refused, Unreachable
from etcdlift.lab.binaries import openssh_program
from etcdlift.lab.ssh import own_account
from etcdlift.spec.credentials import SshSecrets
from tests.hosts.reach import logins, reached

pytestmark = pytest.mark.live


@pytest.fixture
def known(lab):
    """The known_hosts entries of the host and of the jump host, each as (name, key)."""
    return [line.split(" ", 1) for line in (lab.folder / "ssh/known_hosts").read_text().splitlines()]


@pytest.mark.parametrize("faulty", ["etcd1", "etcd2"])
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("", "unknown host key"),
        ("{name} {other_key}", "has changed"),
        ("{name} {key}\n@revoked * {key}", "unknown host key"),
        ("[127.0.0.*]:{port},!{name} {key}", "unknown host key"),
    ],
)
def test_an_untrusted_key_is_refused_before_login_on_any_hop(
    lab, log_in, save, known, faulty, entry, message
):
    (name, key), other = known if faulty == "etcd1" else reversed(known)
    port, before = lab.host(faulty).ssh_port, logins(lab, faulty)
    text = " ".join(other) + "\n" + entry.format(name=name, key=key, other_key=other[1], port=port)
    with pytest.raises(Refused, match=message) as caught:
        reached(log_in(known_hosts=save("known", text), jump="etcd2"))
    assert f":{port}" in str(caught.value) and "SHA256:" in str(caught.value)
    assert logins(lab, faulty) == before


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff{name} {key}\r\n",
        "# a comment\n\nnot a key\n  other,{name}\t{key} its comment",
        "[127.0.0.?]:* {key}\n",
        "{name} {other_key}\n{name} {key}\n",
        "{name} {key}\n{name} {other_key}\n",
    ],
)
def test_known_hosts_is_read_as_openssh_reads_it(log_in, save, known, text):
    text = text.format(name=known[0][0], key=known[0][1], other_key=known[1][1])
    assert reached(log_in(known_hosts=save("known", text))) == "etcd1"


def test_hashed_host_names_are_found(log_in, save, known):
    file = save("known", " ".join(known[0]) + "\n")
    subprocess.run([openssh_program("ssh-keygen"), "-H", "-f", file], check=True, capture_output=True)
    assert reached(log_in(known_hosts=file)) == "etcd1"


def test_ssh_config_cannot_turn_host_key_checks_off(lab, log_in, save):
    text = f"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nInclude {lab.folder}/ssh/config\n"
    with pytest.raises(Refused, match="unknown host key"):
        reached(log_in(config_file=save("config", text)))


def test_ssh_config_gives_includes_aliases_and_jump_hosts(lab, log_in, save, known):
    known_hosts = save("known hosts", f"member {known[0][1]}\n{' '.join(known[1])}\n")
    text = (
        f'\ufeffUserKnownHostsFile "{known_hosts}"\r\n'
        f"Host elsewhere\r\n  Include {save('unused', 'Port 1')}\r\n"
        "Host etcd1\r\n  ProxyJump etcd2\r\n  HostKeyAlias member\r\n"
        f"Host *\r\nInclude {lab.folder}/ssh/conf?g\r\n"
    )
    before = logins(lab, "etcd2")
    assert reached(log_in(config_file=save("config", text))) == "etcd1"
    assert logins(lab, "etcd2") == before + 1


def test_a_proxy_command_carries_the_connection(lab, log_in, save):
    config = lab.folder / "ssh/config"
    text = f"ProxyCommand ssh -F '{config}' -W %h:%p etcd2 2>/dev/null\nInclude {config}\n"
    before = logins(lab, "etcd2")
    assert reached(log_in(config_file=save("config", text))) == "etcd1"
    assert logins(lab, "etcd2") == before + 1


def test_the_labs_cluster_file_needs_no_ssh_program(lab, log_in, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    ssh = YAML(typ="safe").load(lab.cluster_file)["ssh"] | {"port": lab.hosts[0].ssh_port}
    assert reached(log_in("127.0.0.1", **ssh)) == "etcd1"
    with pytest.raises(Refused, match="install OpenSSH"):
        reached(log_in("127.0.0.1", **ssh | {"known_hosts": ssh["config_file"]}))


def test_an_ssh_config_that_includes_itself_is_refused(log_in, save, tmp_path):
    with pytest.raises(Refused, match="Include"):
        reached(log_in(config_file=save("config", f"Include {tmp_path}/config\n")))


@pytest.mark.parametrize("setting", ["config_file", "identity_file", "known_hosts"])
def test_a_missing_local_file_is_named(log_in, tmp_path, setting):
    with pytest.raises(Refused, match=f"no file {tmp_path}/absent"):
        reached(log_in(**{setting: str(tmp_path / "absent")}))


def test_a_key_with_a_passphrase_works_from_a_file_and_from_a_block(lab, log_in, save):
    key = save("key", (lab.folder / "ssh/id_ed25519").read_text())
    os.chmod(key, 0o600)
    subprocess.run(
        [openssh_program("ssh-keygen"), "-qp", "-a1", "-N", "open up", "-f", key],
        check=True,
        capture_output=True,
    )
    bare = {
        "name": "127.0.0.1",
        "port": lab.hosts[0].ssh_port,
        "user": own_account().pw_name,
        "config_file": save("config", ""),
        "known_hosts": str(lab.folder / "ssh/known_hosts"),
    }
    with pytest.raises(Refused, match="ETCDLIFT_SSH_PASSPHRASE"):
        reached(log_in(identity_file=key, **bare))
    assert reached(log_in(identity_file=key, secrets=SshSecrets(passphrase="open up"), **bare)) == "etcd1"
    with open(key) as file:
        assert reached(log_in(secrets=SshSecrets(private_key=file.read(), passphrase="open up"), **bare))


def test_a_refused_login_is_no_passing_fault(log_in):
    with pytest.raises(Refused, match="login as nobody-here@"):
        reached(log_in(user="nobody-here"))


@pytest.mark.parametrize("jump", [None, "etcd2"])
@pytest.mark.parametrize("listening", [False, True])
def test_a_closed_or_silent_port_is_unreachable(log_in, listening, jump):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        with pytest.raises(Unreachable, match="etcd1: unreachable over SSH"):
            reached(log_in(port=port.getsockname()[1], jump=jump, connect_timeout=1))
