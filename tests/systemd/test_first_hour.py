"""From one SSH address to a finished upgrade, as a new user goes."""

import json

import pytest

from etcdlift.lab.binaries import etcd_folder
from etcdlift.spec.load import load_cluster
from tests.harness.mirror import publish, serving
from tests.harness.releases import release
from tests.systemd.installs import etcdctl, install_rhel_style, running_release

pytestmark = pytest.mark.systemd

# It watches v2 until `switch` has left its mark, and v3 from then on.
CLIENT = """[Service]
ExecStart=/bin/sh /usr/local/bin/watcher
"""
WATCHER = """at=--endpoints=https://{address}:2379; cd /etc/etcd
if test -e /etc/on-v3; then
ETCDCTL_API=3 exec etcdctl $at --cacert=ca.pem --cert=cert.pem --key=key.pem watch /app
else exec etcdctl --no-sync $at --ca-file=ca.pem --cert-file=cert.pem --key-file=key.pem watch -f /app; fi
"""
DETAILS = "  services: [watcher]\n  switch: {to_v3: touch /etc/on-v3, to_v2: rm -f /etc/on-v3}\n"


@pytest.mark.timeout(900)
def test_init_binaries_and_upgrade_need_only_the_clients_filled_in(boot, lift_inside, tmp_path, monkeypatch):
    for name in ("XDG_DATA_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    old = etcd_folder("3.3")
    for minor in ("3.4", "3.5"):
        publish(tmp_path / "mirror", release(minor), etcd_folder(minor))
    file = tmp_path / "prod.yaml"
    with boot(3) as site:
        first, _, third = site.machines
        install_rhel_style(site, old)
        etcdctl(first, "set /app/key value", api=2)
        for machine in site.machines:
            machine.run("apt-mark hold etcd-server")
        third.put("/usr/local/bin/watcher", WATCHER.format(address=first.address))
        third.put("/etc/systemd/system/watcher.service", CLIENT)
        third.run("systemctl daemon-reload; systemctl start watcher")
        config = tmp_path / "ssh_config"
        config.write_text(f"IdentityFile {site.folder}/id\nUserKnownHostsFile {tmp_path}/known_hosts\n")
        init = ("init", "--host", f"trusted@{first.address}", "--ssh-config", config, "-o")
        known = (site.folder / "known_hosts").read_text().splitlines(keepends=True)

        (tmp_path / "known_hosts").write_text("".join(known[:2]))
        assert "etcd3: " in lift_inside(*init, tmp_path / "unknown-key.yaml")
        (tmp_path / "known_hosts").write_text("".join(known))
        assert "/etc/etcd/etcd.conf" in lift_inside(*init, file)
        spec = load_cluster(file)
        assert [host.address for host in spec.etcd_hosts] == [machine.address for machine in site.machines]
        assert [host.name for host in spec.client_hosts] == ["etcd3"]
        assert "name: etcd3  # a guess" in file.read_text()

        file.write_text(file.read_text() + DETAILS)
        with serving(tmp_path / "mirror") as mirror:
            lift_inside("binaries", file, "--to", "3.5", "--mirror", mirror)
        lift_inside("upgrade", file, "--to", "3.5", "--yes")
        for machine in site.machines:
            assert running_release(machine) == release("3.5")
            assert json.loads(etcdctl(machine, "get /app/key -w json"))["kvs"][0]["value"] == "dmFsdWU="
        assert third.ok("test -e /etc/on-v3 && systemctl is-active watcher")
