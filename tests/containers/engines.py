"""A registry, container engines and the kubelet, set up to run on hosts that are containers themselves."""

import json

from etcdlift.lab.host import wait_for
from tests.containers.images import REGISTRY, etcd_files, etcd_image, write_archive

PAUSE = f"{REGISTRY}/pause:1"
MANIFESTS = "/etc/kubernetes/manifests"

_CONTAINERD = f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_cgroup = true
[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "/etc/containerd/certs.d"
"""
_HOSTS = f'server = "http://{REGISTRY}"\n[host."http://{REGISTRY}"]\n'
_PODMAN = """[containers]
default_ulimits = ["nofile=1024:4096", "nproc=4096:4096", "memlock=65536:65536"]
pids_limit = 0
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""
_DOCKER = {
    "bridge": "none",
    "iptables": False,
    "ip-forward": False,
    "insecure-registries": [REGISTRY],
    "exec-opts": ["native.cgroupdriver=cgroupfs"],
}
_REGISTRY = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": "/var/lib/docker-registry"}}}
_KUBELET = {
    "kind": "KubeletConfiguration",
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "staticPodPath": MANIFESTS,
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "enableServer": False,
    "authentication": {"webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "resolvConf": "",
    "protectKernelDefaults": True,
}
# The kernel is not the test host's own. So the kubelet is shown files with the values that it insists on.
_SYSCTLS = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10, "kernel/panic_on_oops": 1}
_SYSCTLS |= {"kernel/keys/root_maxkeys": 10**6, "kernel/keys/root_maxbytes": 25 * 10**6}


def _start(machine, unit):
    machine.run(f"systemctl unmask {unit}; systemctl start {unit}")


def start_containerd(machine):
    machine.put("/etc/containerd/config.toml", _CONTAINERD)
    machine.put(f"/etc/containerd/certs.d/{REGISTRY}/hosts.toml", _HOSTS)
    _start(machine, "containerd")


def start_registry(site, versions):
    first = site.machines[0]
    first.put("/etc/docker/registry/config.yml", json.dumps(_REGISTRY | {"http": {"addr": REGISTRY}}))
    start_containerd(first)
    _start(first, "docker-registry")
    for version in versions:
        publish(site, etcd_image(version), etcd_files(version))


def publish(site, name, files, entrypoint=None):
    write_archive(site.folder / "mnt/image.tar", name, files, entrypoint)
    script = f"ctr images import --no-unpack /mnt/image.tar; ctr images push --plain-http {name}"
    site.machines[0].run(f"{script}; ctr images rm --sync {name}")
    (site.folder / "mnt/image.tar").unlink()


def set_up_podman(machine):
    machine.put("/etc/containers/containers.conf", _PODMAN)
    machine.put(
        "/etc/containers/registries.conf", f'[[registry]]\nlocation = "{REGISTRY}"\ninsecure = true\n'
    )


def start_docker(machine):
    machine.put("/etc/docker/daemon.json", json.dumps(_DOCKER))
    start_containerd(machine)
    _start(machine, "docker.socket docker")


def start_kubelet(machine):
    start_containerd(machine)
    machine.put("/var/lib/kubelet/config.yaml", json.dumps(_KUBELET))
    for name, value in _SYSCTLS.items():
        machine.put(f"/run/sysctls/{name}", f"{value}\n")
        machine.run(f"mount --bind /run/sysctls/{name} /proc/sys/{name}")
    command = f"/mnt/kubelet --config=/var/lib/kubelet/config.yaml --node-ip={machine.address}"
    machine.put("/etc/systemd/system/kubelet.service", f"[Service]\nExecStart={command}\n")
    machine.run(f"mkdir -p {MANIFESTS}; touch /dev/kmsg; systemctl start kubelet")


def wait_on(machine, condition, what):
    """A failure shows the host's logs."""
    try:
        wait_for(condition, f"{what} on {machine.name}", 90)
    except Exception as error:
        logs = "journalctl -n 20 -o cat -u kubelet -u 'etcd*'; tail -n 15 /var/log/pods/*/*/*.log || true"
        error.add_note(machine.run(logs))
        raise
