"""Reads from the hosts what `tls_rules` judges: settings, certificates, and where peers connect from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from shlex import quote
from urllib.parse import urlsplit

from etcdlift.base import Refused, Release, each
from etcdlift.cluster import Member
from etcdlift.cluster.peer_links import registered_peer_urls
from etcdlift.etcd.build import Build
from etcdlift.etcd.urls import as_address, items_in
from etcdlift.hosts import Host, files, network
from etcdlift.hosts.network import Connection
from etcdlift.operations.certificates.go_x509 import read_certificates
from etcdlift.operations.certificates.tls_rules import FILE_FLAGS, PEER, CertificateFile, MemberTls, Source

_PEER_FILES = ("peer-cert-file", "peer-client-cert-file")
_STRICTEST = Release(3, 4)  # from here on, the most configs demand a certificate


def certificate_file(host: str, path: str, pem: bytes) -> CertificateFile:
    """Returns the parsed file. Raises Refused if it holds no certificate, or a malformed one."""
    try:
        return CertificateFile(path, read_certificates(pem))
    except ValueError as error:
        what = f"{path} cannot be judged, since it is malformed: {error}"
        raise Refused(what, host=host, advice="issue that certificate again") from None


def certificate_files(
    host: Host, paths: Mapping[str, str], planned: Mapping[str, bytes]
) -> dict[str, CertificateFile]:
    """Returns the certificate and CA files among `paths`, by flag. `planned` are files not yet written."""
    parse = cache(lambda path: certificate_file(host.name, path, planned.get(path) or files.read(host, path)))
    return {flag: parse(paths[flag]) for flag in FILE_FLAGS if flag in paths}


def read_member(member: Member, peer_urls: Sequence[str]) -> MemberTls:
    """Returns the TLS settings and files that the member's next start will have."""
    settings = member.launch.next_start
    paths = {flag: member.launch.startup.on_host(settings[flag]) for flag in FILE_FLAGS if flag in settings}
    found = certificate_files(member.host, paths, {})
    from_yaml = member.launch.config_format == "yaml"
    return MemberTls(member.name, tuple(peer_urls), settings, found, _godebug(member), from_yaml)


def _godebug(member: Member) -> str:
    launch = member.launch
    if "GODEBUG" in launch.startup.environment or launch.startup.command or not launch.pid:
        return launch.startup.environment.get("GODEBUG", "")
    script = f"tr '\\0' '\\n' < /proc/{launch.pid}/environ | sed -n 's/^GODEBUG=//p'"
    return member.host.run(script, "read etcd's GODEBUG").text


def read_members(members: Sequence[Member]) -> list[MemberTls]:
    """Returns the same for running members, each with its peer URLs from the cluster's member list."""
    urls = registered_peer_urls(members)
    return each(lambda member: read_member(member, urls[member.name]), members)


def installed_builds(members: Sequence[Member]) -> dict[str, Build]:
    return dict(each(lambda member: (member.name, installed_build(member)), members))


def installed_build(member: Member) -> Build:
    """Returns the build that the member's next start will run."""
    launch = member.launch
    return build_on(member.host, launch.binary, launch.installed)


def build_on(host: Host, program: str, release: Release) -> Build:
    """Returns the build of an etcd program on a host, with the GODEBUG that is built into it."""
    built_in = f"grep -aom1 'DefaultGODEBUG=[a-z0-9=,]\\+' {quote(program)}"
    said = host.run(f"{quote(program)} --version; {built_in}", f"run {program}", check=False).text
    version, _, godebug = said.partition("DefaultGODEBUG=")
    return Build.reported(release, version, godebug.partition("\n")[0])


def with_sources(members: Sequence[Member], facts: Sequence[MemberTls], oldest: Release) -> list[MemberTls]:
    """Returns the facts with the addresses that peers connect from, for `oldest` and later releases.

    Raises Refused if one cannot be found. Members keep connections to each other open, so those show it.
    """
    accepting = [fact for fact in facts if fact.demands_certificates(PEER, _STRICTEST) and _endpoints(fact)]
    if len(facts) < 2 or not accepting:
        return list(facts)
    by_name = {member.name: member for member in members}
    ports = {port for fact in accepting for port in _listening_ports(fact)}
    tables = each(lambda member: network.connections(member.host, member.launch.pid, ports), members)
    open_on = dict(zip(by_name, tables, strict=True))

    def complete(fact: MemberTls) -> MemberTls:
        if fact not in accepting:
            return fact
        peers = [peer for peer in facts if peer is not fact]
        own_ports = _listening_ports(fact)
        leaving = {p.host: _dials_from(by_name[p.host], open_on[p.host], fact) for p in peers}
        arriving = {each.remote_address for each in open_on[fact.host] if each.local_port in own_ports}
        seen = seen_sources(leaving, arriving)
        sources = {p.host: _look_up(by_name[fact.host], p, seen[p.host], oldest) for p in peers}
        return replace(fact, sources=sources)

    return each(complete, facts)


def seen_sources(leaving: Mapping[str, set[str]], arriving: set[str]) -> dict[str, set[str]]:
    """Returns, by peer, the addresses that it may have for the accepting host.

    An address that leaves a peer and never arrives is translated on the way, to one that no peer has.
    """
    translated = arriving.difference(*leaving.values())
    return {peer: (own & arriving) or translated or own for peer, own in leaving.items()}


def _endpoints(fact: MemberTls) -> list[tuple[str, int]]:
    urls = [urlsplit(url) for url in fact.peer_urls if url.startswith("https://")]
    return [(url.hostname, url.port) for url in urls if url.hostname and url.port]


def _listening_ports(fact: MemberTls) -> set[int]:
    written = [url.rpartition(":")[2] for url in items_in(fact.settings, "listen-peer-urls")]
    return {port for _, port in _endpoints(fact)} | {int(port) for port in written if port.isdecimal()}


def _dials_from(member: Member, connections: Sequence[Connection], target: MemberTls) -> set[str]:
    endpoints = {(address, port) for host, port in _endpoints(target) for address in _resolve(member, host)}
    found = {c.local_address for c in connections if (c.remote_address, c.remote_port) in endpoints}
    if not found:
        found = set(filter(None, (network.route_source(member.host, address) for address, _ in endpoints)))
    if not found:
        raise Refused(
            f"it has no connection and no known route to {target.host}, so its source address is unknown",
            host=member.name,
            advice=f"make sure that it reaches {', '.join(target.peer_urls)}",
        )
    return found


def _resolve(member: Member, host: str) -> set[str]:
    if address := as_address(host):
        return {address}
    return network.look_up(member.host, member.launch.pid, [host]).addresses_of(host)


def _look_up(member: Member, peer: MemberTls, addresses: set[str], oldest: Release) -> list[Source]:
    """Asks the accepting host's resolver, unless an IP SAN decides the matter, as it does from 3.2.2 on."""
    leaves = [peer.files[flag].certificates[0] for flag in _PEER_FILES if flag in peer.files]
    undecided = [leaf for leaf in leaves if oldest < (3, 2, 2) or not addresses & {*leaf.addresses}]
    names = {name for leaf in undecided for name in leaf.dns_names}
    if not names:
        return [Source(address) for address in sorted(addresses)]
    plain = sorted(name for name in names if not name.startswith("*."))
    found = network.look_up(member.host, member.launch.pid, plain, addresses)
    forward = {ip: frozenset(name for name in plain if ip in found.addresses_of(name)) for ip in addresses}
    return [Source(address, found.names_of(address), forward[address]) for address in sorted(addresses)]
