"""etcd on the systemd hosts, set up as two distributions' users have it."""

import json

from etcdlift.lab.host import wait_for
from etcdlift.spec.formats.certificates import Authority

# As on RHEL 7, three settings arrive both as variables and as flags, which is fatal from 3.4 on.
RHEL_UNIT = r"""[Unit]
Description=etcd
After=network.target

[Service]
Type=notify
User=etcd
WorkingDirectory=/var/lib/etcd/
EnvironmentFile=-/etc/etcd/etcd.conf
ExecStart=/bin/bash -c "GOMAXPROCS=$(nproc) /usr/bin/etcd --name=\"${ETCD_NAME}\" \
    --data-dir=\"${ETCD_DATA_DIR}\" --listen-client-urls=\"${ETCD_LISTEN_CLIENT_URLS}\""
Restart=on-failure
LimitNOFILE=65536
"""


def install_rhel_style(site, programs):
    """With mutual TLS through the old `ca-file` settings."""
    authority = Authority.create("site CA")
    for machine in site.machines:
        for name in ("etcd", "etcdctl"):
            machine.put(f"/usr/bin/{name}", (programs / name).read_bytes(), mode="755")
        pair = authority.issue(machine.name, [machine.address])
        settings = {"NAME": machine.name, "DATA_DIR": "/var/lib/etcd/default.etcd"}
        settings |= _cluster_settings(site, machine, "https")
        for use, pem in (("CA", authority.pair.cert), ("CERT", pair.cert), ("KEY", pair.key)):
            path = f"/etc/etcd/{use.lower()}.pem"
            machine.put(path, pem, owner="etcd:etcd", mode="600")
            settings |= {f"{use}_FILE": path, f"PEER_{use}_FILE": path}
        machine.put("/etc/etcd/etcd.conf", _environment_file(settings), owner="root:etcd", mode="640")
        machine.put("/usr/lib/systemd/system/etcd.service", RHEL_UNIT)
    _start(site)


def install_debian_package(site):
    """The package's own programs and unit, which gives the name and the data directory."""
    for machine in site.machines:
        machine.put("/etc/default/etcd", _environment_file(_cluster_settings(site, machine, "http")))
    _start(site)


def etcdctl(machine, words, api=3):
    """What the host's own etcdctl prints."""
    return machine.run(_etcdctl(machine, words, api))


def running_release(machine):
    return json.loads(etcdctl(machine, "endpoint status -w json"))[0]["Status"]["version"]


def _etcdctl(machine, words, api=3):
    scheme, flags = "http", ""
    if machine.ok("test -e /etc/etcd/ca.pem"):
        names = ("cacert", "cert", "key") if api == 3 else ("ca-file", "cert-file", "key-file")
        pairs = zip(names, ("ca", "cert", "key"), strict=True)
        scheme, flags = "https", " ".join(f"--{name}=/etc/etcd/{use}.pem" for name, use in pairs)
    return f"ETCDCTL_API={api} etcdctl --endpoints={scheme}://{machine.address}:2379 {flags} {words}"


def _cluster_settings(site, machine, scheme):
    client, peer = (f"{scheme}://{machine.address}:{port}" for port in (2379, 2380))
    return {
        "LISTEN_CLIENT_URLS": client,
        "ADVERTISE_CLIENT_URLS": client,
        "LISTEN_PEER_URLS": peer,
        "INITIAL_ADVERTISE_PEER_URLS": peer,
        "INITIAL_CLUSTER": ",".join(f"{each.name}={scheme}://{each.address}:2380" for each in site.machines),
    }


def _environment_file(settings):
    return "".join(f'ETCD_{name}="{value}"\n' for name, value in settings.items())


def _start(site):
    for machine in site.machines:
        machine.run("systemctl unmask etcd; systemctl start --no-block etcd")
    for machine in site.machines:
        wait_for(lambda m=machine: m.ok(_etcdctl(m, "endpoint health")), f"etcd on {machine.name}")
