"""Signs with the keys of the cluster's CAs. No key is fetched for that: openssl uses it on its host."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from shlex import quote
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_public_key

from etcdlift.base import LiftError, Refused, attempt_each, lazy
from etcdlift.cluster import Cluster
from etcdlift.etcd.tls_files import ca_keys_beside
from etcdlift.hosts import Host, files
from etcdlift.operations.certificates.go_x509 import Certificate
from etcdlift.spec.formats.certificates import Authority, Extension, Life, SigningKey, alternative_name

_NO_PROMPT = "-passin pass:"
_NOT_FOUND = 127
_SIGN_YOURSELF = "sign the certificates yourself"
_PEM_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----.*?-----END \1-----", re.DOTALL)
_NOT_INHERITED = (x509.AuthorityKeyIdentifier, x509.PrecertificateSignedCertificateTimestamps)
_NEVER_CRITICAL = (x509.SubjectKeyIdentifier, x509.AuthorityInformationAccess)


@dataclass(frozen=True)
class KeyOnHost:
    """Stands in for a private key, as `cryptography` allows for one that is not in memory."""

    public: rsa.RSAPublicKey | ec.EllipticCurvePublicKey
    sign_sha256: Callable[[bytes], bytes]

    def sign(self, data: bytes, *_scheme: object) -> bytes:
        return self.sign_sha256(data)


# The library takes a certificate's signature algorithm from the class of the key.
@rsa.RSAPrivateKey.register
class RsaKeyOnHost(KeyOnHost):
    pass


@ec.EllipticCurvePrivateKey.register
class EcdsaKeyOnHost(KeyOnHost):
    pass


@dataclass
class CaKeys:
    """The CA keys at `etcd.ca_key`, beside `ca_files` and beside the OpenShift masters' configs."""

    cluster: Cluster
    ca_files: Sequence[tuple[Host, str]]

    def authority(self, ca: Certificate) -> Authority | None:
        """Returns a signer for this CA, or None if no usable key of it is found."""
        for key in self._found:
            if isinstance(key, KeyOnHost) and key.public == ca.parsed.public_key():
                return Authority(ca.parsed, cast(SigningKey, key))
        return None

    def explain(self, what: str) -> str:
        """Returns `what`, followed by why a place could not be looked at, or a key there not be used."""
        errors = [error.headline for error in self._found if isinstance(error, LiftError)]
        return "; ".join([what, *dict.fromkeys(errors)])

    @lazy
    def _found(self) -> list[KeyOnHost | LiftError | None]:
        clients = self.cluster.clients
        places = []
        if named := self.cluster.spec.etcd.ca_key:
            places += [(host, named) for host, _ in self.ca_files]
            places += [(client.host, named) for client in clients]
        configs = [(c.host, c.config_path or "") for c in clients if c.application.profile == "openshift"]
        for host, path in [*self.ca_files, *configs]:
            places += [(host, key) for key in ca_keys_beside(path)]
        return attempt_each(lambda place: _key_at(*place), dict.fromkeys(places))


def _key_at(host: Host, path: str) -> KeyOnHost | None:
    def sign(data: bytes) -> bytes:
        script = f"openssl dgst -sha256 {_NO_PROMPT} -sign {quote(path)}"
        return host.run(script, f"sign with {path}", stdin=data).stdout

    if not files.exists(host, path):
        return None
    result = host.run(f"openssl pkey {_NO_PROMPT} -pubout -in {quote(path)}", f"look at {path}", check=False)
    if result.status == _NOT_FOUND:
        raise Refused(f"{path} cannot sign here without openssl", host=host.name, advice="install it")
    if not result.ok:
        raise Refused(f"{path} has a passphrase, or is no key", host=host.name, advice=_SIGN_YOURSELF)
    public = load_pem_public_key(result.stdout)
    if isinstance(public, rsa.RSAPublicKey):
        return RsaKeyOnHost(public, sign)
    if isinstance(public, ec.EllipticCurvePublicKey):
        return EcdsaKeyOnHost(public, sign)
    raise Refused(f"{path} is neither an RSA nor an ECDSA key", host=host.name, advice=_SIGN_YOURSELF)


@dataclass(frozen=True)
class Additions:
    """What a renewed certificate gets that the old one lacks."""

    names: Sequence[str] = ()  # host names and addresses
    usages: Sequence[x509.ObjectIdentifier] = ()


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
