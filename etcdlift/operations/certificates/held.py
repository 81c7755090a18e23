"""The certificate files that a member's host holds, and what its etcd serves."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from shlex import join

from cryptography import x509

from etcdlift.base import LiftError, to_text
from etcdlift.cluster import Member
from etcdlift.cluster.peer_links import registered_peer_urls
from etcdlift.etcd.launch.launch import own_https_url
from etcdlift.etcd.urls import host_of, items_in, port_of
from etcdlift.hosts import files
from etcdlift.hosts.handshake import served_certificate
from etcdlift.operations.certificates.go_x509 import Certificate
from etcdlift.operations.certificates.tls_facts import certificate_file, read_member
from etcdlift.operations.certificates.tls_rules import CA_FLAGS, CLIENT, PEER, MemberTls

# What each file is for, by its setting. LOGIN is for `etcd.tls.cert`, with which etcdlift logs in.
ROLES = {
    "peer-cert-file": "peer",
    "cert-file": "server",
    "peer-client-cert-file": "peer-client",
    "client-cert-file": "server-client",
}
LOGIN = "client"


@dataclass(frozen=True)
class Held:
    """One certificate file. It may have several roles."""

    host: str
    path: str
    key_path: str
    roles: tuple[str, ...]
    text: str = field(repr=False)  # it may hold the key too
    chain: tuple[Certificate, ...]

    @property
    def leaf(self) -> Certificate:
        return self.chain[0]

    @property
    def is_served(self) -> bool:
        """Whether etcd presents it as a server."""
        return "peer" in self.roles or "server" in self.roles


@dataclass(frozen=True)
class Port:
    """The certificate that a member's peer or client port serves, and the one in its file."""

    role: str
    served: x509.Certificate | None  # None if it does not answer
    on_disk: Certificate

    @property
    def is_stale(self) -> bool:
        return self.served not in (None, self.on_disk.parsed)

    @property
    def serves_expired(self) -> bool:
        return self.served is not None and self.served.not_valid_after_utc <= datetime.now(UTC)


@dataclass(frozen=True)
class Holder:
    """A member, with all that its host shows of TLS."""

    member: Member
    tls: MemberTls
    held: Sequence[Held]
    authorities: Mapping[str, Sequence[Certificate]]  # by path
    ports: Sequence[Port]


def read_holder(member: Member) -> Holder:
    """Reads the files of the member's next start. It needs no answer from etcd's API."""
    member.refresh()
    ports = read_ports(member)
    tls = read_member(member, _peer_urls(member, ports))
    bundles = [tls.files.get(side + flag) for side in (PEER, CLIENT) for flag in CA_FLAGS]
    if ca := member.spec.tls.ca:
        bundles.append(certificate_file(member.name, ca, files.read(member.host, ca)))
    authorities = {bundle.path: bundle.certificates for bundle in bundles if bundle}
    return Holder(member, tls, _read_held(member, tls), authorities, ports)


def can_be_asked(ports: Sequence[Port]) -> bool:
    """Returns whether etcd's API is worth a try. An etcd that never had quorum lets requests hang."""
    return all(port.served and not port.serves_expired for port in ports if port.role == "server")


def _peer_urls(member: Member, ports: Sequence[Port]) -> list[str]:
    """Returns those in the member list, or else those that the member was set up with."""
    with suppress(LiftError):
        if can_be_asked(ports):
            return registered_peer_urls([member])[member.name]
    return items_in(member.launch.settings, "initial-advertise-peer-urls")


def _read_held(member: Member, tls: MemberTls) -> list[Held]:
    named = []
    given = member.spec.tls
    for flag, role in ROLES.items():
        if flag in tls.files and (key := tls.settings.get(flag.replace("cert-file", "key-file"))):
            named.append((role, tls.files[flag].path, member.launch.startup.on_host(key)))
    if given.cert and given.key:
        named.append((LOGIN, given.cert, given.key))
    roles: dict[str, list[str]] = {}
    keys = {}
    for role, *paths in named:  # two settings may reach one file through links
        script = f"readlink -mz -- {join(paths)}"
        path, keys[path], _ = to_text(member.host.run(script, "follow links").stdout).split("\0")
        roles.setdefault(path, []).append(role)
    found = []
    for path, own in roles.items():
        text = files.read_text(member.host, path)
        chain = certificate_file(member.name, path, text.encode()).certificates
        found.append(Held(member.name, path, keys[path], tuple(own), text, chain))
    return found


def read_ports(member: Member, *, peer_only: bool = False) -> list[Port]:
    """Returns what the peer port and the client port serve, where they use a certificate file."""
    launch = member.launch
    ports = []
    client_url = launch.given_url if (launch.given_url or "").startswith("https") else None
    urls = {"peer-cert-file": own_https_url(launch.settings, peer=True)}
    if not peer_only:
        urls["cert-file"] = client_url or own_https_url(launch.settings, peer=False)
    for flag, url in urls.items():
        if url and (path := launch.path(flag)):
            on_disk = certificate_file(member.name, path, files.read(member.host, path)).certificates[0]
            der = served_certificate(member.host, host_of(url), port_of(url) or 0)
            ports.append(Port(ROLES[flag], x509.load_der_x509_certificate(der) if der else None, on_disk))
    return ports
