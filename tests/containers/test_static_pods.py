"""Three members and kube-apiserver 1.9.8 as static pods, on a real kubelet with containerd."""

import pytest

from etcdlift.lab.binaries import conda_prefix
from tests.containers import installs
from tests.containers.api_server import MAPS, ask, create, listed
from tests.containers.engines import MANIFESTS, publish, start_kubelet
from tests.containers.images import etcd_image
from tests.containers.installs import contents, etcdctl, put_manifest, releases
from tests.harness.releases import release
from tests.harness.walkthrough import Walkthrough

pytestmark = [pytest.mark.containers, pytest.mark.xdist_group("long")]


@pytest.mark.timeout(1200)
def test_kubernetes_goes_from_v2_on_3_2_to_v3_on_3_5_through_kills_and_comes_back(boot):
    program = conda_prefix("kubernetes==1.9.8") / "bin/hyperkube"
    with boot(3, "3.2", "3.3", "3.4", "3.5") as (site, lift):
        machines, master = site.machines, site.machines[0]
        publish(site, installs.API_SERVER, {"usr/local/bin/kube-apiserver": program})
        installs.issue_certificates(site, machines)
        for machine in machines:
            start_kubelet(machine)
            words = ["etcd", *installs.flags(installs.settings_of(machine, machines))]
            put_manifest(machine, "etcd.yaml", installs.manifest("etcd", etcd_image("3.2"), words))
        installs.wait_healthy(site, machines)
        put_manifest(master, "kube-apiserver.yaml", installs.api_server_manifest(master, machines))
        for version in ("3.3", "3.4", "3.5"):  # which tells the patches; the other hosts must pull them
            master.run(f"ctr -n k8s.io images pull --plain-http {etcd_image(version)}")
        create(master, "on-v2")
        before = contents(machines, MANIFESTS)
        walk = Walkthrough("kubeadm", lift.run)
        kubernetes = {"profile": walk.files[0]["profile"], "masters": {"hosts": [master.address]}}
        file = installs.cluster_file(site, **kubernetes)

        assert etcd_image("3.5") in walk.next(file, "status", "plan").out
        assert not any(m.ok(f"test -e /var/lib/etcdlift -o -e {MANIFESTS}.etcdlift") for m in machines)

        lift.kill("upgrade", file, "--to", "3.5", "--yes", at=["client-config", 1, "after"])
        assert not master.ok(f"test -e {MANIFESTS}/kube-apiserver.yaml || pgrep kube-apiserver")
        lift.kill("upgrade", file, "--yes", at=["upgrade-etcd", 5, "during"])
        assert releases(site, machines) == {release("3.3"), release("3.4")}
        walk.next(file, "upgrade", "verify")

        assert releases(site, machines) == {release("3.5")}
        create(master, "on-v3")
        assert listed(master) == {"on-v2", "on-v3"}
        assert etcdctl(site, machines[2], "get", "--keys-only", "/registry/configmaps/default/on-v3")
        assert master.run(f"ls -A {MANIFESTS}").split() == ["etcd.yaml", "kube-apiserver.yaml"]
        text = machines[1].run(f"cat {MANIFESTS}/etcd.yaml")
        assert text.startswith("# Made by") and "\n    - --trusted-ca-file=/certs/ca.crt\n" in text

        walk.next(file, "rollback")
        assert releases(site, machines) == {release("3.2")}
        assert contents(machines, MANIFESTS) == before
        assert listed(master) == {"on-v2"}

        backup = lift.run("backup", file).json["backup"]["id"]
        create(master, "after-the-backup")
        lift.run("restore", file, backup, "--yes")
        assert listed(master) == {"on-v2"}
        assert contents(machines, MANIFESTS) == before

        # An older cluster's v2 index is far ahead, so its revision jumps: here with the image's etcdctl.
        restored = installs.revision(site, master)
        for _ in range(10):
            create(master, "passing")
            ask(master, "DELETE", path=f"{MAPS}/passing")
        file = installs.cluster_file(site, **kubernetes, migration={"raise_revision": "jump"})
        lift.kill("upgrade", file, "--yes", at=["jump-member", 2, "during"])
        assert sum(machine.ok(f"test -e {MANIFESTS}/etcd.yaml") for machine in machines) == 2
        lift.run("upgrade", file, "--yes")
        assert all(installs.revision(site, machine) > restored + 1000 for machine in machines)
        walk.next(file, "purge-v2")
        assert listed(master) == {"on-v2"} and not walk.left
