"""Control-plane hosts whose etcd certificates and manifests are written by a real kubeadm."""

import json
import shutil

from etcdlift.lab.binaries import conda_prefix
from tests.containers.engines import start_kubelet
from tests.containers.images import REGISTRY
from tests.containers.installs import PKI, wait_healthy

# The kubeadm of etcd 3.3 and 3.4, and that of 3.6. Their probes need those releases.
OLD, NEW = "1.17.5", "1.34.3"


def program(version):
    """Call it before the test leaves the outside network."""
    return conda_prefix(f"kubernetes-node=={version}") / "bin/kubeadm"


def configuration(version, name, address, local):
    """`local` is `etcd.local`. The release is given, or kubeadm would look for the newest."""
    if version != OLD:
        arguments = [{"name": flag, "value": value} for flag, value in local.get("extraArgs", {}).items()]
        local = local | {"extraArgs": arguments}
    api = {"apiVersion": f"kubeadm.k8s.io/{'v1beta2' if version == OLD else 'v1beta4'}"}
    node = {"name": name, "criSocket": "unix:///run/containerd/containerd.sock"}
    own = {"kind": "InitConfiguration", "nodeRegistration": node}
    own["localAPIEndpoint"] = {"advertiseAddress": address}
    shared = {"kind": "ClusterConfiguration", "kubernetesVersion": version, "etcd": {"local": local}}
    return "\n---\n".join(json.dumps(api | document) for document in (own, shared))


def install(site, version, tag, repository=REGISTRY):
    """Starts a member on every host, as kubeadm's guide for an external cluster does."""
    shutil.copy(program(version), site.folder / "mnt")
    first = site.machines[0]
    members = ",".join(f"{each.name}=https://{each.address}:2380" for each in site.machines)
    local = {"imageRepository": repository, "imageTag": tag, "extraArgs": {"initial-cluster": members}}
    for machine in site.machines:
        start_kubelet(machine)
        machine.run("ip route add default dev host0")  # kubeadm insists on one
        machine.put("/root/kubeadm.yaml", configuration(version, machine.name, machine.address, local))
        if machine is first:
            _phase(first, "certs etcd-ca")
        for name in ("ca.crt", "ca.key"):
            machine.put(f"{PKI}/{name}", first.run(f"cat {PKI}/{name}") + "\n", mode="600")
        for name in ("etcd-server", "etcd-peer", "etcd-healthcheck-client"):
            _phase(machine, f"certs {name}")
        _phase(machine, "etcd local")
    ours = {
        "ca.crt": "ca.crt",
        "client.crt": "healthcheck-client.crt",
        "client.key": "healthcheck-client.key",
    }
    for name, theirs in ours.items():
        (site.folder / name).write_text(first.run(f"cat {PKI}/{theirs}"))
    wait_healthy(site, site.machines)


def manifest_for(machine, version, tag):
    """Returns what that kubeadm would write with this pinned tag. The host's own manifest stays."""
    machine.put("/root/pinned.yaml", configuration(version, machine.name, machine.address, {"imageTag": tag}))
    hidden = "mount -t tmpfs none /etc/kubernetes/manifests"
    write = "/mnt/kubeadm init phase etcd local --config /root/pinned.yaml >&2"
    return machine.run(f"unshare --mount sh -ec '{hidden}; {write}; cat /etc/kubernetes/manifests/etcd.yaml'")


def _phase(machine, phase):
    machine.run(f"/mnt/kubeadm init phase {phase} --config /root/kubeadm.yaml")
