"""Decides which certificates to renew, and has their CA issue each one's successor."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from etcdlift.base import Refused, each, lazy
from etcdlift.cluster import Cluster, Findings
from etcdlift.cluster.checks import EXPIRING, ROTATE_BY_HAND
from etcdlift.cluster.clock import ServerClock
from etcdlift.etcd.go_x509 import USAGES, Certificate, read_certificates, san
from etcdlift.operations.certificates import needs
from etcdlift.operations.certificates.held import Held, Holder
from etcdlift.operations.certificates.needs import Additions
from etcdlift.operations.certificates.signing import CaKeys
from etcdlift.operations.certificates.tls_rules import CERTIFICATES, FROM_ELSEWHERE, PEER
from etcdlift.spec.formats.certificates import CLOCK_SKEW, Authority, Extension, Life, alternative_name

_PEM_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----.*?-----END \1-----", re.DOTALL)
_NOT_INHERITED = (x509.AuthorityKeyIdentifier, x509.PrecertificateSignedCertificateTimestamps)
_NEVER_CRITICAL = (x509.SubjectKeyIdentifier, x509.AuthorityInformationAccess)


@dataclass(frozen=True)
class Replacement:
    """The new content of a certificate file."""

    old: Held
    text: str = field(repr=False)
    key: bytes | None = field(default=None, repr=False)  # only for one that was made elsewhere

    @lazy
    def chain(self) -> tuple[Certificate, ...]:
        return read_certificates(self.text.encode())

    @property
    def leaf(self) -> Certificate:
        return self.chain[0]

    @property
    def gained(self) -> list[str]:
        return only_in(self.leaf, self.old.leaf)


def only_in(one: Certificate, other: Certificate) -> list[str]:
    """Returns the SANs and extended key usages that `one` has and `other` lacks."""
    theirs = {name.lower() for name in (*other.dns_names, *other.addresses)}
    names = [san(name) for name in (*one.dns_names, *one.addresses) if name.lower() not in theirs]
    return names + [usage for usage in USAGES if one.allows(usage) and not other.allows(usage)]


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
            faulty = needs.has_repairable_fault(held, self._everyone)
            ends_soon = needs.expires_soon(held.leaf, self._now)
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
        ends = [ca.expiry for ca in needs.issuers(held.chain, self._authorities)]
        if not ends or min(ends) - self._now >= EXPIRING:
            return False
        return min(ends) <= self._now or (min(ends) <= held.leaf.expiry and not faulty)

    def _successor(self, held: Held, findings: Findings) -> Replacement:
        above = needs.issuers(held.chain, self._authorities)
        if not above:
            issuer = held.leaf.parsed.issuer.rfc4514_string()
            what = f"{held.path} was issued by {issuer!r}, which is in no CA file"
            raise Refused(what, host=held.host, advice=f"name that CA in `etcd.tls.ca`, or {FROM_ELSEWHERE}")
        ca = above[0]
        if not (authority := self._keys.authority(ca)):
            what = f"no usable RSA or ECDSA key of the CA {ca.common_name!r} was found to renew {held.path}"
            advice = f"put the CA's key on a member and name it in `etcd.ca_key`, or {FROM_ELSEWHERE}"
            raise Refused(self._keys.explain(what), host=held.host, advice=advice)
        more = needs.additions(held, self._everyone)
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
        checked = any(other.demands_certificates(PEER, needs.NEWEST.release) for other in others)
        known = any(other.sources.get(held.host) for other in others)
        if needs.dials(held, own, PEER) and checked and not (known or held.leaf.sans):
            what = f"with SANs, {held.path} must cover the address that its host dials from, which is unknown"
            advice = "install iproute2 on the members"
            findings.fail(CERTIFICATES, what, held.host, advice=advice, waivable=True)

    @lazy
    def _start(self) -> datetime:
        return slowest_clock(self._holders) - CLOCK_SKEW


def reissue(old: x509.Certificate, authority: Authority, more: Additions, life: Life) -> str:
    """Returns, as PEM, a certificate with the subject, key and extensions of `old`, and with `more`."""
    names = [alternative_name(name) for name in more.names]
    extensions: list[Extension] = []
    for extension in old.extensions:
        value = extension.value
        if isinstance(value, x509.SubjectAlternativeName):
            value = x509.SubjectAlternativeName([*value, *names])
            names = []
        elif isinstance(value, x509.ExtendedKeyUsage):
            value = x509.ExtendedKeyUsage([*value, *more.usages])
        if not isinstance(value, _NOT_INHERITED):
            extensions.append((value, extension.critical and not isinstance(value, _NEVER_CRITICAL)))
    if names:
        extensions.append((x509.SubjectAlternativeName(names), False))
    return authority.sign(old.subject, old.public_key(), extensions, life).public_bytes(Encoding.PEM).decode()


def with_leaf(text: str, leaf: str) -> str:
    """Returns a PEM file with another first certificate. Text outside the blocks describes the old one."""
    blocks = list(_PEM_BLOCK.finditer(text))
    first = next(block for block in blocks if block[1].endswith("CERTIFICATE"))
    return "".join(leaf if block is first else f"{block[0]}\n" for block in blocks)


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
            relied_on += needs.issuers(new_chains.get(held, held.chain), authorities_of(holders))
        for ca in relied_on:
            if needs.expires_soon(ca, now):
                errors[ca.parsed] = Refused(ca_expiry(ca, now), advice=ROTATE_BY_HAND)
    return list(errors.values())


def ca_expiry(ca: Certificate, now: datetime) -> str:
    """Returns a sentence on a CA that has expired, or soon will."""
    tense = "expires" if ca.expiry > now else "expired"
    when = f"{ca.expiry:%Y-%m-%d %H:%M} UTC"
    return f"the CA {ca.common_name!r} itself {tense} at {when}, and no certificate can outlast it"
