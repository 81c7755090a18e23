import json

import prefect.context

from etcdlift.cli.prefect_server import prefect_api
from tests.systemd.installs import etcdctl, install_debian_package
from tests.systemd.site import Site


def test_a_bare_host_and_one_with_the_package_join_under_systemd(boot, lift, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", "")  # the shared server is outside the hosts' network
    monkeypatch.setattr(prefect.context, "GLOBAL_SETTINGS_CONTEXT", prefect.context.root_settings_context())
    with boot(3) as site, prefect_api():
        first, packaged, bare = site.machines
        install_debian_package(Site(site.folder, [first]))
        etcdctl(first, "put before joining")
        bare.run("rm /usr/bin/etcd /usr/bin/etcdctl /lib/systemd/system/etcd.service; userdel etcd")
        bare.run("rm -rf /etc/default/etcd /var/lib/etcd")
        hosts = [{"name": machine.name, "address": machine.address} for machine in site.machines]
        cluster = {"name": "site", "ssh": site.ssh("trusted"), "state_dir": str(tmp_path / "state")}
        cluster["etcd"] = {"hosts": hosts[:1], "new_hosts": hosts[1:]}
        (path := tmp_path / "cluster.yaml").write_text(json.dumps(cluster))

        assert "is masked" in lift("scale-up", path, "--yes", expect=2).err
        for machine in (packaged, bare):
            machine.run("systemctl unmask etcd")
        lift("scale-up", path, "--yes")

        for machine in (packaged, bare):
            assert etcdctl(machine, "get before --print-value-only") == "joining"
            assert machine.run("systemctl is-enabled etcd; ps -o user= -C etcd").split() == [
                "enabled",
                "etcd",
            ]

        bare.run(
            "systemctl stop etcd; cd /var/lib/etcd/default/member/wal; for f in *.wal; do echo x > $f; done"
        )
        policy = {"unhealthyConditions": [{"status": "False", "timeout": 0}]}
        (manifest := tmp_path / "policy.yaml").write_text(
            json.dumps({"kind": "MachineHealthCheck", "spec": policy})
        )
        ran = lift("health", path, "--remediate", "--policy", manifest, "--yes", "--json")
        assert ran.json["actions"][0].endswith("; replaced")
        assert etcdctl(bare, "get before --print-value-only") == "joining"
