"""Manifests and certificates that kubeadm wrote, under a real kubelet."""

import shutil
from pathlib import Path

import pytest

from etcdlift.lab.binaries import conda_prefix
from tests.containers import installs, kubeadm
from tests.containers.api_server import create, listed
from tests.containers.engines import MANIFESTS, publish
from tests.containers.images import REGISTRY, TEMPLATE, etcd_files, etcd_image
from tests.containers.installs import contents, etcdctl, put_manifest, releases
from tests.harness.releases import later_releases, release
from tests.harness.walkthrough import Walkthrough

pytestmark = [pytest.mark.containers, pytest.mark.xdist_group("short")]


def offering(site, *versions, **more):
    binaries = {"image": TEMPLATE, "releases": list(map(release, versions))}
    return installs.cluster_file(site, binaries=binaries, **more)


def value_of(site, key):
    return etcdctl(site, site.machines[-1], "get", key, "--print-value-only")


def origins(rehearsed):
    return {each["used"]: each["from"] for each in rehearsed.json["rehearsal"]["releases"]}


@pytest.mark.timeout(900)
def test_a_member_is_rehearsed_upgraded_backed_up_and_restored(boot):
    kubeadm.program(kubeadm.OLD)
    with boot(1, "3.4", "3.5") as (site, lift):
        (machine,) = site.machines
        kubeadm.install(site, kubeadm.OLD, f"v{release('3.4')}")
        etcdctl(site, machine, "put", "key", "before")

        # The newest patch that etcdlift knows is not in this registry.
        refused = lift.run("plan", installs.cluster_file(site), "--to", "3.5", expect=2)
        assert "is neither on the host nor in its registry" in refused.out
        assert "Warning" not in refused.err
        machine.run("""echo 'endpoint = ["http://192.0.2.11:5001"]' >> /etc/containerd/config.toml""")
        lift.run("plan", installs.cluster_file(site), "--to", "3.5")  # a mirror might have it
        machine.run("sed -i '$d' /etc/containerd/config.toml")
        file = offering(site, "3.5")
        findings = lift.run("plan", file, "--to", "3.5").json["findings"]
        assert ["--etcd-upgrade=false" in f["advice"] for f in findings if f["check"] == "kubeadm"] == [True]
        assert etcd_image("3.5") not in machine.run("ctr -n k8s.io images ls -q")

        rehearsed = lift.run("rehearse", file, "--to", "3.5")
        assert origins(rehearsed) == dict.fromkeys(map(release, ("3.4", "3.5")), "its image")
        assert set(rehearsed.json["rehearsal"]["stages"].values()) == {"passed"}
        assert releases(site, [machine]) == {release("3.4")}

        before = machine.run(f"cat {MANIFESTS}/etcd.yaml")
        lift.run("upgrade", file, "--to", "3.5", "--yes")
        assert releases(site, [machine]) == {release("3.5")}
        assert machine.run(f"cat {MANIFESTS}/etcd.yaml") == before.replace(*map(etcd_image, ("3.4", "3.5")))

        backup = lift.run("backup", file).json["backup"]["id"]
        etcdctl(site, machine, "put", "key", "after")
        lift.run("restore", file, backup, "--yes")
        assert value_of(site, "key") == "before"


@pytest.mark.timeout(1500)
def test_an_image_without_etcdutl_is_backed_up_and_left_for_the_newest_release(boot):
    *_, old, new = later_releases()
    kubeadm.program(kubeadm.NEW)
    with boot(3, old, new) as (site, lift):
        lacking = {path: source for path, source in etcd_files(old).items() if Path(path).name != "etcdutl"}
        publish(site, f"{REGISTRY}/kubernetes/etcd:{release(old)}-0", lacking)
        kubeadm.install(site, kubeadm.NEW, f"{release(old)}-0", f"{REGISTRY}/kubernetes")
        etcdctl(site, site.machines[0], "put", "key", "before")

        file = offering(site, new)
        for command in (["plan", file, "--to", "3.7"], ["backup", file]):
            assert "the host has no etcdutl 3.6" in lift.run(*command, expect=2).out
        file = offering(site, old, new)
        backup = lift.run("backup", file).json["backup"]["id"]
        etcdctl(site, site.machines[0], "put", "key", "after")
        lift.run("restore", file, backup, "--yes")
        assert value_of(site, "key") == "before"

        rehearsed = lift.run("rehearse", file, "--to", "3.7")
        assert origins(rehearsed) == dict.fromkeys(map(release, (old, new)), "its image")
        before = contents(site.machines, MANIFESTS)
        lift.run("upgrade", file, "--to", "3.7", "--yes")
        assert releases(site, site.machines) == {release(new)}
        etcdctl(site, site.machines[0], "put", "key", "on 3.7")
        lift.run("rollback", file, "--keep-writes", "--yes")
        assert releases(site, site.machines) == {release(old)}
        assert contents(site.machines, MANIFESTS) == before
        assert value_of(site, "key") == "on 3.7"

        # What the plan says of a pinned tag.
        assert "--experimental-" not in kubeadm.manifest_for(site.machines[0], kubeadm.NEW, "3.7.0-0")
        shutil.copy(kubeadm.program("1.31.4"), site.folder / "mnt")
        assert "--experimental-" in kubeadm.manifest_for(site.machines[0], "1.31.4", "3.7.0-0")


@pytest.mark.xdist_group("long")
@pytest.mark.timeout(2400)
def test_the_walk_through_ends_on_the_newest_release(boot):
    versions = ["3.3", "3.4", *later_releases()]
    server = conda_prefix("kubernetes==1.9.8") / "bin/hyperkube"
    kubeadm.program(kubeadm.OLD)
    with boot(3, *versions) as (site, lift):
        machines, master = site.machines, site.machines[0]
        publish(site, installs.API_SERVER, {"usr/local/bin/kube-apiserver": server})
        kubeadm.install(site, kubeadm.OLD, f"v{release('3.3')}")
        put_manifest(master, "kube-apiserver.yaml", installs.api_server_manifest(master, machines))
        create(master, "on-v2")
        walk = Walkthrough("kubeadm", lift.run)
        kubernetes = {"profile": walk.files[0]["profile"], "masters": {"hosts": [master.address]}}
        file = offering(site, *versions, **kubernetes)

        walk.next(file, "status", "plan", "upgrade", "verify", "rollback")
        assert releases(site, machines) == {release("3.3")}
        lift.run("upgrade", file, "--to", "3.5", "--yes")
        create(master, "on-v3")
        walk.next(file, "purge-v2")
        assert walk.for_later == ["etcdlift upgrade prod.yaml --to 3.7"]
        lift.run("upgrade", file, "--to", "3.7", "--yes")

        assert releases(site, machines) == {release(versions[-1])}
        create(master, "on-3-7")
        assert listed(master) == {"on-v2", "on-v3", "on-3-7"} and not walk.left
