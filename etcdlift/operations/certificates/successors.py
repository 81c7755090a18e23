"""Decides which certificates to renew, and what each one's successor must gain for the newest etcd."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509

from etcdlift.base import Refused, Release, each, lazy
from etcdlift.cluster import Cluster, Findings
from etcdlift.cluster.checks import EXPIRING, ROTATE_BY_HAND
from etcdlift.cluster.clock import ServerClock
from etcdlift.etcd import gates
from etcdlift.etcd.build import STRICTEST_GO, Build
from etcdlift.etcd.urls import WILDCARDS, as_address
from etcdlift.operations.certificates import go_x509, tls_rules
from etcdlift.operations.certificates.go_x509 import USAGES, Certificate
from etcdlift.operations.certificates.held import LOGIN, ROLES, Held, Holder
from etcdlift.operations.certificates.signing import Additions, CaKeys, reissue, with_leaf
from etcdlift.operations.certificates.tls_rules import CERTIFICATES, CLIENT, FROM_ELSEWHERE, PEER, MemberTls
from etcdlift.spec.formats.certificates import CLOCK_SKEW

NEWEST = Build(Release(*gates.NEWEST), STRICTEST_GO)
_HOST_NAME = re.compile(r"(\*\.)?[A-Za-z0-9_]([A-Za-z0-9_.-]*[A-Za-z0-9])?")


@dataclass(frozen=True)
class Replacement:
    """The new content of a certificate file."""

    old: Held
    text: str = field(repr=False)
    key: bytes | None = field(default=None, repr=False)  # only for one that was made elsewhere

    @lazy
    def chain(self) -> tuple[Certificate, ...]:
        return go_x509.read_certificates(self.text.encode())

    @property
    def leaf(self) -> Certificate:
        return self.chain[0]

    @property
    def gained(self) -> list[str]:
        return only_in(self.leaf, self.old.leaf)


def only_in(one: Certificate, other: Certificate) -> list[str]:
    """Returns the SANs and extended key usages that `one` has and `other` lacks."""
    theirs = {name.lower() for name in (*other.dns_names, *other.addresses)}
    names = [go_x509.san(name) for name in (*one.dns_names, *one.addresses) if name.lower() not in theirs]
    return names + [usage for usage in USAGES if one.allows(usage) and not other.allows(usage)]


def additions(held: Held, everyone: Sequence[MemberTls]) -> Additions:
    """Returns the SANs and usages that the newest etcd demands of the certificate, and that it lacks."""
    own = next(each for each in everyone if each.host == held.host)
    leaf = held.leaf
    hosts = tls_rules.https_hosts(own.peer_urls) if "peer" in held.roles else []
    if "server" in held.roles:
        hosts += own.client_hosts
    names = [host for host in hosts if host not in WILDCARDS and go_x509.name_fault(leaf, host, NEWEST)]
    if dials(held, own, PEER) and (names or leaf.sans):  # with no SAN at all, the source is not checked
        for sources in (other.sources.get(held.host, ()) for other in everyone):
            covered = any(tls_rules.covers_source(leaf, source, NEWEST.release) for source in sources)
            if not (leaf.sans and covered):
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
    faults = go_x509.chain_faults([held.leaf], None, usage, NEWEST)
    return additions(held, everyone) != Additions() or any(fault.renewal_repairs for fault in faults)


def expires_soon(cert: Certificate, now: datetime) -> bool:
    return cert.expiry - now < EXPIRING


def issuers(chain: Sequence[Certificate], authorities: Sequence[Certificate]) -> list[Certificate]:
    """Returns the CAs above a file's first certificate, nearest first, as far as they are known."""
    path = [chain[0]]
    while path[-1].parsed.issuer != path[-1].parsed.subject:
        above = [ca for ca in (*authorities, *chain) if ca not in path and go_x509.is_signed_by(path[-1], ca)]
        if not above:
            break
        path.append(max(above, key=lambda ca: ca.expiry))
    return path[1:]


def authorities_of(holders: Sequence[Holder]) -> list[Certificate]:
    return [ca for holder in holders for bundle in holder.authorities.values() for ca in bundle]


class Renewer:
    """Makes the successors of the holders' certificates, to last for `days`."""

    def __init__(self, cluster: Cluster, holders: Sequence[Holder], days: int) -> None:
        self._holders = holders
        self._life = timedelta(days=days)
        self._keys = CaKeys(cluster, [(h.member.host, path) for h in holders for path in h.authorities])
        self._everyone = [holder.tls for holder in holders]
        self._authorities = authorities_of(holders)
        self._now = datetime.now(UTC)
        self._issued: dict[tuple[x509.Certificate, Additions], str] = {}  # hosts may share a file

    def replacements(self, fresh: Collection[str], if_due: bool, findings: Findings) -> list[Replacement]:
        """Returns the successors. `fresh` are the serial numbers of certificates that were just renewed."""
        made: list[Replacement] = []
        left: list[tuple[Refused, bool]] = []
        for held in (held for holder in self._holders for held in holder.held):
            faulty = has_repairable_fault(held, self._everyone)
            ends_soon = expires_soon(held.leaf, self._now)
            due = faulty or ends_soon
            would_be_longer = ends_soon and self._life > EXPIRING
            is_fresh = held.leaf.serial in fresh and not (faulty or would_be_longer)
            if is_fresh or (if_due and not due) or self._waits_for_ca(held, faulty):
                continue
            try:
                made.append(self._successor(held, findings))
            except Refused as refusal:
                left.append((refusal, due))
        for why, urgent in left:  # one that can wait does not hold up the rest
            report = findings.fail if urgent or not made else findings.warn
            report(CERTIFICATES, why.what, why.host, advice=why.advice)
        return made

    def _waits_for_ca(self, held: Held, faulty: bool) -> bool:
        """Returns whether its CA ends so soon that a successor gains nothing. `ending_cas` names that CA."""
        ends = [ca.expiry for ca in issuers(held.chain, self._authorities)]
        if not ends or min(ends) - self._now >= EXPIRING:
            return False
        return min(ends) <= self._now or (min(ends) <= held.leaf.expiry and not faulty)

    def _successor(self, held: Held, findings: Findings) -> Replacement:
        above = issuers(held.chain, self._authorities)
        if not above:
            issuer = held.leaf.parsed.issuer.rfc4514_string()
            what = f"{held.path} was issued by {issuer!r}, which is in no CA file"
            raise Refused(what, host=held.host, advice=f"name that CA in `etcd.tls.ca`, or {FROM_ELSEWHERE}")
        ca = above[0]
        if not (authority := self._keys.authority(ca)):
            what = f"no usable RSA or ECDSA key of the CA {ca.common_name!r} was found to renew {held.path}"
            advice = f"put the CA's key on a member and name it in `etcd.ca_key`, or {FROM_ELSEWHERE}"
            raise Refused(self._keys.explain(what), host=held.host, advice=advice)
        more = additions(held, self._everyone)
        old = held.leaf.parsed
        if more.names:
            self._check_new_names(held, above, findings)
        if (old, more) not in self._issued:
            end = min(self._now + self._life, *(one.expiry for one in above))
            self._issued[old, more] = reissue(old, authority, more, (self._start, end))
        return Replacement(held, with_leaf(held.text, self._issued[old, more]))

    def _check_new_names(self, held: Held, above: Sequence[Certificate], findings: Findings) -> None:
        """Fails where a new SAN may get the certificate rejected, in a way that the rules cannot judge."""
        if any(isinstance(e.value, x509.NameConstraints) for ca in above for e in ca.parsed.extensions):
            what = f"{held.path} needs more SANs, and its CA limits the names that it may issue"
            findings.fail(CERTIFICATES, what, held.host, advice=FROM_ELSEWHERE, waivable=True)
        own = next(tls for tls in self._everyone if tls.host == held.host)
        others = [tls for tls in self._everyone if tls is not own]
        checked = any(other.demands_certificates(PEER, NEWEST.release) for other in others)
        known = any(other.sources.get(held.host) for other in others)
        if dials(held, own, PEER) and checked and not (known or held.leaf.sans):
            what = f"with SANs, {held.path} must cover the address that its host dials from, which is unknown"
            advice = "install iproute2 on the members"
            findings.fail(CERTIFICATES, what, held.host, advice=advice, waivable=True)

    @lazy
    def _start(self) -> datetime:
        return slowest_clock(self._holders) - CLOCK_SKEW


def slowest_clock(holders: Sequence[Holder]) -> datetime:
    """Returns the earliest time that any member's host, or this machine, has now."""
    clocks = each(lambda holder: ServerClock(holder.member.host).now(), holders)
    return min(datetime.now(UTC), *(datetime.fromtimestamp(clock, UTC) for clock in clocks))


def ending_cas(holders: Sequence[Holder], replacements: Sequence[Replacement]) -> list[Refused]:
    """Returns an error for each CA near its end on which the members rely once they are renewed."""
    now = datetime.now(UTC)
    new_chains = {one.old: one.chain for one in replacements}
    errors = {}
    for holder in holders:
        relied_on = [max(bundle, key=lambda ca: ca.expiry) for bundle in holder.authorities.values()]
        for held in holder.held:
            relied_on += issuers(new_chains.get(held, held.chain), authorities_of(holders))
        for ca in relied_on:
            if expires_soon(ca, now):
                errors[ca.parsed] = Refused(ca_expiry(ca, now), advice=ROTATE_BY_HAND)
    return list(errors.values())


def ca_expiry(ca: Certificate, now: datetime) -> str:
    """Returns a sentence on a CA that has expired, or soon will."""
    tense = "expires" if ca.expiry > now else "expired"
    when = f"{ca.expiry:%Y-%m-%d %H:%M} UTC"
    return f"the CA {ca.common_name!r} itself {tense} at {when}, and no certificate can outlast it"
