"""Makes the lab and the clients of a site, with the past that its traits give it."""

import os
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from etcdlift.lab.binaries import etcd_folder
from etcdlift.lab.host import wait_for
from etcdlift.lab.provision import tls_settings
from tests.harness import certificates
from tests.harness.cluster_file import configure, editing
from tests.harness.disks import Disks
from tests.harness.hooks import RecordedHooks
from tests.soak import applications
from tests.soak.clients import SECRET, Compactor, Watcher, Writer
from tests.soak.patroni import require_postgres
from tests.soak.traits import Site, releases, source_of  # noqa: F401
from tests.soak.wire import Wire

NEIGHBOURS = {
    "fast v2 writer": lambda wire: Writer(wire, "fast", 0.3, 2),
    "slow v2 writer": lambda wire: Writer(wire, "slow", 7, 2),
    "v3 user with leases": lambda wire: Writer(wire, "other", 1, 3),
    "watcher": lambda wire: Watcher(wire, "watcher", 0),
    "compactor": lambda wire: Compactor(wire, "compactor", 3),
}
_AUTH = {"v2": {2}, "v3": {3}, "both": {2, 3}}
_WAL_SIZE = "1200m"
_WAL = {
    "wal-dir": lambda d: d.set_wal_dir(d.move(d.member / "wal")),
    "link": lambda d: d.link(d.member / "wal"),
    "alias": lambda d: d.set_wal_dir(f"/{d.alias(d.member)}//wal/"),
    "mount point": lambda d: d.set_wal_dir(d.mount(d.move(d.member / "wal"), _WAL_SIZE)),
}
_EMBEDDED_WAL = _WAL | {"mount point": lambda d: d.mount(d.member / "wal", _WAL_SIZE)}
_CA_FILES = ("ca-file", "peer-ca-file")


@contextmanager
def built(site, make_lab):
    """Yields the lab, the wire to it, its listed clients and its neighbours, all at work."""
    if site.profile == "patroni":
        require_postgres()
    lab = make_lab(**_lab_options(site))
    with ExitStack() as stack:
        stack.callback(_free_space, lab)
        stack.enter_context(lab)
        lab.offer(*(source_of(release) for release in releases() if release > site.release))
        wire = Wire(etcd_folder("3.4") / "etcdctl", [host.client_url for host in lab.all_hosts], lab.tls)
        _age(site, lab, stack)
        logins = applications.logins_for(site, lab, wire)
        if site.auth:
            logins.turn_on(_AUTH[site.auth])
        _configure(site, lab)
        listed, hidden = applications.listed_clients(site, lab, wire, stack)
        if site.runtime == "commands":
            _use_commands(lab)
        flags = [client.flag for client in listed if hasattr(client, "flag")]
        yield SimpleNamespace(
            site=site,
            lab=lab,
            wire=wire,
            listed=listed,
            neighbours=_neighbours(site, wire, stack),
            hidden=hidden,
            hooks=RecordedHooks(lab, SECRET, flags) if site.hooks else None,
            logins=logins,
            env=logins.env,
            stack=stack,
        )


def _lab_options(site):
    settings = {"snapshot-count": str(site.snapshot_count)}
    if site.quota_mb:
        settings["quota-backend-bytes"] = str(site.quota_mb << 20)
    on_v2 = site.data != "v3"
    is_real = site.profile in ("patroni", "kubernetes")
    return {
        **{name: getattr(site, name) for name in ("members", "spare", "profile", "embedded")},
        "etcd": source_of(site.release),
        "tls": bool(site.tls),
        "etcd_settings": settings,
        "keys": 20 if on_v2 and not is_real else 0,
        "writer_rate": applications.MASTER_RATE if on_v2 else 0,
        "heartbeat_ms": 100,
        "election_ms": 1000,
    }


def _free_space(lab):
    for folder in [*lab.folder.glob("hosts/*/var/lib"), *lab.folder.glob("hosts/*/other disk *")]:
        for log in list(folder.rglob("*.wal")) + list(folder.rglob("*.tmp")):
            log.unlink(missing_ok=True)


def _neighbours(site, wire, stack):
    neighbours = {name: NEIGHBOURS[name](wire) for name in site.neighbours}
    for client in neighbours.values():
        stack.callback(client.start().stop)
    if site.data == "v2 and v3":
        former = Writer(wire, "former", 0.01, 3).start()
        stack.callback(former.stop)
        wait_for(lambda: len(former.ledger) >= 8, "keys in v3")
        former.stop()
        neighbours["former v3 user"] = former
    return neighbours


def _configure(site, lab):
    migration = {}
    if not site.keep_json:  # by default JSON is kept until the purge
        migration["keep_json"] = False
    if site.jump:
        migration["raise_revision"] = "jump"
    at_once = [{"status": "False", "timeout": "0s"}]
    configure(lab, migration=migration, health={"nodeStartupTimeout": "25s", "unhealthyConditions": at_once})


def _use_commands(lab):
    with editing(lab) as document:
        for host in document["etcd"]["hosts"]:
            program = host["service_manager"]["supervisorctl"]
            commands = {verb: f"{program} {verb} {{service}}" for verb in ("start", "stop", "status")}
            host["service_manager"] = {"kind": "commands", **commands}


def _age(site, lab, stack):
    """Gives the members their certificates and disks. Without root, the WAL gets no mount point."""
    if not site.embedded:
        for host in lab.hosts:
            host.etcd_config.write_text(f'{host.etcd_config.read_text()}MOTD="{SECRET}"\n')
    if site.tls == "no SAN" and not site.embedded:
        certificates.use_cn_only_peer_certificates(lab)
    if not (changes := _changes(site, lab, stack)):
        return
    for host in lab.hosts:
        host.stop()
        for change in changes:
            change(host)
    for host in lab.hosts:
        host.start()
    lab.wait_healthy()


def _changes(site, lab, stack):
    """Returns what is done to each host while its etcd is stopped."""
    changes = []
    can_mount = os.geteuid() == 0
    if site.wal and (can_mount or site.wal != "mount point"):
        layouts = _EMBEDDED_WAL if site.embedded else _WAL
        changes.append(lambda host: layouts[site.wal](Disks(host, stack)))
    if site.tls == "expiring":
        changes.append(lambda host: _use_expiring_certificates(lab, host))
    if site.tls == "no SAN" and site.embedded:
        changes.append(lambda host: _use_embedded_peer_without_san(lab, host))
    lab_has_ca_file = site.tls and site.release < "3.4" and not site.embedded
    if lab_has_ca_file and not site.ca_file:
        changes.append(_use_client_cert_auth)
    return changes


def _use_expiring_certificates(lab, host):
    stems = [host.etcd_config.parent / "server", host.etcd_config.parent / "peer"]
    if host.role == "embedded":
        stems = [host.master_config.parent / "etcd.server"]
    for stem in stems:
        pair = certificates.issue(certificates.lab_ca(lab), host.name, ["127.0.0.1"], days=10)
        certificates.save(pair, stem)


def _use_embedded_peer_without_san(lab, host):
    pair = certificates.issue(certificates.lab_ca(lab), "localhost")
    certificates.save(pair, host.master_config.parent / "etcd.peer")
    # The first two are the certificate and the key under peerServingInfo.
    host.master_config.write_text(host.master_config.read_text().replace("etcd.server", "etcd.peer", 2))


def _use_client_cert_auth(host):
    for flag, value in (dict.fromkeys(_CA_FILES) | tls_settings(host, old_ca_files=())).items():
        certificates.set_setting(host, flag, value)
