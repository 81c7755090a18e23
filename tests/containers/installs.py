"""etcd and kube-apiserver in containers, laid out as their usual installers do it."""

import json
import subprocess

from etcdlift.lab.binaries import etcd_folder
from etcdlift.spec.formats.certificates import Authority
from tests.containers.engines import MANIFESTS, wait_on
from tests.containers.images import REGISTRY, TEMPLATE

API_SERVER = f"{REGISTRY}/kube-apiserver:v1.9.8"
# No path is the same inside a container as on its host.
PKI, DATA = "/etc/kubernetes/pki/etcd", "/srv/etcd"
MOUNTS = {"/certs": PKI, "/var/lib/etcd": DATA}


def cluster_file(site, hosts=None, **more):
    document = {"name": "site", "ssh": site.ssh("trusted"), "binaries": {"image": TEMPLATE}}
    document["etcd"] = {"hosts": [machine.address for machine in hosts or site.machines]}
    (site.folder / "cluster.yaml").write_text(json.dumps(document | more))
    return site.folder / "cluster.yaml"


def issue_certificates(site, machines):
    authority = Authority.create("site CA")
    ours = authority.issue("tester")
    for name, pem in {"ca.crt": authority.pair.cert, "client.crt": ours.cert, "client.key": ours.key}.items():
        (site.folder / name).write_bytes(pem)
    for machine in machines:
        pair = authority.issue(machine.name, [machine.address, "127.0.0.1"])
        files = {"ca.crt": authority.pair.cert, "ca.key": authority.pair.key}
        for name, pem in (files | {"server.crt": pair.cert, "server.key": pair.key}).items():
            machine.put(f"{PKI}/{name}", pem)
        machine.run(f"mkdir -p -m 700 {DATA}")


def settings_of(machine, machines, certs="/certs"):
    """With the `ca-file` settings that etcd 3.4 dropped."""
    client, peer = (f"https://{machine.address}:{port}" for port in (2379, 2380))
    settings = {
        "name": machine.name,
        "data-dir": "/var/lib/etcd",
        "listen-client-urls": f"https://127.0.0.1:2379,{client}",
        "advertise-client-urls": client,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": ",".join(f"{each.name}=https://{each.address}:2380" for each in machines),
        "snapshot-count": "1000",
    }
    files = {"ca-file": "ca.crt", "cert-file": "server.crt", "key-file": "server.key"}
    return settings | {
        side + flag: f"{certs}/{name}" for side in ("", "peer-") for flag, name in files.items()
    }


def environment_file(settings):
    return "".join(f"ETCD_{flag.upper().replace('-', '_')}={value}\n" for flag, value in settings.items())


def manifest(name, image, words, mounts=MOUNTS):
    lines = ["# Made by the installer.", "apiVersion: v1", "kind: Pod", "metadata:", f"  name: {name}"]
    lines += ["  namespace: kube-system", "spec:", "  hostNetwork: true", "  containers:", "  - command:"]
    lines += [f"    - {word}" for word in words]
    lines += [f"    image: {image}", f"    name: {name.removeprefix('master-')}", "    volumeMounts:"]
    lines += [f"    - {{mountPath: {inner}, name: v{n}}}" for n, inner in enumerate(mounts)]
    lines += ["  volumes:"]
    lines += [f"  - {{hostPath: {{path: {outer}}}, name: v{n}}}" for n, outer in enumerate(mounts.values())]
    return "\n".join(lines) + "\n"


def flags(settings):
    return [f"--{flag}={value}" for flag, value in settings.items()]


def put_manifest(machine, name, text):
    machine.put("/etc/kubernetes/new-manifest", text, mode="600")
    machine.run(f"mv /etc/kubernetes/new-manifest {MANIFESTS}/{name}")


def api_server_manifest(machine, machines):
    settings = {
        "etcd-servers": ",".join(f"https://{each.address}:2379" for each in machines),
        "storage-backend": "etcd2",
        "storage-media-type": "application/json",
        "etcd-cafile": "/certs/ca.crt",
        "etcd-certfile": "/certs/server.crt",
        "etcd-keyfile": "/certs/server.key",
        "tls-cert-file": "/certs/server.crt",
        "tls-private-key-file": "/certs/server.key",
        "insecure-bind-address": machine.address,
        "advertise-address": machine.address,
        "service-cluster-ip-range": "198.51.100.0/24",
    }
    return manifest("kube-apiserver", API_SERVER, ["kube-apiserver", *flags(settings)], {"/certs": PKI})


def etcdctl(site, machine, *words, api=3, check=True):
    """What a plain etcdctl prints, from outside the hosts."""
    names = ("cacert", "cert", "key") if api == 3 else ("ca-file", "cert-file", "key-file")
    tls = [
        f"--{n}={site.folder / f}" for n, f in zip(names, ("ca.crt", "client.crt", "client.key"), strict=True)
    ]
    command = [etcd_folder("3.4") / "etcdctl", f"--endpoints=https://{machine.address}:2379", *tls, *words]
    done = subprocess.run(command, env={"ETCDCTL_API": str(api)}, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return None if done.returncode else done.stdout.strip()


def wait_healthy(site, machines):
    for machine in machines:
        wait_on(machine, lambda m=machine: etcdctl(site, m, "get", "x", check=False) is not None, "etcd")


def releases(site, machines):
    statuses = (etcdctl(site, machine, "endpoint", "status", "-w", "json") for machine in machines)
    return {json.loads(status)[0]["Status"]["version"] for status in statuses}


def revision(site, machine):
    return json.loads(etcdctl(site, machine, "get", "x", "-w", "json"))["header"]["revision"]


def contents(machines, paths):
    """Every file's name, owner, mode and checksum under these paths, hidden ones too."""
    script = f"find {paths} -type f -printf '%p %u %m ' -exec sha256sum {{}} ';' | sort"
    return [machine.run(script) for machine in machines]
