"""The hops to a host, as `ssh -G` gives them. Nothing here connects."""

from pathlib import Path

import pytest

from etcdlift.hosts.ssh_config import hops_to
from etcdlift.spec.hosts import HostSpec

pytestmark = pytest.mark.usefixtures("ssh_on_path")


@pytest.fixture
def hops(tmp_path):
    def hops(config, **ssh):
        (tmp_path / "config").write_text(config)
        return hops_to(HostSpec(name="etcd1", ssh={"config_file": str(tmp_path / "config")} | ssh))

    return hops


@pytest.mark.parametrize(
    ("config", "ssh", "expected"),
    [
        ("Match final all\n  Port 7", {}, "etcd1:7"),
        ("HostName one  # rack 4\nPort 7 # moved", {}, "one:7"),
        ("Port 7", {"port": 8}, "etcd1:8"),
        ("Match user ops\n  Port 7", {"user": "ops"}, "etcd1:7"),
        ("\ufeffUseKeychain yes\r\nPort 7\r\n", {}, "etcd1:7"),
        ("Host a\n  ProxyJump none\nHost *\n  ProxyJump a", {}, "a:22 etcd1:22"),
        ("Ciphers arcfour\nIdentityFile /my keys/id\nPort 7", {}, "etcd1:7"),
        ("ProxyJump a", {}, "a:22 etcd1:22"),
        ("ProxyJump a,b", {}, "a:22 b:22 etcd1:22"),
        ("Host a\n  HostName real\nHost *\n  ProxyJump me@a:7", {}, "real:7 etcd1:22"),
        ("Host etcd1\n  ProxyJump ssh://me@a:7,[::1]:8,b", {}, "a:7 ::1:8 b:22 etcd1:22"),
        ("Host etcd1\n  ProxyJump b\nHost b\n  ProxyJump a", {}, "a:22 b:22 etcd1:22"),
        ("Host etcd1\n  ProxyJump a", {"jump": "none"}, "etcd1:22"),
        ("Host etcd1\n  ProxyJump a", {"jump": "b:7, ::1"}, "b:7 ::1:22 etcd1:22"),
        ("", {"jump": "etcd1:7"}, "etcd1:7 etcd1:22"),
    ],
)
def test_the_route(hops, config, ssh, expected):
    assert " ".join(f"{hop.host}:{hop.port}" for hop in hops(config, **ssh)) == expected


def test_a_config_with_comments_a_bastion_and_rhel_s_final_match(hops):
    config = (Path(__file__).parents[1] / "samples/ssh-config").read_text()
    assert [(hop.host, hop.port) for hop in hops(config)] == [("bastion", 22), ("192.0.2.11", 2222)]


def test_an_include_holds_only_inside_its_block(hops, tmp_path):
    (tmp_path / "other").write_text("Host *\n  Port 7\n")
    assert hops(f"Host other\n  Include {tmp_path}/other\n")[0].port == 22
    assert hops(f"Host etcd1\n  Include {tmp_path}/other\n")[0].port == 7


def test_the_files_in_home_are_read_whatever_their_permissions(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    for name, text in {"config": "Include mo*", "more": "\ufeffPort 7", "known_hosts": ""}.items():
        (tmp_path / ".ssh" / name).write_text(text)
        (tmp_path / ".ssh" / name).chmod(0o666)
    (hop,) = hops_to(HostSpec(name="etcd1"))
    assert hop.port == 7 and f"{tmp_path}/.ssh/known_hosts" in hop.known_hosts_files


def test_tokens_are_expanded(hops, tmp_path):
    (file := tmp_path / "ops at one").touch()
    path = f'"{tmp_path}/%r at %h"'
    config = f"HostName one\nIdentityFile {path}\nUserKnownHostsFile /absent {path}\nProxyCommand via %n %p"
    (hop,) = hops(config, user="ops")
    assert hop.identity_files == [str(file)] and str(file) in hop.known_hosts_files
    assert hop.proxy_command == "via etcd1 22"


@pytest.mark.parametrize(
    ("config", "ssh", "message"),
    [
        ("", {"jump": "-V"}, "not a host"),
        ("", {"jump": "me@-V"}, "not a host"),
        ("Host etcd1 b\n  ProxyJump a\nHost a\n  ProxyJump b", {}, "circle"),
        ("Port many", {}, "line 1"),
    ],
)
def test_wrong_settings_are_refused(hops, config, ssh, message):
    with pytest.raises(ValueError, match=message):
        hops(config, **ssh)


def test_without_ssh_only_the_cluster_file_counts(hops, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    found = hops("HostName one", user="ops", port=7, known_hosts="known", jump="me@a")
    assert [(hop.user, hop.host, hop.port) for hop in found] == [("me", "a", 22), ("ops", "etcd1", 7)]
    with pytest.raises(ValueError, match="install OpenSSH"):
        hops("HostName one")
