"""Finds the certificates on a host with which to reach its etcd."""

from contextlib import suppress

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from etcdlift.base import Refused
from etcdlift.etcd.launch.launch import Launch
from etcdlift.etcd.route import TlsFiles
from etcdlift.hosts import Host, files
from etcdlift.spec.hosts import ClientTls


def client_tls(host: Host, launch: Launch, given: ClientTls) -> TlsFiles:
    """Returns the files under `etcd.tls`, or else those of etcd's own that its client port accepts."""
    client_ca = launch.path("trusted-ca-file") or launch.path("ca-file")
    ca_path = given.ca or client_ca or launch.path("peer-trusted-ca-file") or launch.path("peer-ca-file")
    ca = files.read(host, ca_path) if ca_path else None
    if given.cert and given.key:
        return TlsFiles(ca, files.read(host, given.cert), files.read(host, given.key))
    if not client_ca:
        return TlsFiles(ca)
    trusted = ca if ca and ca_path == client_ca else files.read(host, client_ca)
    for side in ("peer-", ""):
        cert_path = launch.path(f"{side}cert-file")
        key_path = launch.path(f"{side}key-file")
        if cert_path and key_path and _is_client_cert_of(trusted, cert := files.read(host, cert_path)):
            return TlsFiles(ca, cert, files.read(host, key_path))
    raise Refused(
        f"neither etcd's peer nor its server certificate is a client certificate that {client_ca} trusts",
        host=host.name,
        advice="name a client certificate and its key under etcd.tls",
    )


def _is_client_cert_of(trusted: bytes, cert: bytes) -> bool:
    try:
        chain = x509.load_pem_x509_certificates(cert)
        authorities = {ca.subject for ca in x509.load_pem_x509_certificates(trusted)}
        with suppress(x509.ExtensionNotFound):
            purposes = chain[0].extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
            if ExtendedKeyUsageOID.CLIENT_AUTH not in purposes:
                return False
    except ValueError:
        return True  # older tools made certificates that only TLS libraries still parse
    return any(link.issuer in authorities for link in chain)
