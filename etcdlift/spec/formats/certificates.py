"""The one signer of certificates. New keys exist only in memory here, and stay out of every repr."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

DEFAULT_DAYS = 5 * 365
CLOCK_SKEW = timedelta(hours=1)  # a new certificate is backdated by this

SigningKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
Extension = tuple[x509.ExtensionType, bool]  # with whether it is critical
Life = tuple[datetime, datetime]


@dataclass(frozen=True)
class KeyPair:
    """A certificate and its key, both as PEM."""

    cert: bytes
    key: bytes = field(repr=False)


@dataclass(frozen=True)
class Authority:
    """A CA: a throwaway one, or the cluster's, whose key signs on the host that holds it."""

    cert: x509.Certificate
    key: SigningKey = field(repr=False)

    @classmethod
    def create(cls, name: str) -> "Authority":
        """Returns a new, self-signed CA."""
        key = ec.generate_private_key(ec.SECP256R1())
        builder = _unsigned(_name(name), key.public_key(), _basic_extensions(key, is_ca=True), _usual_life())
        return cls(builder.issuer_name(_name(name)).sign(key, hashes.SHA256()), key)

    @property
    def pair(self) -> KeyPair:
        return _pair(self.cert, self.key)

    def issue(self, name: str, addresses: Iterable[str] = ()) -> KeyPair:
        """Returns a new key, with a certificate for both server and client use."""
        key = ec.generate_private_key(ec.SECP256R1())
        purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        extensions = [*_basic_extensions(key, is_ca=False), (x509.ExtendedKeyUsage(purposes), False)]
        if names := [alternative_name(address) for address in dict.fromkeys(addresses)]:
            extensions.append((x509.SubjectAlternativeName(names), False))
        start, end = _usual_life()
        life = (start, min(end, self.cert.not_valid_after_utc))
        return _pair(self.sign(_name(name), key.public_key(), extensions, life), key)

    def sign(
        self, subject: x509.Name, key: CertificatePublicKeyTypes, extensions: Iterable[Extension], life: Life
    ) -> x509.Certificate:
        """Returns a certificate from this CA, once its signature has been verified."""
        builder = _unsigned(subject, key, extensions, life).issuer_name(self.cert.subject)
        for extension in self.cert.extensions:
            if isinstance(extension.value, x509.SubjectKeyIdentifier):
                issuer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value)
                builder = builder.add_extension(issuer, critical=False)
        cert = builder.sign(self.key, hashes.SHA256())
        cert.verify_directly_issued_by(self.cert)
        return cert


def alternative_name(address: str) -> x509.GeneralName:
    """Returns the SAN for a host name or an IP address."""
    try:
        return x509.IPAddress(ipaddress.ip_address(address))
    except ValueError:
        return x509.DNSName(address)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name[:64])])


def _usual_life() -> Life:
    now = datetime.now(UTC)
    return now - CLOCK_SKEW, now + timedelta(days=DEFAULT_DAYS)


def _unsigned(
    subject: x509.Name, key: CertificatePublicKeyTypes, extensions: Iterable[Extension], life: Life
) -> x509.CertificateBuilder:
    builder = x509.CertificateBuilder(None, subject, key, x509.random_serial_number())
    for value, critical in extensions:
        builder = builder.add_extension(value, critical)
    return builder.not_valid_before(life[0]).not_valid_after(life[1])


def _basic_extensions(key: SigningKey, *, is_ca: bool) -> list[Extension]:
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        encipher_only=False,
        decipher_only=False,
    )
    key_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    return [(key_id, False), (x509.BasicConstraints(ca=is_ca, path_length=None), True), (usage, True)]


def _pair(cert: x509.Certificate, key: SigningKey) -> KeyPair:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return KeyPair(cert.public_bytes(pem), private)
