"""One member as OpenShift has it: a pod whose shell reads etcd.conf, and a system container under runc."""

import json

import pytest

from etcdlift.lab.binaries import etcd_folder
from tests.containers import installs
from tests.containers.engines import publish, start_kubelet
from tests.containers.images import REGISTRY, etcd_files
from tests.containers.installs import DATA, MOUNTS, environment_file, etcdctl, releases, settings_of
from tests.harness.releases import release

pytestmark = [pytest.mark.containers, pytest.mark.xdist_group("short")]

CONFIG = "/etc/etcd/etcd.conf"
BUNDLE = "/var/lib/containers/atomic/etcd.0"


def prepare(site):
    (machine,) = site.machines
    installs.issue_certificates(site, [machine])
    machine.put(CONFIG, environment_file(settings_of(machine, [machine])))
    return machine


def require_upgraded(site, machine):
    assert releases(site, [machine]) == {release("3.4")}
    assert etcdctl(site, machine, "get", "/app/key", "--print-value-only") == "value"
    assert "\nETCD_TRUSTED_CA_FILE=" in machine.run(f"cat {CONFIG}")


@pytest.mark.timeout(600)
def test_a_pod_that_sources_its_settings_takes_a_hop_to_an_image_with_a_shell(boot, engines_root):
    template = f"{REGISTRY}/rhel7/etcd:{{version}}"
    old, new = (template.format(version=release(version)) for version in ("3.3", "3.4"))
    shell = {"bin/sh": engines_root / "bin/busybox"}
    with boot(1, "3.3", "3.4") as (site, lift):
        machine = prepare(site)
        publish(site, old, etcd_files("3.3") | shell)
        publish(site, new, etcd_files("3.4") | shell)
        start_kubelet(machine)
        words = ["/bin/sh", "-c", json.dumps(f"set -o allexport\nsource {CONFIG}\nexec etcd\n")]
        text = installs.manifest("master-etcd", old, words, MOUNTS | {"/etc/etcd/": "/etc/etcd/"})
        installs.put_manifest(machine, "etcd.yaml", text)
        installs.wait_healthy(site, [machine])
        etcdctl(site, machine, "set", "/app/key", "value", api=2)

        upgrade = ("upgrade", installs.cluster_file(site), "--to", release("3.4"), "--yes")
        assert "has no /bin/sh" in lift.run(*upgrade, expect=2).out
        installs.cluster_file(site, binaries={"image": template})
        lift.run(*upgrade)
        require_upgraded(site, machine)


@pytest.mark.timeout(600)
def test_a_system_container_takes_a_hop_by_its_files(boot, engines_root, tmp_path):
    (tmp_path / f"etcd-{release('3.4')}").symlink_to(etcd_folder("3.4"))
    with boot(1, "3.3") as (site, lift):
        machine, root = prepare(site), f"{BUNDLE}/rootfs"
        for name in ("etcd", "etcdctl"):
            machine.put(f"{root}/usr/bin/{name}", (etcd_folder("3.3") / name).read_bytes(), mode="755")
        machine.put(f"{root}/bin/sh", (engines_root / "bin/busybox").read_bytes(), mode="755")
        machine.put(f"{root}/usr/bin/etcd-env.sh", f'#!/bin/sh\nset -a\n. {CONFIG}\nexec "$@"\n', mode="755")
        bundle = json.loads(machine.run(f"cd {BUNDLE}; runc spec; cat config.json"))
        bundle["process"] |= {"args": ["/usr/bin/etcd-env.sh", "/usr/bin/etcd"], "terminal": False}
        bundle["linux"]["namespaces"].remove({"type": "network"})
        for inner, outer in (MOUNTS | {path: path for path in ("/etc/etcd", "/lib", "/lib64")}).items():
            bundle["mounts"].append({"destination": inner, "source": outer, "options": ["rbind", "rw"]})
        machine.put(f"{BUNDLE}/config.json", json.dumps(bundle))
        lines = [f"WorkingDirectory={BUNDLE}", "ExecStart=/usr/sbin/runc run etcd", "ExecStop=runc kill etcd"]
        machine.run("rm /etc/systemd/system/etcd.service")
        machine.put("/etc/systemd/system/etcd.service", "\n".join(["[Service]", *lines, ""]))
        machine.run("systemctl daemon-reload; systemctl start etcd")
        installs.wait_healthy(site, [machine])
        etcdctl(site, machine, "set", "/app/key", "value", api=2)

        file = installs.cluster_file(site, binaries={"folder": str(tmp_path)})
        lift.run("upgrade", file, "--to", "3.4", "--yes")
        require_upgraded(site, machine)
        assert machine.ok(f"test -d {DATA}/member")
