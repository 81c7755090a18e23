"""Looks a host's key up in the file that ssh_config names as RevokedHostKeys."""

import base64
import shutil
import subprocess
import tempfile
from pathlib import Path

import paramiko

from etcdlift.base import Refused

_REVOCATION_LIST = b"SSHKRL\n"  # how the binary form begins; the other has one public key on each line


def revoked_words(file: Path) -> set[str]:
    """Returns the words of a plain list, among which are its keys in base64. A binary list gives none."""
    content = file.read_bytes()
    return set() if content.startswith(_REVOCATION_LIST) else set(content.decode(errors="replace").split())


def is_revoked(key: paramiko.PKey, file: Path, host: str) -> bool:
    """Returns whether the file revokes the key or its certificate. Raises Refused if that cannot be told."""
    if not file.read_bytes().startswith(_REVOCATION_LIST):
        return key.get_base64() in revoked_words(file)
    program = shutil.which("ssh-keygen")
    if not program:
        raise Refused(
            f"{file} cannot be read without ssh-keygen", host=host, advice="install OpenSSH's client"
        )
    certificate = key.public_blob
    with tempfile.NamedTemporaryFile("w") as shown:
        if certificate:
            print(
                certificate.key_type, base64.b64encode(certificate.key_blob).decode(), file=shown, flush=True
            )
        else:
            print(key.get_name(), key.get_base64(), file=shown, flush=True)
        done = subprocess.run([program, "-Q", "-f", file, shown.name], capture_output=True, text=True)
    if done.returncode and "REVOKED" not in done.stdout:
        what = f"ssh-keygen cannot read {file}: {done.stderr.strip()}"
        raise Refused(what, host=host, advice="make that list again with `ssh-keygen -k`")
    return bool(done.returncode)
