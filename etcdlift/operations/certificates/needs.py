"""What a certificate lacks for the newest etcd, and which CAs it relies on. Nothing here touches a host."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from etcdlift.base import Release
from etcdlift.cluster.checks import EXPIRING
from etcdlift.etcd import gates
from etcdlift.etcd.build import STRICTEST_GO, Build
from etcdlift.etcd.go_x509 import USAGES, Certificate, as_address, chain_faults, is_signed_by, name_fault
from etcdlift.operations.certificates.held import OURS, ROLES, Held
from etcdlift.operations.certificates.tls_rules import CLIENT, PEER, MemberTls, covers_source, https_hosts
from etcdlift.spec.formats.reissue import Additions

NEWEST = Build(Release(*gates.NEWEST), STRICTEST_GO)
_HOST_NAME = re.compile(r"(\*\.)?[A-Za-z0-9_]([A-Za-z0-9_.-]*[A-Za-z0-9])?")
_WILDCARDS = ("0.0.0.0", "::")


def additions(held: Held, everyone: Sequence[MemberTls]) -> Additions:
    own, leaf = next(each for each in everyone if each.host == held.host), held.leaf
    hosts = https_hosts(own.peer_urls) if "peer" in held.roles else []
    if "server" in held.roles:
        hosts += https_hosts(own.settings.get("advertise-client-urls", "").split(","))
    names = [host for host in hosts if host not in _WILDCARDS and name_fault(leaf, host, NEWEST)]
    if dials(held, own, PEER) and (names or leaf.sans):  # with no SAN at all, the source is not checked
        for sources in (other.sources.get(held.host, ()) for other in everyone):
            if not (leaf.sans and any(covers_source(leaf, source, NEWEST.release) for source in sources)):
                names += (source.address for source in sources)
    # Old clients take the CN for a host name until there is a SAN, or for some until there is a DNS SAN.
    ends_common_name = not leaf.dns_names and any(not (leaf.sans and as_address(name)) for name in names)
    if ends_common_name and _HOST_NAME.fullmatch(leaf.common_name):
        names += [] if leaf.common_name in leaf.addresses else [leaf.common_name]
    usages = [USAGES[usage] for usage in _usages(held, own) if not leaf.allows(usage)]
    return Additions(tuple(dict.fromkeys(names)), tuple(usages))


def dials(held: Held, own: MemberTls, side: str) -> bool:
    """Returns whether etcd presents this file as a client, to its peers or to its own client port."""
    flags = (side + "cert-file", side + "client-cert-file")
    return ROLES[flags[flags[1] in own.files]] in held.roles


def _usages(held: Held, own: MemberTls) -> Iterator[str]:
    if {"peer", "server"} & {*held.roles}:
        yield "serverAuth"
    demanding = (side for side in (PEER, CLIENT) if own.demands_certificates(side, NEWEST.release))
    if OURS in held.roles or any(dials(held, own, side) for side in demanding):
        yield "clientAuth"


def has_mendable_fault(held: Held, everyone: Sequence[MemberTls]) -> bool:
    """Returns whether the newest etcd rejects the certificate for something that a renewal mends."""
    usage = "serverAuth" if {"peer", "server"} & {*held.roles} else "clientAuth"
    faults = chain_faults([held.leaf], None, usage, NEWEST)
    return bool(additions(held, everyone)) or any(fault.renewal_mends for fault in faults)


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
