"""The TLS files for an empty host: those of the backup, or new ones from the backup's CA."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import cast

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from etcdlift.base import Refused, printable
from etcdlift.cluster import Cluster, Member
from etcdlift.etcd.tls_files import ca_keys_beside, is_file_setting, token_keys
from etcdlift.hosts import files
from etcdlift.operations.backup.keys import read_keys
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.certificates import joiner
from etcdlift.operations.certificates.go_x509 import Certificate
from etcdlift.operations.certificates.signing import CaKeys
from etcdlift.operations.membership.install import InstallPlan, certificate_names
from etcdlift.operations.restore.former_member import FormerMember
from etcdlift.spec.formats.certificates import Authority, SigningKey


@dataclass
class _CaKeysWithSaved(CaKeys):
    """Looks among the backup's files first, and then on the hosts."""

    saved: Sequence[bytes] = field(default=(), repr=False)

    def authority(self, ca: Certificate) -> Authority | None:
        for content in self.saved:
            with suppress(ValueError, TypeError, UnsupportedAlgorithm):  # no key, or one with a passphrase
                key = load_pem_private_key(content, None)
                can_sign = isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey)
                if can_sign and key.public_key() == ca.parsed.public_key():
                    return Authority(ca.parsed, cast(SigningKey, key))
        return super().authority(ca)


class TlsSource:
    def __init__(self, cluster: Cluster, backup: Fetched, installed: Sequence[Member]) -> None:
        self._cluster = cluster
        self._saved = read_keys(cluster, backup.manifest, backup.folder)
        self._installed = installed

    def files_for(self, plan: InstallPlan, former: FormerMember, peers: Sequence[str]) -> dict[str, bytes]:
        """Returns, by path, the files that the host lacks. Raises Refused if one cannot be had."""
        host = plan.member.host
        saved = self._saved.get(former.host, {})
        settings = dict(plan.settings)
        wanted = self._other_files(plan, former)
        for flag, path in plan.settings.items():
            if flag.endswith("cert-file") and former.has_every_address_of(plan.settings):
                pair = [flag.replace("cert-file", "key-file"), flag]  # the key is written first
                key, cert = (saved.get(posixpath.normpath(former.settings.get(one, ""))) for one in pair)
                is_ours = files.read_if_present(host, path) in (None, cert)  # and not the operator's own
                if key and cert and is_ours and not _has_expired(cert):
                    wanted |= {settings.pop(one): former.settings[one] for one in pair}
        known = {path: saved.get(posixpath.normpath(old)) for path, old in wanted.items()}
        found = {path: content for path, content in known.items() if content and not files.exists(host, path)}
        given = plan.member.spec.tls
        for path in filter(None, [given.ca, given.cert, given.key, *token_keys(settings)]):
            if path not in found and path not in plan.settings.values() and not files.exists(host, path):
                raise _lacking(plan, path)

        def read(flag: str) -> bytes:
            content = files.read_if_present(host, settings[flag])
            content = content or saved.get(posixpath.normpath(former.settings[flag]))
            for member in self._installed:
                if not content and (theirs := member.launch.path(flag)):
                    content = files.read_if_present(member.host, theirs)
            if not content:
                raise _lacking(plan, settings[flag])
            return content

        cas = [flag for flag in settings if flag.endswith("ca-file")]
        places = [(host, settings[flag]) for flag in cas]
        places += [(m.host, ca) for m in self._installed for flag in cas if (ca := m.launch.path(flag))]
        everything = [content for own in self._saved.values() for content in own.values()]
        keys = _CaKeysWithSaved(self._cluster, places, everything)
        return found | joiner.missing_files(host, settings, certificate_names(plan, peers), read, keys)

    def _other_files(self, plan: InstallPlan, former: FormerMember) -> dict[str, str]:
        """Returns the old path by the new, of the files that no TLS setting names."""
        given = plan.member.spec.tls
        named = [given.key, given.cert, given.ca, self._cluster.spec.etcd.ca_key, *token_keys(plan.settings)]
        own = {path for flag, path in plan.settings.items() if is_file_setting(flag)}
        paths = {path: path for path in named if path and path not in own}
        for flag, path in plan.settings.items():
            if flag.endswith("ca-file"):
                paths |= zip(ca_keys_beside(path), ca_keys_beside(former.settings[flag]), strict=True)
        return paths


def _has_expired(pem: bytes) -> bool:
    with suppress(ValueError):  # older tools made certificates that only TLS libraries still parse
        return x509.load_pem_x509_certificate(pem).not_valid_after_utc < datetime.now(UTC)
    return False


def _lacking(plan: InstallPlan, path: str) -> Refused:
    return Refused(
        f"there is no {printable(path)}, and the backup lacks it: only an encrypted one has certificates",
        host=plan.member.name,
        advice="put it there, with this host's certificates and keys or the CA's key beside it",
    )
