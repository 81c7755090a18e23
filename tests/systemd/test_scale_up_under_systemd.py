import json

import pytest

from etcdlift.base import Refused
from etcdlift.operations.membership.connectivity import peer_urls
from etcdlift.operations.membership.leave import leave
from etcdlift.operations.membership.scale_up import ScaleUpOperation
from etcdlift.run.run import Run
from tests.harness.certificates import make_ca
from tests.harness.engine import open_cluster, open_run
from tests.systemd.installs import etcdctl, install_debian_package
from tests.systemd.site import Site

pytestmark = pytest.mark.systemd

JWT_KEY = "/etc/tokens/jwt.key"


def test_a_bare_host_and_one_with_the_package_join_under_systemd(boot, lift_inside, tmp_path):
    with boot(3) as site:
        first, packaged, bare = site.machines
        install_debian_package(Site(site.folder, [first]))
        first.put(JWT_KEY, make_ca().key, "etcd:etcd", "600")
        first.run(f"echo ETCD_AUTH_TOKEN=jwt,priv-key={JWT_KEY},sign-method=RS256 >> /etc/default/etcd")
        first.run("systemctl restart etcd")
        etcdctl(first, "put before joining")
        bare.run("rm /usr/bin/etcd /usr/bin/etcdctl /lib/systemd/system/etcd.service; userdel etcd")
        bare.run("rm -rf /etc/default/etcd /var/lib/etcd")
        hosts = [{"name": machine.name, "address": machine.address} for machine in site.machines]
        cluster = {"name": "site", "ssh": site.ssh("trusted"), "state_dir": str(tmp_path / "state")}
        cluster["etcd"] = {"hosts": hosts[:1], "new_hosts": hosts[1:]}
        (path := tmp_path / "cluster.yaml").write_text(json.dumps(cluster))

        with open_cluster(path) as cluster, pytest.raises(Refused, match="is masked"):
            ScaleUpOperation(str(path)).plan(Run(cluster))
        for machine in (packaged, bare):
            machine.run("systemctl unmask etcd")
        packaged.put(JWT_KEY, make_ca().key)
        assert "is not the JWT key that etcd1 has" in lift_inside("scale-up", path, "--yes", expect=2)
        packaged.run(f"rm {JWT_KEY}")
        lift_inside("scale-up", path, "--yes")

        for machine in (packaged, bare):
            assert etcdctl(machine, "get before --print-value-only") == "joining"
            key = f"stat -c '%U %a' {JWT_KEY}; sha256sum {JWT_KEY}"
            assert machine.run(key) == first.run(key)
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
        assert "; replaced" in lift_inside("health", path, "--remediate", "--policy", manifest, "--yes")
        assert etcdctl(bare, "get before --print-value-only") == "joining"

        bare.run("mv /etc/systemd/system/etcd.service /opt; systemctl enable --force /opt/etcd.service")
        with open_run(path) as run:  # a replacement that ends here must not come back on no data
            run.begin("replace-member")
            leave(run.cluster, run.member(bare.name), peer_urls(run.member(bare.name)))
        assert bare.run("systemctl is-enabled etcd || true") == "linked"
        bare.run("systemctl enable etcd")
