"""Makes a certificate's successor. It needs neither the certificate's key nor, in this process, the CA's."""

import re
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from etcdlift.spec.formats.certificates import SigningKey, alternative_name

Sign = Callable[[bytes], bytes]  # returns the CA's signature of the bytes, over SHA-256

_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----.*?-----END \1-----", re.DOTALL)
_SEQUENCE, _BIT_STRING = 0x30, 0x03
_OF_THE_OLD_ONE = (x509.AuthorityKeyIdentifier, x509.PrecertificateSignedCertificateTimestamps)
_NEVER_CRITICAL = (x509.SubjectKeyIdentifier, x509.AuthorityInformationAccess)


@dataclass(frozen=True)
class Additions:
    """What a successor gets that the certificate lacks."""

    names: Sequence[str] = ()  # host names and addresses
    usages: Sequence[x509.ObjectIdentifier] = ()

    def __bool__(self) -> bool:
        return bool(self.names or self.usages)


def reissue(
    old: x509.Certificate, ca: x509.Certificate, more: Additions, life: tuple[datetime, datetime], sign: Sign
) -> str:
    """Returns, as PEM, a certificate with the subject, key and extensions of `old`, and with `more`."""
    builder = x509.CertificateBuilder(ca.subject, old.subject, old.public_key(), x509.random_serial_number())
    builder = builder.not_valid_before(life[0]).not_valid_after(life[1])
    for value, critical in _extensions(old, ca, more):
        builder = builder.add_extension(value, critical)
    # The library signs only with a key in memory, so a throwaway key signs, and its signature is replaced.
    draft = builder.sign(_key_like(ca), hashes.SHA256())
    signed = draft.tbs_certificate_bytes
    rest = draft.public_bytes(serialization.Encoding.DER).partition(signed)[2]
    algorithm = rest[: 2 + rest[1]]
    der = _element(_SEQUENCE, signed + algorithm + _element(_BIT_STRING, b"\0" + sign(signed)))
    x509.load_der_x509_certificate(der).verify_directly_issued_by(ca)
    return ssl.DER_cert_to_PEM_cert(der)


def with_leaf(text: str, leaf: str) -> str:
    """Returns a PEM file with another first certificate. Text outside the blocks describes the old one."""
    blocks = list(_BLOCK.finditer(text))
    first = next(block for block in blocks if block[1].endswith("CERTIFICATE"))
    return "".join(leaf if block is first else f"{block[0]}\n" for block in blocks)


def _extensions(
    old: x509.Certificate, ca: x509.Certificate, more: Additions
) -> list[tuple[x509.ExtensionType, bool]]:
    names = [alternative_name(name) for name in more.names]
    found: list[tuple[x509.ExtensionType, bool]] = []
    for extension in old.extensions:
        value = extension.value
        if isinstance(value, x509.SubjectAlternativeName):
            value, names = x509.SubjectAlternativeName([*value, *names]), []
        elif isinstance(value, x509.ExtendedKeyUsage):
            value = x509.ExtendedKeyUsage([*value, *more.usages])
        if not isinstance(value, _OF_THE_OLD_ONE):
            found.append((value, extension.critical and not isinstance(value, _NEVER_CRITICAL)))
    if names:
        found.append((x509.SubjectAlternativeName(names), False))
    for extension in ca.extensions:
        if isinstance(key_id := extension.value, x509.SubjectKeyIdentifier):
            found.append((x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(key_id), False))
    return found


def _key_like(ca: x509.Certificate) -> SigningKey:
    if isinstance(ca.public_key(), rsa.RSAPublicKey):
        return rsa.generate_private_key(65537, 2048)
    return ec.generate_private_key(ec.SECP256R1())


def _element(tag: int, content: bytes) -> bytes:
    """Returns one DER element."""
    size = len(content).to_bytes(max(1, (len(content).bit_length() + 7) // 8))
    return bytes([tag] if len(content) < 0x80 else [tag, 0x80 | len(size)]) + size + content
