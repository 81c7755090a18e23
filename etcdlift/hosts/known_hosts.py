"""Strict host keys: a host is trusted only with a key or an authority that known_hosts lists for it."""

import base64
import fnmatch
import shutil
import subprocess
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import SSHCertificate, SSHCertificateType
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from etcdlift.base import Refused
from etcdlift.hosts.ssh_config import Hop, local_file
from etcdlift.hosts.transport import Transport, certificate_line
from etcdlift.spec.hosts import HostSpec

_REVOCATION_LIST = b"SSHKRL\n"  # how a binary RevokedHostKeys file begins; a plain one has a key on each line
_SIGNATURES = {"ssh-rsa": ("rsa-sha2-512", "rsa-sha2-256")}


@dataclass
class _OnlyListed(paramiko.MissingHostKeyPolicy):
    """Checks every key, since paramiko's own list holds only one of each type for a host."""

    keys: list[paramiko.PKey]
    authorities: set[str]  # in base64, as are the revoked keys
    revoked: set[str]
    principal: str
    host: str
    file: str
    revoked_file: Path | None

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if self.revoked_file and _is_revoked(key, self.revoked_file, self.host):
            raise Refused(
                f"the host key of {hostname} ({key.fingerprint}) is revoked in {self.revoked_file}",
                host=self.host,
                advice=f"give the host a new key, and put that in {self.file}",
            )
        if any(key.asbytes() == listed.asbytes() for listed in self.keys):
            return
        why = ""
        if self.authorities and key.get_base64() not in self.revoked:
            if not (fault := certificate_fault(key, self.principal, self.authorities)):
                return
            why = f", and {fault}"
        if self.keys:
            raise Refused(
                f"the host key of {hostname} has changed (it is now {key.fingerprint}){why}",
                host=self.host,
                advice=f"find out why before you trust it, then correct {self.file}",
            )
        raise Refused(
            f"unknown host key for {hostname} ({key.get_name()} {key.fingerprint}){why}",
            host=self.host,
            advice=f"check that fingerprint on the host, then add the key to {self.file}",
        )


def trust_known_hosts(connection: Any, hop: Hop, spec: HostSpec) -> None:
    """Makes a Fabric connection that is not yet open accept only the keys that are trusted for the hop."""
    files = [str(local_file(spec.ssh.known_hosts))] if spec.ssh.known_hosts else hop.known_hosts_files
    lines: list[list[str]] = []
    for file in files:
        with suppress(OSError):
            lines += map(str.split, Path(file).expanduser().read_text("utf-8-sig", "replace").splitlines())
    revoked = {word for words in lines if words[:1] == ["@revoked"] for word in words}
    revoked_file = local_file(hop.revoked_keys_file) if hop.revoked_keys_file else None
    if revoked_file:
        revoked |= _revoked_words(revoked_file)  # which may be an authority's key
    name = hop.host_key_alias or (hop.host if hop.port == 22 else f"[{hop.host}]:{hop.port}")
    keys = [key for words in lines if (key := _key_for(name.lower(), words))]
    keys = [key for key in keys if key.get_base64() not in revoked]
    principal = (hop.host_key_alias or hop.host).lower()
    marked = [words[1:] for words in lines if words[:1] == ["@cert-authority"]]
    # As in ssh, an authority's pattern need not have the port.
    signers = (_key_for(each, words) for words in marked for each in (name.lower(), principal))
    authorities = {key.get_base64() for key in signers if key} - revoked
    policy = _OnlyListed(keys, authorities, revoked, principal, spec.name, files[0], revoked_file)
    connection.client.set_missing_host_key_policy(policy)
    listed = [kind for key in policy.keys for kind in _SIGNATURES.get(key.get_name(), [key.get_name()])]
    connection.connect_kwargs["transport_factory"] = partial(Transport, listed, bool(authorities))


def _key_for(name: str, words: list[str]) -> paramiko.PKey | None:
    with suppress(InvalidHostKey, paramiko.SSHException, ValueError, AssertionError, IndexError):
        if not words[0].startswith(("#", "@")) and _matches(words[0], name):
            entry = HostKeyEntry.from_line(" ".join(words))
            return entry.key if entry else None
    return None


def _matches(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        return paramiko.HostKeys.hash_host(name, patterns) == patterns
    negated = [
        pattern.startswith("!")
        for pattern in patterns.lower().split(",")
        if fnmatch.fnmatchcase(name, pattern.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(negated) and not any(negated)


def _revoked_words(file: Path) -> set[str]:
    """Returns the words of a plain list, among which are its keys in base64. A binary list gives none."""
    content = file.read_bytes()
    return set() if content.startswith(_REVOCATION_LIST) else set(content.decode(errors="replace").split())


def _is_revoked(key: paramiko.PKey, file: Path, host: str) -> bool:
    """Returns whether the file revokes the key or its certificate. Raises Refused if that cannot be told."""
    if not file.read_bytes().startswith(_REVOCATION_LIST):
        return key.get_base64() in _revoked_words(file)
    if not (program := shutil.which("ssh-keygen")):
        what = f"{file} cannot be read without ssh-keygen"
        raise Refused(what, host=host, advice="install OpenSSH's client")
    with tempfile.NamedTemporaryFile("w") as shown:
        print(certificate_line(key) or f"{key.get_name()} {key.get_base64()}", file=shown, flush=True)
        done = subprocess.run([program, "-Q", "-f", file, shown.name], capture_output=True, text=True)
    if done.returncode and "REVOKED" not in done.stdout:
        what = f"ssh-keygen cannot read {file}: {done.stderr.strip()}"
        raise Refused(what, host=host, advice="make that list again with `ssh-keygen -k`")
    return bool(done.returncode)


def certificate_fault(key: paramiko.PKey, name: str, authorities: Collection[str]) -> str | None:
    """Returns why the key's certificate does not vouch for that host. `authorities` are keys in base64.

    paramiko has checked that the host holds the key, and nothing more.
    """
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
