"""A lab as a whole: making it, finding it again, asking it things, and ending it."""

import contextlib
import dataclasses
import http.client
import json
import os
import random
import shutil
import signal
import socket
import ssl
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML

from etcdlift.base import LiftError, Refused, Release
from etcdlift.etcd.gates import TARGET_CORRUPTS, V2_GONE
from etcdlift.lab import describe, layouts, loader, provision, v3_loader
from etcdlift.lab.binaries import etcd_folder, later_minors, release_in
from etcdlift.lab.host import ADDRESS, PORTS_PER_HOST, LabHost, Role, booting, wait_for
from etcdlift.lab.openshift import install_openshift
from etcdlift.lab.options import MAX_HOSTS, LabOptions
from etcdlift.lab.ssh import install_launcher, install_ssh

_RECORD = ".lab-record.json"
_FORMAT = 1
_OWN_NAMES = ("hosts", "ssh", "tls", "bin", "binaries", "state", "cluster.yaml", "lab.json")
_BLOCK = 1 + MAX_HOSTS * PORTS_PER_HOST


class Lab:
    """A real etcd cluster on loopback. Make one with `Lab.up`, or find a running one with `Lab.open`."""

    def __init__(self, folder: Path, options: LabOptions, first_port: int) -> None:
        self.folder = folder
        self.options = options
        self.cluster_file = folder / "cluster.yaml"
        self.all_hosts = _lay_out(folder, options, first_port)
        self.hosts = [host for host in self.all_hosts if host.role in ("member", "embedded")]
        self.spares = [host for host in self.all_hosts if host not in self.hosts]
        files = {"ca": "ca.crt", "cert": "client.crt", "key": "client.key"}
        self.tls = {use: str(folder / "tls" / name) for use, name in files.items()} if options.tls else None

    @classmethod
    def up(cls, folder: str | Path, options: LabOptions | None = None) -> Self:
        """Returns once every member is healthy and holds the keys. A failure leaves no process."""
        if sys.platform != "linux":
            raise Refused("the lab runs on Linux only", advice="run it in a Linux machine or container")
        folder = Path(folder).resolve()
        options = options or LabOptions()
        try:
            binaries = etcd_folder(options.etcd)
            release = release_in(binaries)
            if options.openshift and options.writer_rate and release >= V2_GONE:
                what = f"the lab's OpenShift masters begin on v2, which etcd {release} does not have"
                raise Refused(what, advice="choose another --profile, or an --etcd up to 3.5")
            _clear(folder)
            with reserve_block() as guard:
                first_port = guard.getsockname()[1] + 1
                record = {"format": _FORMAT, "first_port": first_port, "options": dataclasses.asdict(options)}
                provision.write(folder / _RECORD, json.dumps(record))
                lab = cls(folder, options, first_port)
                site = provision.Site(options, lab.all_hosts, binaries, release)
                lab._install(site)
                lab._boot(site, guard)
        except OSError as error:
            advice = "choose a folder that you can write to, on a disk with room"
            raise Refused(f"could not make a lab in {folder}: {error}", advice=advice) from None
        return lab

    @classmethod
    def open(cls, folder: str | Path) -> Self:
        folder = Path(folder).resolve()
        try:
            record = json.loads((folder / _RECORD).read_text())
            if record["format"] != _FORMAT:
                raise ValueError("it was made by another version of etcdlift")
            return cls(folder, LabOptions(**record["options"]), record["first_port"])
        except (FileNotFoundError, NotADirectoryError):
            advice = "name a lab's folder, or make one with `etcdlift lab up`"
            raise Refused(f"there is no lab in {folder}", advice=advice) from None
        except (OSError, ValueError, LookupError, TypeError) as error:
            advice = "make a new one in another folder, with `etcdlift lab up`"
            raise Refused(f"the lab in {folder} cannot be read: {error}", advice=advice) from None

    def down(self) -> None:
        """Ends every process of the lab. Its files stay."""
        for host in self.all_hosts:
            host.send_signal(signal.SIGTERM)
        wait_for(lambda: not any(host.booted for host in self.all_hosts), "the lab's processes to end")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.down()

    def host(self, name: str) -> LabHost:
        for host in self.all_hosts:
            if host.name == name:
                return host
        raise Refused(
            f"the lab has no host {name!r}: it has {', '.join(h.name for h in self.all_hosts)}",
            advice="name one of those",
        )

    def offer(self, *versions: str) -> None:
        """Puts releases where the cluster file's `binaries` looks, for `upgrade --to`."""
        for source in map(etcd_folder, versions):
            (self.folder / "binaries" / f"etcd-{release_in(source)}").symlink_to(source)

    def offer_later_minors(self) -> list[str]:
        """Offers each later minor that can be fetched. Returns a line for each that cannot."""
        lacking = []
        for version in later_minors(self.options.etcd):
            try:
                self.offer(version)
            except Refused as error:
                lacking.append(f"{version}: {error.what}")
        return lacking

    def seeded(self) -> Iterator[layouts.Entry]:
        """Returns the entries that `up` wrote: to v2, or from 3.6 on to v3."""
        options = self.options
        return layouts.entries(options.profile, options.keys, options.value_size, options.ttl_share)

    def connect(self, host: LabHost | None = None, timeout: float = 5) -> http.client.HTTPConnection:
        """Returns a connection to one member's client port, by default the first's."""
        port = (host or self.hosts[0]).client_port
        if self.tls:
            return http.client.HTTPSConnection(ADDRESS, port, timeout=timeout, context=self._tls_context)
        return http.client.HTTPConnection(ADDRESS, port, timeout=timeout)

    def get_json(self, path: str, host: LabHost | None = None) -> Any:
        """Returns a member's answer to a GET such as /version or /v2/keys/a, or None if it gives no JSON."""
        try:
            with contextlib.closing(self.connect(host)) as connection:
                connection.request("GET", path)
                return json.load(connection.getresponse())
        except (OSError, ValueError, http.client.HTTPException):
            return None

    def load(self, entries: Iterator[layouts.Entry], count: int) -> None:
        """Writes about `count` entries to v2, through the leader."""
        loader.load((self.leader() or self.hosts[0]).client_port, self._tls_context, entries, count)

    def healthy(self, host: LabHost) -> bool:
        return (self.get_json("/health", host) or {}).get("health") == "true"

    def wait_healthy(self, *hosts: LabHost) -> None:
        for host in hosts or self.hosts:
            wait_for(partial(self.healthy, host), f"{host.name} to be healthy")

    def start_member(self, host: LabHost) -> bool:
        """Starts a host's etcd, and returns whether it became healthy. Without a quorum it cannot."""
        host.start()
        with contextlib.suppress(LiftError):
            wait_for(lambda: self.healthy(host) or not host.pid(), "etcd", timeout=10)
        if not host.pid():
            raise _ended(host, host.etcd_service)
        return self.healthy(host)

    def leader(self) -> LabHost | None:
        """Returns None if there is no leader, or if the v2 API, which it asks, is off."""
        for host in self.all_hosts:
            if (self.get_json("/v2/stats/self", host) or {}).get("state") == "StateLeader":
                return host
        return None

    def summary(self) -> dict[str, Any]:
        """Returns the content of lab.json."""
        return {
            "cluster_file": str(self.cluster_file),
            "etcdctl": str(self.folder / "bin/etcdctl"),
            "tls": self.tls,
            "hosts": [describe.host_summary(host) for host in self.hosts],
            "spare_hosts": [describe.host_summary(host) for host in self.spares],
        }

    @cached_property
    def _tls_context(self) -> ssl.SSLContext | None:
        if not self.tls:
            return None
        context = ssl.create_default_context(cafile=self.tls["ca"])
        context.load_cert_chain(self.tls["cert"], self.tls["key"])
        return context

    def _install(self, site: provision.Site) -> None:
        install_ssh(self.folder / "ssh", self.all_hosts)
        for host in self.all_hosts:
            services = {} if host.role == "embedded" else provision.install_etcd(site, host)
            if host.master_services:
                services |= install_openshift(site, host)
            provision.install_supervisor(host, services | {"sshd": install_launcher(host)})
        provision.install_programs(site.binaries, self.folder / "bin")
        (self.folder / "binaries").mkdir()
        if self.tls:
            provision.write(self.folder / "tls/ca.crt", site.authority.pair.cert)
            provision.write_certificate(self.folder / "tls/client", site.authority, "lab-client")
        document = describe.cluster_document(self.folder, self.options.profile, self.all_hosts)
        if site.release < (3, 3):  # the lab's 3.2 and 3.3 are such targets
            document["waive"] = [TARGET_CORRUPTS]
        yaml = YAML()
        yaml.width = 1 << 16
        yaml.dump(document, self.cluster_file)
        provision.write(self.folder / "lab.json", json.dumps(self.summary(), indent=2) + "\n")

    def _seed(self, release: Release) -> None:
        if release < V2_GONE:
            self.load(self.seeded(), self.options.keys)
            return
        with contextlib.closing(self.connect(timeout=60)) as connection:
            v3_loader.load(connection, self.seeded())

    def _boot(self, site: provision.Site, guard: socket.socket) -> None:
        def serves_v3(host: LabHost) -> bool:  # v3 is off until the members agree on a version
            version = (self.get_json("/version", host) or {}).get("etcdcluster")
            return version == "{}.{}.0".format(*site.release) and self.healthy(host)

        def has_written(host: LabHost) -> bool:
            return host.write_log.exists() and host.write_log.stat().st_size > 0

        try:
            boot_hosts(self.all_hosts, guard, new_cluster=len(self.hosts) > 1)
            for host in self.hosts:
                await_service(host, host.etcd_service, serves_v3)
            if self.options.keys:
                self._seed(site.release)
                self.wait_healthy()  # a linearizable read, so each member has applied every key
            if self.options.openshift and self.options.writer_rate:
                for host in self.hosts:
                    await_service(host, host.master_services[0], has_written)
            if not self.options.tied_to_parent:
                for host in self.all_hosts:
                    (host.root / "run/detached").touch()  # host_init.py then outlives this process
        except BaseException:
            self.down()
            raise


def reserve_block() -> socket.socket:
    """Returns a socket bound to a free block's first port. Other labs skip the block while it is open."""
    # Ephemeral ports come last, since an outgoing connection could take a stopped member's.
    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    blocks = range(12000, 65536 - _BLOCK, _BLOCK)
    for first in sorted(blocks, key=lambda n: (low - _BLOCK < n <= high, random.SystemRandom().random())):
        guard = socket.socket()
        try:
            guard.bind((ADDRESS, first))
            for port in range(first + 1, first + _BLOCK):
                socket.create_server((ADDRESS, port)).close()
        except OSError:
            guard.close()
        else:
            return guard
    advice = "end another lab with `etcdlift lab down`"
    raise Refused(f"there is no block of {_BLOCK} free ports on {ADDRESS}", advice=advice)


def boot_hosts(hosts: Sequence[LabHost], port_guard: socket.socket, *, new_cluster: bool = False) -> None:
    """Boots the hosts, and waits until each one's sshd listens.

    A new cluster's first member gets a head start. Members that start together each wait a second
    for every other one, to ask whether their cluster exists already.
    """
    with booting(hosts, port_guard.fileno()):
        if new_cluster:
            with contextlib.suppress(LiftError):  # it may keep its log elsewhere, or have ended
                wait_for((hosts[0].data_dir / "member/wal").exists, "the first member", timeout=3)
    for host in hosts:
        await_service(host, "sshd", lambda host: "Server listening" in host.log("sshd"))


def await_service(host: LabHost, service: str, ready: Callable[[LabHost], object]) -> None:
    """Waits until `ready` is true. Raises LiftError, with the service's log, if the service ends first."""

    def ready_or_dead() -> object:
        if not host.booted or f"exited: {service} " in host.log("supervisord"):
            raise _ended(host, service)
        return ready(host)

    wait_for(ready_or_dead, f"{service} on {host.name}, whose logs are in {host.root / 'var/log'},")


def _ended(host: LabHost, service: str) -> LiftError:
    log_tail = "\n".join((host.log(service) or host.log("init")).splitlines()[-5:])
    return LiftError(f"the lab's {service} ended at once:\n{log_tail}", host=host.name)


def _lay_out(folder: Path, options: LabOptions, first_port: int) -> list[LabHost]:
    roles: list[Role] = ["embedded", "external"] if options.embedded else ["member"] * options.members
    masters: tuple[str, ...] = ("origin-master-api", "origin-master-controllers")
    if options.embedded or options.members == 1:
        masters = ("origin-master",)
    scheme = "https" if options.tls else "http"
    first_number = 0 if options.embedded else 1
    hosts = []
    for index, role in enumerate(roles + ["spare"] * options.spare):
        name = "master1" if role == "embedded" else f"etcd{first_number + index}"
        services = masters if options.openshift and role in ("member", "embedded") else ()
        port = first_port + index * PORTS_PER_HOST
        hosts.append(LabHost(name, folder / "hosts" / name, role, scheme, port, services))
    return hosts


def _clear(folder: Path) -> None:
    """Removes the files of a lab that is down. Raises Refused if it is up, or the files are not a lab's."""
    if not str(folder).isprintable():
        advice = "choose another folder"
        raise Refused(f"the lab's folder has a control character in its name: {str(folder)!r}", advice=advice)
    taken = [folder / name for name in _OWN_NAMES if os.path.lexists(folder / name)]
    if not (folder / _RECORD).exists():
        if taken:
            raise Refused(f"{taken[0]} exists and is not a lab's", advice="choose an empty folder")
    elif any(host.booted for host in Lab.open(folder).all_hosts):
        raise Refused(f"a lab is already up in {folder}", advice="end it with `etcdlift lab down`")
    for path in taken:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
