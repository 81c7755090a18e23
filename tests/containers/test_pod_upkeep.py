"""Membership, health and upkeep of static pods like kubeadm's."""

import json

import pytest

from tests.containers import installs
from tests.containers.engines import MANIFESTS, start_kubelet
from tests.containers.images import etcd_image
from tests.containers.installs import DATA, etcdctl, put_manifest

pytestmark = [pytest.mark.containers, pytest.mark.xdist_group("short")]

PROBE = (
    "    livenessProbe: {httpGet: {host: 127.0.0.1, path: /health, port: 2381}, initialDelaySeconds: 60}\n"
)


@pytest.mark.timeout(900)
def test_a_pod_is_repeated_on_new_hosts_and_a_damaged_one_is_replaced(boot):
    with boot(3, "3.4") as (site, lift):
        machines, (first, second, third) = site.machines, site.machines
        installs.issue_certificates(site, [first])
        for machine in machines:
            start_kubelet(machine)
        settings = installs.settings_of(first, [first]) | {"listen-metrics-urls": "http://127.0.0.1:2381"}
        settings = {flag.replace("ca-file", "trusted-ca-file"): value for flag, value in settings.items()}
        text = installs.manifest(
            "etcd", etcd_image("3.4"), ["etcd", "--enable-v2", *installs.flags(settings)]
        )
        put_manifest(first, "etcd.yaml", text.replace("    volumeMounts:", f"{PROBE}    volumeMounts:"))
        installs.wait_healthy(site, [first])
        etcdctl(site, first, "put", "key", "value")
        hosts = {"hosts": [first.address], "new_hosts": [second.address, third.address]}
        file = installs.cluster_file(site, etcd=hosts)

        first.run(f"cp {MANIFESTS}/etcd.yaml {MANIFESTS}/etcd.yaml.bak")
        assert "both define the pod etcd" in lift.run("scale-up", file, "--yes", expect=2).out
        first.run(f"rm {MANIFESTS}/etcd.yaml.bak")
        installs.wait_healthy(site, [first])
        lift.run("scale-up", file, "--yes")
        for machine in (second, third):
            assert etcdctl(site, machine, "get", "key", "--print-value-only") == "value"
            assert machine.run(f"ls -A {MANIFESTS}") == "etcd.yaml"
            assert PROBE in machine.run(f"cat {MANIFESTS}/etcd.yaml")

        file = installs.cluster_file(site)
        third.run(f"for log in {DATA}/member/wal/*.wal; do echo x > $log; done; kill -9 $(pgrep -x etcd)")
        policy = {"unhealthyConditions": [{"status": "False", "timeout": 0}]}
        (site.folder / "policy").write_text(json.dumps({"kind": "MachineHealthCheck", "spec": policy}))
        lift.run("health", file, "--remediate", "--policy", site.folder / "policy", "--yes")
        assert etcdctl(site, third, "get", "key", "--print-value-only") == "value"

        for number in range(20):
            etcdctl(site, first, "set", "/registry/key", str(number), api=2)
        file = installs.cluster_file(site, profile="kubernetes", migration={"raise_revision": "jump"})
        assert "the kubelet would end etcd" in lift.run("plan", file, expect=None).out

        second.run("systemctl stop kubelet")
        assert "no kubelet runs" in lift.run("restart", installs.cluster_file(site), "--yes", expect=2).out
