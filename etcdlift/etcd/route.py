"""How to reach one etcd's client port."""

import ssl
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from etcdlift.base import Refused, Transient, lazy
from etcdlift.hosts import Host
from etcdlift.hosts.tunnel import Tunnel
from etcdlift.spec.credentials import EtcdSecrets


class Denied(Refused):
    """etcd refused our login, or the login lacks a permission."""


@dataclass(frozen=True)
class TlsFiles:
    """PEM contents."""

    ca: bytes | None
    cert: bytes | None = None
    key: bytes | None = field(default=None, repr=False)

    def context(self) -> ssl.SSLContext:
        """Raises Refused if the files cannot be used."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self.ca:
                context.load_verify_locations(cadata=self.ca.decode("ascii", "ignore"))
            else:
                context.load_default_certs()
            if self.cert and self.key:
                with tempfile.TemporaryDirectory() as private:  # ssl loads a key only from a file
                    pair = Path(private, "pair.pem")
                    pair.write_bytes(self.cert + b"\n" + self.key)
                    context.load_cert_chain(pair, password="")
        except ssl.SSLError as error:
            raise Refused(str(error), advice="give PEM files, and a key with no passphrase") from None
        return context


class Route:
    """A tunnel from this machine, through `host`, to etcd at `url`, with the TLS files and login for it."""

    def __init__(self, host: Host, url: str, tls: TlsFiles | None, secrets: EtcdSecrets) -> None:
        parts = urlsplit(url)
        self.url = url
        self.host_name = host.name
        self.server_name = parts.hostname or "localhost"
        self._host = host
        self.require_writable = host.require_writable
        self.tls = tls
        self.secrets = secrets
        try:
            self.context = tls.context() if tls else None
        except Refused as error:
            what = f"the TLS files for etcd's API cannot be used: {error.what}"
            advice = "name a CA, a certificate and its key under etcd.tls"
            raise Refused(what, host=host.name, advice=advice) from None
        self.tunnel = Tunnel(host, self.server_name, parts.port or 2379)

    @lazy
    def round_trip_seconds(self) -> float:
        return min(self._host.ping() for _ in range(3))

    def fault(self, cause: object) -> Transient:
        """Returns the error for a request that got no answer. The tunnel's own error says more, if any."""
        return Transient(f"etcd did not answer: {self.tunnel.last_error or cause}", host=self.host_name)

    def denied(self, cause: str) -> Denied:
        advice = (
            "give a user with the root role in ETCDLIFT_ETCD_USER and ETCDLIFT_ETCD_PASSWORD, "
            "or name an etcd credentials block in etcd.credentials"
        )
        if self.tls and self.tls.cert:
            advice += "; for etcd 3.2 with client-cert-auth, name that user's certificate under etcd.tls"
        return Denied(f"etcd refused access: {cause}", host=self.host_name, advice=advice)
