"""Whether members will accept each other's certificates and their clients', and the remedy if not.

Nothing here touches a host.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from etcdlift.base import Release
from etcdlift.cluster import Findings
from etcdlift.etcd.build import Build
from etcdlift.etcd.config.admission import demands_certificates
from etcdlift.etcd.urls import host_of, items_in
from etcdlift.operations.certificates.go_x509 import (
    Certificate,
    Fault,
    chain_faults,
    name_fault,
    parse_faults,
    san,
)
from etcdlift.spec.formats.spelling import is_true

PEER = "peer-"  # the prefix of the peer port's settings
CLIENT = ""  # and that of the client port's
CA_FLAGS = ("trusted-ca-file", "ca-file")
FILE_FLAGS = tuple(
    side + flag for side in (PEER, CLIENT) for flag in ("cert-file", "client-cert-file", *CA_FLAGS)
)
PEER_CERTIFICATES = "peer-certificates"
CERTIFICATES = "certificates"
FROM_ELSEWHERE = "issue it yourself and install it with `etcdlift renew-certs CLUSTER --from FOLDER`"
_NOT_SET = Fault("is not set, and peers demand a certificate")


@dataclass(frozen=True)
class CertificateFile:
    path: str
    certificates: tuple[Certificate, ...]


@dataclass(frozen=True)
class Source:
    """An address that a peer connects from, with what the accepting host's resolver says of it."""

    address: str
    reverse_names: frozenset[str] = frozenset()
    forward_names: frozenset[str] = frozenset()  # those of the peer's DNS SANs that resolve to it


@dataclass(frozen=True)
class MemberTls:
    """A member's TLS settings and files."""

    host: str
    peer_urls: tuple[str, ...]
    settings: Mapping[str, str] = field(repr=False)  # of its next start
    files: Mapping[str, CertificateFile]  # by flag
    godebug: str = ""
    from_yaml: bool = False
    # By connecting host. Behind NAT there are several, of which that host's is one.
    sources: Mapping[str, Sequence[Source]] = field(default_factory=dict)

    @property
    def client_hosts(self) -> list[str]:
        """The hosts in the https URLs that it advertises to clients."""
        return https_hosts(items_in(self.settings, "advertise-client-urls"))

    def trusted(self, side: str) -> list[Certificate] | None:
        """Returns the CAs of one port, or None where the system's are used."""
        bundles = [self.files[side + flag] for flag in CA_FLAGS if side + flag in self.files]
        return [cert for bundle in bundles for cert in bundle.certificates] or None

    def demands_certificates(self, side: str, release: Release) -> bool:
        if side + "cert-file" not in self.files:  # auto-tls replaces all other TLS settings of its port
            return False
        will_be_converted = side + "ca-file" in self.settings
        return will_be_converted or demands_certificates(self.settings, side, release)

    def dials_with(self, side: str, release: Release) -> CertificateFile | None:
        """Returns the file that etcd presents as a client, to its peers or to its own client port."""
        own = self.files.get(side + "client-cert-file") if release >= (3, 5) else None
        return own or self.files.get(side + "cert-file")

    def checks_sources(self, release: Release) -> bool:
        """Returns whether a peer's certificate must cover the address that it connects from."""
        skip = "peer-skip-client-san-verification"
        if release >= (3, 6):
            return not is_true(self.settings.get(skip) or self.settings.get(f"experimental-{skip}"))
        known = not self.from_yaml and (release >= (3, 3, 16) or (3, 2, 28) <= release < (3, 3))
        return release >= (3, 2) and not (known and is_true(self.settings.get(f"experimental-{skip}")))


@dataclass(frozen=True)
class Problem:
    """A file that a build of etcd rejects."""

    host: str  # where the file is
    path: str
    fault: Fault
    build: Build = field(compare=False)  # the one that rejects it

    def __str__(self) -> str:
        return f"{self.build} rejects {self.path}: it {self.fault}"

    def remedy(self, *wanted: str, renewable: bool = True) -> str:
        """Returns advice on how to fix the fault. `wanted` is what else a new certificate needs.

        A host that is not yet a member is not `renewable`.
        """
        if self.fault.ca is not None:
            return (
                f"replace the CA {self.fault.ca!r} on every member with one that has no such fault, "
                "and restart the members one at a time"
            )
        needs = " and ".join([*wanted, "extendedKeyUsage=serverAuth,clientAuth"])
        issue = f"issue a new one from the cluster's CA, signed with SHA-256, with {needs}"
        if not renewable or self.fault == _NOT_SET:
            return f"{issue}; then restart etcd on {self.host} if it is running"
        if self.fault.renewal_repairs:
            return f"run `etcdlift renew-certs CLUSTER`, or {issue}"
        return f"{issue}, and install it with `etcdlift renew-certs CLUSTER --from FOLDER`"


def peer_problems(members: Sequence[MemberTls], builds: Mapping[str, Build]) -> list[Problem]:
    """Returns what the hosts in `builds` reject of their own and their peers' files, once they run those."""
    found: list[Problem] = []
    for local in (member for member in members if member.host in builds):
        build = builds[local.host].under(local.godebug)
        found += _unloadable(local, PEER, build)
        for other in (member for member in members if member is not local):
            found += _when_dialling(local, other, build)
            found += _when_accepting(local, other, builds.get(other.host, build).release, build)
    return list(dict.fromkeys(found))


def _unloadable(member: MemberTls, side: str, build: Build) -> Iterator[Problem]:
    """Yields what keeps etcd from starting: it parses its own certificate and every CA first."""
    own = (member.files.get(side + "cert-file"), member.dials_with(side, build.release))
    for file in filter(None, own):
        yield from _problems(member, file, map(Fault, parse_faults(file.certificates[0], build)), build)
    for file in filter(None, (member.files.get(side + flag) for flag in CA_FLAGS if any(own))):
        for cert in file.certificates:
            faults = (Fault(text, cert.common_name) for text in parse_faults(cert, build))
            yield from _problems(member, file, faults, build)


def _when_dialling(local: MemberTls, other: MemberTls, build: Build) -> Iterator[Problem]:
    file = other.files.get("peer-cert-file")
    hosts = https_hosts(other.peer_urls)
    verifies = "peer-cert-file" in local.files or not is_true(local.settings.get("peer-auto-tls"))
    if file and hosts and verifies:
        faults = _as_server(file, hosts, local.trusted(PEER), build)
        faults += _not_allowed(local, PEER, file.certificates[0], build)
        yield from _problems(other, file, faults, build)


def _when_accepting(local: MemberTls, other: MemberTls, theirs: Release, build: Build) -> Iterator[Problem]:
    if not (https_hosts(local.peer_urls) and local.demands_certificates(PEER, build.release)):
        return
    file = other.dials_with(PEER, theirs)
    if not file:
        yield Problem(other.host, "peer-cert-file", _NOT_SET, build)
        return
    leaf = file.certificates[0]
    sources = local.sources.get(other.host, ())
    faults = _as_client(local, PEER, file, build)
    checked = sources and local.checks_sources(build.release)
    if checked and not any(covers_source(leaf, source, build.release) for source in sources):
        where = " or ".join(source.address for source in sources)
        faults.append(Fault(f"covers {leaf.sans}, but not {where}, which its host connects from"))
    yield from _problems(other, file, faults, build)


def _as_server(
    file: CertificateFile, hosts: Sequence[str], trusted: Sequence[Certificate] | None, build: Build
) -> list[Fault]:
    faults = chain_faults(file.certificates, trusted, "serverAuth", build)
    return [*faults, *filter(None, (name_fault(file.certificates[0], host, build) for host in hosts))]


def _as_client(local: MemberTls, side: str, file: CertificateFile, build: Build) -> list[Fault]:
    faults = chain_faults(file.certificates, local.trusted(side), "clientAuth", build)
    return [*faults, *_not_allowed(local, side, file.certificates[0], build)]


def covers_source(cert: Certificate, source: Source, release: Release) -> bool:
    """Follows checkCertSAN in etcd's pkg/transport/listener_tls.go, through its changes in 3.2."""
    if not (cert.addresses or cert.dns_names):
        return True
    if source.address in cert.addresses and (release >= (3, 2, 2) or not cert.dns_names):
        return True
    if source.forward_names & set(cert.dns_names):
        return True
    return release >= (3, 2, 5) and any(
        name.endswith(pattern[1:]) if pattern.startswith("*.") else name == pattern
        for name in source.reverse_names
        for pattern in cert.dns_names
    )


def _not_allowed(local: MemberTls, side: str, cert: Certificate, build: Build) -> Iterator[Fault]:
    """Yields what the allowed-cn and allowed-hostname settings reject. Older releases ignore them."""
    flag = f"{side}cert-allowed-cn"
    names = local.settings.get(flag) if build.release >= (3, 3) else None
    if names and cert.common_name not in (names, *names.split(",")):
        yield Fault(f"has the CN {cert.common_name!r}, and {flag} demands {names!r}", outlasts_renewal=True)
    flag = f"{side or 'client-'}cert-allowed-hostname"
    names = local.settings.get(flag) if build.release >= (3, 4) else None
    if names and all(name_fault(cert, name, build) for name in names.split(",")):
        yield Fault(f"has no SAN for {names}, which {flag} demands", outlasts_renewal=True)


def client_port_problems(member: MemberTls, login: CertificateFile | None, build: Build) -> list[Problem]:
    """Returns what keeps this build from starting its client port, or from admitting etcdlift's `login`."""
    build = build.under(member.godebug)
    found = list(_unloadable(member, CLIENT, build))
    if login and member.demands_certificates(CLIENT, build.release):
        found += _problems(member, login, _as_client(member, CLIENT, login, build), build)
    return list(dict.fromkeys(found))


def gateway_problems(member: MemberTls, build: Build) -> list[Problem]:
    """Returns why etcd will turn away its own HTTP gateway, which dials it with the server certificate."""
    build = build.under(member.godebug)
    file = member.dials_with(CLIENT, build.release)
    if not (file and member.demands_certificates(CLIENT, build.release)):
        return []
    return _problems(member, file, _as_client(member, CLIENT, file, build), build)


def etcdctl_problems(member: MemberTls, build: Build) -> list[Problem]:
    """Returns why this build's etcdctl will reject the server certificate at the advertised URLs."""
    file = member.files.get("cert-file")
    if not (file and member.client_hosts):
        return []
    return _problems(member, file, _as_server(file, member.client_hosts, None, build), build)


def https_hosts(urls: Iterable[str]) -> list[str]:
    hosts = [host_of(url) for url in urls if url.startswith("https://")]
    return list(dict.fromkeys(filter(None, hosts)))


def _problems(owner: MemberTls, file: CertificateFile, faults: Iterable[Fault], by: Build) -> list[Problem]:
    return [Problem(owner.host, file.path, fault, by) for fault in faults]


def peer_remedy(problem: Problem, members: Sequence[MemberTls], joiner: str | None = None) -> str:
    """Returns advice on a peer certificate that every release accepts."""
    owner = next(member for member in members if member.host == problem.host)
    allowed = next(filter(None, (member.settings.get("peer-cert-allowed-cn") for member in members)), None)
    wanted = [f"CN={allowed.split(',')[0]}"] if allowed else []
    names = https_hosts(owner.peer_urls)
    for other in members:
        names += (source.address for source in other.sources.get(owner.host, ()))
        names += filter(None, other.settings.get("peer-cert-allowed-hostname", "").split(",")[:1])
    if names:
        wanted.append(f"subjectAltName={','.join(dict.fromkeys(map(san, names)))}")
    return problem.remedy(*wanted, renewable=problem.host != joiner)


def report_peer_problems(
    findings: Findings, problems: Iterable[Problem], members: Sequence[MemberTls], joiner: str | None = None
) -> None:
    """Adds a finding for each problem, with its remedy."""
    for problem in problems:
        advice = peer_remedy(problem, members, joiner)
        findings.fail(PEER_CERTIFICATES, str(problem), problem.host, advice=advice, waivable=True)
