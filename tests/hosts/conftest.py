"""A lab whose hosts these tests log in to."""

import pytest

from etcdlift.hosts import Host
from etcdlift.spec.hosts import HostSpec


@pytest.fixture(scope="module")
def lab(make_module_lab):
    """etcd1 is the host to reach, and etcd2 the jump host."""
    return make_module_lab(members=1, spare=1, keys=0, tls=False)


@pytest.fixture
def log_in(lab, ssh_on_path):
    hosts = []

    def log_in(name="etcd1", secrets=None, manager=None, **ssh):
        ssh = {"config_file": str(lab.folder / "ssh/config"), "sudo": False} | ssh
        hosts.append(Host(HostSpec(name=name, ssh=ssh, service_manager=manager or {}), secrets))
        hosts[-1].guard = lambda host, script: script  # there is no run here to hold a lock
        return hosts[-1]

    yield log_in
    for host in hosts:
        host.close()


@pytest.fixture
def save(tmp_path):
    def save(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return str(tmp_path / name)

    return save
