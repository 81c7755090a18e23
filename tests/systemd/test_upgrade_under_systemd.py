"""Whole upgrades as a sudo user, with a cluster file that leaves everything to be discovered."""

import json

import pytest

from etcdlift.lab.binaries import etcd_folder
from tests.harness.releases import release
from tests.systemd.installs import etcdctl, install_debian_package, install_rhel_style, running_release
from tests.systemd.site import PASSWORD

pytestmark = pytest.mark.systemd


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Puts a release into the folder that is read when the cluster file names no source."""
    for name in ("XDG_DATA_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    folder = tmp_path / "XDG_DATA_HOME/etcdlift/binaries"
    folder.mkdir(parents=True)
    return lambda version: (folder / f"etcd-{release(version)}").symlink_to(etcd_folder(version))


def cluster_file(site, user):
    hosts = [machine.address for machine in site.machines]
    path = site.folder / "cluster.yaml"
    path.write_text(json.dumps({"name": "site", "ssh": site.ssh(user), "etcd": {"hosts": hosts}}))
    return path


def owners(machine, paths):
    return machine.run(f"stat -c '%n %U:%G %a' {paths}; find /var/lib/etcd ! -user etcd")


@pytest.mark.timeout(900)
def test_a_rhel_style_cluster_is_migrated_and_goes_from_3_3_to_3_4(boot, offer, lift_inside, monkeypatch):
    monkeypatch.setenv("ETCDLIFT_SUDO_PASSWORD", PASSWORD)
    old, paths = etcd_folder("3.3"), "/usr/bin/etcd /usr/bin/etcdctl /etc/etcd/* /var/lib/etcd/default.etcd"
    offer("3.4")
    with boot(3) as site:
        install_rhel_style(site, old)
        etcdctl(site.machines[0], "set /app/key value", api=2)
        etcdctl(site.machines[0], "set /app/lock held --ttl 3000", api=2)
        for machine in site.machines:
            machine.run("apt-mark hold etcd-server")
        before = [owners(machine, paths) for machine in site.machines]

        lift_inside("upgrade", cluster_file(site, "admin"), "--to", "3.4", "--yes")
        for machine, owned in zip(site.machines, before, strict=True):
            assert running_release(machine) == release("3.4")
            stored = json.loads(etcdctl(machine, "get --prefix /app -w json"))["kvs"]
            assert [(kv["value"], "lease" in kv) for kv in stored] == [
                ("dmFsdWU=", False),
                ("aGVsZA==", True),
            ]
            assert owners(machine, paths) == owned
            assert machine.run("systemctl show -p NRestarts -p NeedDaemonReload --value etcd") == "0\nno"
            assert "zz-etcdlift.conf" in machine.run("systemctl show -p DropInPaths etcd")


@pytest.mark.timeout(900)
def test_debians_package_goes_to_3_5_and_is_rolled_back_whole(boot, offer, lift_inside):
    offer("3.5")
    with boot(1) as site:
        install_debian_package(site)
        machine, file = site.machines[0], cluster_file(site, "trusted")
        packaged, before = running_release(machine), owners(machine, "/usr/bin/etcd /etc/default/etcd")
        etcdctl(machine, "put /key value")

        said = lift_inside("upgrade", file, "--to", "3.5", "--yes", expect=2)
        assert "belongs to the package etcd-server" in " ".join(said.split())
        machine.run("apt-mark hold etcd-server")
        lift_inside("upgrade", file, "--to", "3.5", "--yes")
        assert running_release(machine) == release("3.5")
        assert owners(machine, "/usr/bin/etcd /etc/default/etcd") == before

        lift_inside("rollback", file, "--yes")
        assert (running_release(machine), etcdctl(machine, "get /key")) == (packaged, "/key\nvalue")
        assert "bin/" not in machine.run("dpkg --verify etcd-server etcd-client")
        assert owners(machine, "/usr/bin/etcd /etc/default/etcd") == before
