"""Judges an SSH host certificate. paramiko has checked that the host holds its key, and nothing more."""

import base64
import time
from collections.abc import Collection

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import SSHCertificate, SSHCertificateType

from etcdlift.hosts.transport import certificate_line


def certificate_fault(key: paramiko.PKey, name: str, authorities: Collection[str]) -> str | None:
    """Returns why the key's certificate does not vouch for that host. `authorities` are keys in base64."""
    if not (line := certificate_line(key)):
        return "it has no certificate"
    try:
        found = serialization.load_ssh_public_identity(line.encode())
        if not isinstance(found, SSHCertificate):
            return "it has no certificate"
        signer = found.signature_key()
        written = signer.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        if written.split()[1].decode() not in authorities:
            return "its certificate is from another authority"
        found.verify_cert_signature()
    except (ValueError, InvalidSignature, UnsupportedAlgorithm):
        return "its certificate is damaged, or of a kind that is not supported"
    # A certificate ends with its signature's algorithm, then that signature's length and bytes.
    blob = base64.b64decode(line.split()[-1])
    if isinstance(signer, RSAPublicKey) and blob[: -4 - (signer.key_size + 7) // 8].endswith(b"ssh-rsa"):
        return "its certificate is signed with SHA-1"
    if found.type != SSHCertificateType.HOST:
        return "its certificate is a user's"
    if found.critical_options:
        return "its certificate has critical options"
    if not found.valid_after <= time.time() < found.valid_before:
        return "its certificate has expired, or is not yet valid"
    if found.valid_principals and name.encode() not in found.valid_principals:
        return f"its certificate does not name {name}"
    return None
