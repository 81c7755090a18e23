"""Finds the age identity, or private key, that opens an encrypted backup."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyrage
from pydantic import SecretStr

from etcdlift.base import BadFile, Refused, some
from etcdlift.cluster import Cluster, Findings
from etcdlift.spec.credentials import IDENTITY_VARIABLE, Credentials
from etcdlift.spec.formats.text_file import read_text

_CHECK = "backup-identity"
# Not matched by line, since a file loses its line ends in the one-line field of Prefect's UI.
_KEY = re.compile(r"AGE-SECRET-KEY-1[0-9A-Z]{58}", re.IGNORECASE)
_ADVICE = (
    f"set {IDENTITY_VARIABLE} to the path of the file that `age-keygen` wrote, "
    "or put that file's text in the backup store block's `identity`"
)


def find_identity(credentials: Credentials, recipients: Sequence[str], what: str) -> Any:
    """Returns the identity of one of the recipients, or raises Refused. `what` names what is encrypted."""
    faults = []
    try:
        for source, text in _sources(credentials):
            identities = list(_identities_in(text))
            for identity in identities:
                if str(identity.to_public()) in recipients:
                    return identity
            others = [str(identity.to_public()) for identity in identities]
            has = f"the identity of {some(others)} instead" if others else "no age identity in plain text"
            faults.append(f"{source} has {has}")
    except Refused as error:
        faults.append(error.what)
    fault = "; ".join(faults) or "no identity is given"
    raise Refused(f"{what} is encrypted to {some(list(recipients))}, and {fault}", advice=_ADVICE)


def check_identity(cluster: Cluster, findings: Findings) -> Findings:
    """Refuses, unless that is waived, if a backup that is taken now could not be opened here."""
    if recipients := cluster.spec.backup.recipients:
        findings.checked.append(_CHECK)
        try:
            find_identity(cluster.credentials, recipients, "this run's backup")
        except Refused as error:
            what = f"nothing shows that the way back can be opened: {error.what}"
            findings.fail(_CHECK, what, advice=error.advice, waivable=True)
    return findings


def _sources(credentials: Credentials) -> Iterator[tuple[str, SecretStr]]:
    if credentials.backup_identity:
        yield "the backup store block", credentials.backup_identity
    if not credentials.backup_identity_file:
        return
    path = credentials.backup_identity_file.get_secret_value()
    if "AGE-SECRET-KEY" in path.upper():
        raise Refused(f"{IDENTITY_VARIABLE} holds a key, where it should hold a file's path", advice=_ADVICE)
    if credentials.backup_identity_read is None:
        try:
            credentials.backup_identity_read = SecretStr(read_text(Path(path).expanduser()))
        except BadFile as error:
            raise Refused(f"{IDENTITY_VARIABLE} names {error.what}", advice=_ADVICE) from None
    yield path, credentials.backup_identity_read


def _identities_in(text: SecretStr) -> Iterator[Any]:
    for key in _KEY.findall(text.get_secret_value()):
        try:
            yield pyrage.x25519.Identity.from_str(key.upper())
        except pyrage.IdentityError:  # it fails its checksum
            continue
