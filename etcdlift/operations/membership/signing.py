"""Finds the keys of the cluster's CAs, and has openssl sign with them on the hosts that hold them."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from shlex import quote

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from etcdlift.base import LiftError, Refused, attempt_each
from etcdlift.cluster import Cluster
from etcdlift.etcd.go_x509 import Certificate
from etcdlift.hosts import Host, files
from etcdlift.spec.formats.certificates import Authority, KeyPair
from etcdlift.spec.formats.reissue import Additions, reissue

# Relative to the CA certificate's folder: OpenShift's installer; kubeadm and an OpenShift master; cfssl.
_USUAL_CA_KEYS = ("ca/ca.key", "ca.key", "ca-key.pem")
_NO_PROMPT = "-passin pass:"
_NOT_FOUND = 127
_SIGN_YOURSELF = "sign the certificates yourself"


@dataclass(frozen=True)
class CaKey:
    host: Host
    path: str
    public: PublicKeyTypes

    def sign(self, data: bytes) -> bytes:
        script = f"openssl dgst -sha256 {_NO_PROMPT} -sign {quote(self.path)}"
        return self.host.run(script, f"sign with {self.path}", stdin=data).stdout

    def issue(self, ca: Certificate, name: str, addresses: Iterable[str]) -> KeyPair:
        """Returns a new key, and a certificate for it from `ca`, for both server and client use."""
        draft = Authority.create("draft").issue(name, addresses)
        unsigned = x509.load_pem_x509_certificate(draft.cert)
        life = (unsigned.not_valid_before_utc, min(unsigned.not_valid_after_utc, ca.expiry))
        return KeyPair(reissue(unsigned, ca.parsed, Additions(), life, self.sign).encode(), draft.key)


@dataclass(frozen=True)
class CaKeys:
    usable: Sequence[CaKey]
    obstacles: Sequence[str]  # why a place could not be looked at, or a key there not be used

    def of(self, ca: Certificate) -> CaKey | None:
        return next((key for key in self.usable if key.public == ca.parsed.public_key()), None)


def find_keys(cluster: Cluster, authorities: Sequence[tuple[Host, str]]) -> CaKeys:
    """Looks at `etcd.ca_key`, and beside these CA files and the OpenShift masters' configs."""
    masters = [client for client in cluster.clients if client.application.profile == "openshift"]
    beside = [*authorities, *((master.host, master.config_path or "") for master in masters)]
    places = [
        (host, posixpath.join(posixpath.dirname(path), name))
        for host, path in beside
        for name in _USUAL_CA_KEYS
    ]
    if named := cluster.spec.etcd.ca_key:
        hosts = [*(host for host, _ in authorities), *(client.host for client in cluster.clients)]
        places = [*((host, named) for host in hosts), *places]
    found = attempt_each(lambda place: _key_at(*place), dict.fromkeys(places))
    errors = dict.fromkeys(error.headline for error in found if isinstance(error, LiftError))
    return CaKeys([key for key in found if isinstance(key, CaKey)], list(errors))


def _key_at(host: Host, path: str) -> CaKey | None:
    if not files.exists(host, path):
        return None
    result = host.run(f"openssl pkey {_NO_PROMPT} -pubout -in {quote(path)}", f"look at {path}", check=False)
    if result.status == _NOT_FOUND:
        raise Refused(f"{path} cannot sign here without openssl", host=host.name, advice="install it")
    if not result.ok:
        raise Refused(f"{path} has a passphrase, or is no key", host=host.name, advice=_SIGN_YOURSELF)
    public = load_pem_public_key(result.stdout)
    if not isinstance(public, rsa.RSAPublicKey | ec.EllipticCurvePublicKey):
        raise Refused(f"{path} is neither an RSA nor an ECDSA key", host=host.name, advice=_SIGN_YOURSELF)
    return CaKey(host, path, public)
