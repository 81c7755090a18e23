"""What Go's crypto/x509 makes of a certificate, for each Go that etcd has been built with.

A fault is the rest of a sentence that begins with "The certificate".
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, ExtensionOID, NameOID, SignatureAlgorithmOID

from etcdlift.etcd.build import Build
from etcdlift.etcd.urls import as_address

USAGES = {"serverAuth": ExtendedKeyUsageOID.SERVER_AUTH, "clientAuth": ExtendedKeyUsageOID.CLIENT_AUTH}
_MALFORMED = (
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
    x509.InvalidVersion,
    UnsupportedAlgorithm,
)
_SHA1 = (SignatureAlgorithmOID.RSA_WITH_SHA1, SignatureAlgorithmOID.ECDSA_WITH_SHA1)
_NEVER_CRITICAL = {
    ExtensionOID.SUBJECT_KEY_IDENTIFIER: "subjectKeyIdentifier",
    ExtensionOID.AUTHORITY_KEY_IDENTIFIER: "authorityKeyIdentifier",
    ExtensionOID.AUTHORITY_INFORMATION_ACCESS: "authorityInfoAccess",
}


class Fault(NamedTuple):
    """Why Go rejects a certificate."""

    text: str
    ca: str | None = None  # the CN of the CA that has it, if it is not the certificate itself
    outlasts_renewal: bool = False  # a successor with the same key, subject and CA has it too

    @property
    def renewal_repairs(self) -> bool:
        return self.ca is None and not self.outlasts_renewal

    def __str__(self) -> str:
        return self.text if self.ca is None else f"relies on the CA {self.ca!r}, which {self.text}"


UNTRUSTED = Fault("is not signed by a CA that the other side trusts", outlasts_renewal=True)


@dataclass(frozen=True)
class Certificate:
    """A certificate, with the fields that Go judges."""

    parsed: x509.Certificate = field(repr=False)
    common_name: str
    has_sans: bool
    dns_names: tuple[str, ...]
    addresses: tuple[str, ...]
    usages: tuple[x509.ObjectIdentifier, ...]  # empty allows every use
    wrongly_critical: tuple[str, ...]
    negative_serial: bool
    rsa_bits: int | None

    @property
    def sans(self) -> str:
        return ", ".join(map(san, (*self.dns_names, *self.addresses)))

    @property
    def expiry(self) -> datetime:
        return self.parsed.not_valid_after_utc

    @property
    def serial(self) -> str:
        with warnings.catch_warnings(action="ignore"):  # of a negative one
            return f"{self.parsed.serial_number:x}"

    def allows(self, usage: str) -> bool:
        """Returns whether it may be used for "serverAuth" or "clientAuth"."""
        enough = {USAGES[usage], ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}
        return not self.usages or not enough.isdisjoint(self.usages)


def read_certificates(pem: bytes) -> tuple[Certificate, ...]:
    """Returns the certificates of a PEM file. Raises ValueError if there is none, or a malformed one."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of a negative serial number, which is reported
            return tuple(map(_describe, x509.load_pem_x509_certificates(pem)))
    except _MALFORMED as error:
        raise ValueError(str(error)) from None


def _describe(cert: x509.Certificate) -> Certificate:
    extensions = {extension.oid: extension for extension in cert.extensions}
    sans = extensions.get(ExtensionOID.SUBJECT_ALTERNATIVE_NAME)
    usages = extensions.get(ExtensionOID.EXTENDED_KEY_USAGE)
    common_names = cert.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    addresses = sans.value.get_values_for_type(x509.IPAddress) if sans else []
    return Certificate(
        parsed=cert,
        common_name=str(common_names[-1].value) if common_names else "",
        has_sans=sans is not None,
        dns_names=tuple(sans.value.get_values_for_type(x509.DNSName)) if sans else (),
        addresses=tuple(filter(None, (as_address(str(address)) for address in addresses))),
        usages=tuple(usages.value) if usages else (),
        wrongly_critical=tuple(
            name for oid, name in _NEVER_CRITICAL.items() if oid in extensions and extensions[oid].critical
        ),
        negative_serial=cert.serial_number < 0,
        rsa_bits=key.key_size if isinstance(key := cert.public_key(), rsa.RSAPublicKey) else None,
    )


def san(host: str) -> str:
    """Returns the subject alternative name for a host name or an address, as openssl spells it."""
    return f"IP:{host}" if as_address(host) else f"DNS:{host}"


def parse_faults(cert: Certificate, build: Build) -> Iterator[str]:
    """Yields why this build cannot even load the certificate."""
    if build.go >= 23 and cert.negative_serial and build.godebug.get("x509negativeserial") != "1":
        yield "has a negative serial number"
    if build.go >= 23 and cert.wrongly_critical:
        yield f"marks {' and '.join(cert.wrongly_critical)} as critical"


def name_fault(cert: Certificate, host: str, build: Build) -> Fault | None:
    """Returns why this build does not take the certificate for that host name or address, if it does not."""
    if address := as_address(host):
        return None if address in cert.addresses else Fault(f"lacks the SAN {san(address)}")
    names = (cert.common_name,) if _common_name_counts(cert, build) else cert.dns_names
    if any(_matches(pattern, host) for pattern in names):
        return None
    if _matches(cert.common_name, host):
        return Fault(f"has {host} only as its CN, not as a SAN")
    return Fault(f"lacks the SAN {san(host)}")


def _common_name_counts(cert: Certificate, build: Build) -> bool:
    if build.go < 9:
        return not cert.dns_names
    if cert.has_sans or build.go >= 17:
        return False
    switch = build.godebug.get("x509ignoreCN")
    if build.go >= 15:
        return switch == "0"
    return build.go < 11 or switch != "1"


def _matches(pattern: str, host: str) -> bool:
    pattern = pattern.lower().removesuffix(".")
    host = host.lower().removesuffix(".")
    return pattern == host or (pattern.startswith("*.") and pattern[2:] == host.partition(".")[2])


def chain_faults(
    presented: Sequence[Certificate], trusted: Sequence[Certificate] | None, usage: str, build: Build
) -> list[Fault]:
    """Returns why this build does not verify a certificate file for "serverAuth" or "clientAuth".

    `trusted` is None for the system's CAs. Those are not read, so only what is presented is judged.
    """
    leaf, *intermediates = presented
    if trusted is None:
        chains = [[leaf, *(each for each in intermediates if each.parsed.issuer != each.parsed.subject)]]
    else:
        chains = list(_chains([leaf], intermediates, trusted))
    faults = (list(_faults_of(chain, trusted or (), usage, build)) for chain in chains)
    return min(faults, key=len, default=[UNTRUSTED])


def _chains(
    chain: list[Certificate], intermediates: Sequence[Certificate], trusted: Sequence[Certificate]
) -> Iterator[list[Certificate]]:
    last = chain[-1]
    if last in trusted:
        yield chain
        return
    yield from ([*chain, root] for root in trusted if is_signed_by(last, root))
    issuer = next((each for each in intermediates if each not in chain and is_signed_by(last, each)), None)
    if issuer:
        yield from _chains([*chain, issuer], intermediates, trusted)


def is_signed_by(cert: Certificate, issuer: Certificate) -> bool:
    """Returns whether the issuer's name and key fit the certificate."""
    if cert.parsed.issuer != issuer.parsed.subject:
        return False
    try:
        cert.parsed.verify_directly_issued_by(issuer.parsed)
    except InvalidSignature:
        return False
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass  # the library checks no SHA-1 signature, so the issuer's name has to do
    return True


def _faults_of(
    chain: Sequence[Certificate], trusted: Sequence[Certificate], usage: str, build: Build
) -> Iterator[Fault]:
    takes_sha1 = build.go < 18 or (build.go < 24 and build.godebug.get("x509sha1") == "1")
    takes_short_keys = build.go < 24 or build.godebug.get("rsa1024min") == "0"
    for cert in chain:
        ca = None if cert is chain[0] else cert.common_name
        yield from (Fault(text, ca) for text in parse_faults(cert, build))
        if cert.parsed.signature_algorithm_oid in _SHA1 and cert not in trusted and not takes_sha1:
            yield Fault("is signed with SHA-1", ca)
        if cert.rsa_bits and cert.rsa_bits < 1024 and not takes_short_keys:
            yield Fault(f"has an RSA key of only {cert.rsa_bits} bits", ca, outlasts_renewal=True)
        if not cert.allows(usage):
            yield Fault(f"lacks the extended key usage {usage}", ca)
