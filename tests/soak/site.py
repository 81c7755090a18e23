"""A site: what a seed draws, and the lab and clients that are made from that."""

import os
import time
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from types import SimpleNamespace

from etcdlift.lab.binaries import etcd_folder
from tests.harness import certificates
from tests.harness.cluster_file import configure, editing
from tests.harness.disks import Disks
from tests.soak.clients import SECRET, Application, Compactor, Master, Watcher, Write, Writer
from tests.soak.traits import Site, draw, releases  # noqa: F401
from tests.soak.wire import Wire

RELEASES = releases()
ODD_NAMES = (
    "_hidden",
    "_dir/key",
    "with space",
    "50%?#",
    "ключ鍵",
    "a+b&c=d",
    "line\nbreak",
    "d/" * 40 + "deep",
)
NEIGHBOURS = {
    "fast v2 writer": lambda wire: Writer(wire, "fast", 0.2, 2),
    "slow v2 writer": lambda wire: Writer(wire, "slow", 7, 2),
    "v3 user with leases": lambda wire: Writer(wire, "other", 0.7, 3),
    "watcher": lambda wire: Watcher(wire, "watcher", 0),
    "compactor": lambda wire: Compactor(wire, "compactor", 3),
}
_WAL = {
    "wal-dir": lambda d: d.set_wal_dir(d.move(d.member / "wal")),
    "link": lambda d: d.link(d.member / "wal"),
    "alias": lambda d: d.set_wal_dir(f"/{d.alias(d.member)}//wal/"),
    "mount point": lambda d: d.set_wal_dir(d.mount(d.move(d.member / "wal"), "1200m")),
}


@contextmanager
def built(site, make_lab):
    """Yields the lab, the wire to it, its listed clients and its neighbours, all at work."""
    settings = {"snapshot-count": str(site.snapshot_count)}
    settings |= {"quota-backend-bytes": str(site.quota_mb << 20)} if site.quota_mb else {}
    shape = {name: getattr(site, name) for name in ("members", "spare", "profile", "embedded")}
    timing = {"heartbeat_ms": 100, "election_ms": 1000, "writer_rate": 1.5}
    lab = make_lab(etcd=site.release, tls=bool(site.tls), keys=20, etcd_settings=settings, **shape, **timing)
    with ExitStack() as stack:
        stack.callback(_free_space, lab)
        stack.enter_context(lab)
        lab.offer(*(release for release in RELEASES if release > site.release))
        wire = Wire(etcd_folder("3.4") / "etcdctl", [host.client_url for host in lab.all_hosts], lab.tls)
        if not site.embedded:
            _age(site, lab, stack)
        listed = [Master(host) for host in lab.hosts if host.master_services] or [
            Application(wire, lab.folder)
        ]
        hidden = _seed(site, wire, listed[0])
        env = _turn_auth_on(lab, wire) if site.auth else {}
        _describe(site, lab, listed[0])
        neighbours = {name: NEIGHBOURS[name](wire) for name in site.neighbours}
        for client in (*neighbours.values(), *(c for c in listed if isinstance(c, Application))):
            stack.callback(client.start().stop)
        yield SimpleNamespace(
            site=site,
            lab=lab,
            wire=wire,
            listed=listed,
            neighbours=neighbours,
            hidden=hidden,
            env=env,
            stack=stack,
        )


def _free_space(lab):
    for folder in [*lab.folder.glob("hosts/*/var/lib"), *lab.folder.glob("hosts/*/other disk *")]:
        for log in list(folder.rglob("*.wal")) + list(folder.rglob("*.tmp")):
            log.unlink(missing_ok=True)


def _age(site, lab, stack):
    """Gives the members their past. Mounts need root; without it the WAL stays where it is."""
    for host in lab.hosts:
        host.etcd_config.write_text(f'{host.etcd_config.read_text()}MOTD="{SECRET}"\n')
    if site.tls == "no SAN":
        certificates.use_cn_only_peer_certificates(lab)
    wal = site.wal if os.geteuid() == 0 or site.wal != "mount point" else ""
    if wal or site.tls == "expiring":
        for host in lab.hosts:
            host.stop()
            _WAL.get(wal, id)(Disks(host, stack))
            for stem in ("server", "peer") if site.tls == "expiring" else ():
                soon = certificates.issue(certificates.lab_ca(lab), host.name, ["127.0.0.1"], days=10)
                certificates.install(host, stem, soon)
        for host in lab.hosts:
            host.start()
        lab.wait_healthy()


def _seed(site, wire, owner):
    """Writes the application's older keys into its ledger. Returns the hidden paths among them."""
    root = "/kubernetes.io/configmaps/old" if site.profile == "openshift" else "/app/old"
    lives = {"lasting": None, "hour": 3600, "minute": 60, "soon": 25}
    for name, ttl in (lives | dict.fromkeys(ODD_NAMES if site.odd_keys else ())).items():
        began, value = time.time(), f'{{"kind":"ConfigMap","apiVersion":"v1","note":"{SECRET} é"}}'
        wire.v2(wire.urls[0], "PUT", f"{root}/{name}", value=value, **({"ttl": ttl} if ttl else {}))
        owner.ledger[f"{root}/{name}"] = Write(value, began, ttl and began + ttl)
    return [f"{root}/_hidden", f"{root}/_dir"]


def _turn_auth_on(lab, wire):
    login = f"root:{SECRET}-password"
    lab.etcdctl("user", "add", login, api=2)
    lab.etcdctl("auth", "enable", api=2)
    for words in (f"user add {login}", "role add root", "user grant-role root root", "auth enable"):
        lab.etcdctl(*words.split(), check="role" not in words)
    wire.login = login
    return {"ETCDLIFT_ETCD_PASSWORD": login.partition(":")[2]}


def _describe(site, lab, client):
    migration = {} if site.keep_json else {"keep_json": False}  # by default JSON is kept until the purge
    migration |= {"raise_revision": "jump"} if site.jump else {}
    at_once = [{"status": "False", "timeout": "0s"}]
    health = {"nodeStartupTimeout": "25s", "unhealthyConditions": at_once}
    configure(lab, migration=migration, health=health)
    with editing(lab) as document:
        first = document["etcd"]["hosts"][0]
        if isinstance(client, Application):
            login = {name: deepcopy(first[name]) for name in ("name", "address", "ssh", "state_dir")}
            document["applications"] = [
                {"name": "app", "prefixes": ["/app"], "hosts": [login | client.entry()]}
            ]
        for host in document["etcd"]["hosts"] if site.runtime == "commands" else ():
            program = host["service_manager"]["supervisorctl"]
            commands = {verb: f"{program} {verb} {{service}}" for verb in ("start", "stop", "status")}
            host["service_manager"] = {"kind": "commands", **commands}
