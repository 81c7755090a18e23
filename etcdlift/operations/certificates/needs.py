"""What a certificate lacks for the newest etcd, and which CAs it relies on. Nothing here touches a host."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from cryptography import x509

from etcdlift.base import Release
from etcdlift.cluster.checks import EXPIRING
from etcdlift.etcd import gates
from etcdlift.etcd.build import STRICTEST_GO, Build
from etcdlift.etcd.go_x509 import USAGES, Certificate, chain_faults, is_signed_by, name_fault
from etcdlift.etcd.urls import WILDCARDS, as_address
from etcdlift.operations.certificates.held import LOGIN, ROLES, Held
from etcdlift.operations.certificates.tls_rules import CLIENT, PEER, MemberTls, covers_source, https_hosts

NEWEST = Build(Release(*gates.NEWEST), STRICTEST_GO)
_HOST_NAME = re.compile(r"(\*\.)?[A-Za-z0-9_]([A-Za-z0-9_.-]*[A-Za-z0-9])?")


@dataclass(frozen=True)
class Additions:
    """What a renewed certificate gets that the old one lacks."""

    names: Sequence[str] = ()  # host names and addresses
    usages: Sequence[x509.ObjectIdentifier] = ()


def additions(held: Held, everyone: Sequence[MemberTls]) -> Additions:
    """Returns the SANs and usages that the newest etcd demands of the certificate, and that it lacks."""
    own = next(each for each in everyone if each.host == held.host)
    leaf = held.leaf
    hosts = https_hosts(own.peer_urls) if "peer" in held.roles else []
    if "server" in held.roles:
        hosts += own.client_hosts
    names = [host for host in hosts if host not in WILDCARDS and name_fault(leaf, host, NEWEST)]
    if dials(held, own, PEER) and (names or leaf.sans):  # with no SAN at all, the source is not checked
        for sources in (other.sources.get(held.host, ()) for other in everyone):
            if not (leaf.sans and any(covers_source(leaf, source, NEWEST.release) for source in sources)):
                names += (source.address for source in sources)
    # Old clients take the CN for a host name until there is a SAN, or for some until there is a DNS SAN.
    ends_common_name = not leaf.dns_names and any(not (leaf.sans and as_address(name)) for name in names)
    if ends_common_name and _HOST_NAME.fullmatch(leaf.common_name) and leaf.common_name not in leaf.addresses:
        names.append(leaf.common_name)
    usages = [USAGES[usage] for usage in _usages(held, own) if not leaf.allows(usage)]
    return Additions(tuple(dict.fromkeys(names)), tuple(usages))


def dials(held: Held, own: MemberTls, side: str) -> bool:
    """Returns whether etcd presents this file as a client, to its peers or to its own client port."""
    flag = "client-cert-file" if side + "client-cert-file" in own.files else "cert-file"
    return ROLES[side + flag] in held.roles


def _usages(held: Held, own: MemberTls) -> Iterator[str]:
    if held.is_served:
        yield "serverAuth"
    demanding = (side for side in (PEER, CLIENT) if own.demands_certificates(side, NEWEST.release))
    if LOGIN in held.roles or any(dials(held, own, side) for side in demanding):
        yield "clientAuth"


def has_repairable_fault(held: Held, everyone: Sequence[MemberTls]) -> bool:
    """Returns whether the newest etcd rejects the certificate for something that a renewal repairs."""
    usage = "serverAuth" if held.is_served else "clientAuth"
    faults = chain_faults([held.leaf], None, usage, NEWEST)
    return additions(held, everyone) != Additions() or any(fault.renewal_repairs for fault in faults)


def expires_soon(cert: Certificate, now: datetime) -> bool:
    return cert.expiry - now < EXPIRING


def issuers(chain: Sequence[Certificate], authorities: Sequence[Certificate]) -> list[Certificate]:
    """Returns the CAs above a file's first certificate, nearest first, as far as they are known."""
    path = [chain[0]]
    while path[-1].parsed.issuer != path[-1].parsed.subject:
        above = [ca for ca in (*authorities, *chain) if ca not in path and is_signed_by(path[-1], ca)]
        if not above:
            break
        path.append(max(above, key=lambda ca: ca.expiry))
    return path[1:]


def reloads(release: Release) -> bool:
    """Returns whether the release serves a replaced certificate to every new connection, with no restart."""
    return release >= (3, 3, 4) or (3, 2, 19) <= release < (3, 3)
