"""Certificates such as old sites have, and ways to put them on a lab's members."""

import ipaddress
import json
import re
import shlex
import socket
import ssl
import urllib.request
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from etcdlift.operations.certificates.tls_facts import certificate_file
from etcdlift.operations.certificates.tls_rules import MemberTls
from etcdlift.spec.formats.certificates import Authority, KeyPair

SERVER, CLIENT = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
_SERIAL = b"serial number"
_RSA_WITH = bytes.fromhex("06092a864886f70d0101")  # an algorithm's identifier, but for its last byte


def issue(
    ca, common_name, names=(), usages=(SERVER, CLIENT), *, is_ca=False, critical_key_id=False, days=365
):
    """Returns a certificate signed by the KeyPair `ca`, or by itself for None. No `names` means no SAN."""
    key = rsa.generate_private_key(65537, 2048) if is_ca else ec.generate_private_key(ec.SECP256R1())
    subject = _subject(common_name)
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.load_pem_x509_certificate(ca.cert).subject if ca else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=int.from_bytes(_SERIAL),
        not_valid_before=now + timedelta(days=min(days, 0), hours=-1),
        not_valid_after=now + timedelta(days=days),
    )
    builder = builder.add_extension(x509.BasicConstraints(is_ca, None), critical=True)
    builder = builder.add_extension(
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical_key_id
    )
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_san, names)), critical=False)
    if usages:
        builder = builder.add_extension(x509.ExtendedKeyUsage(usages), critical=False)
    cert = builder.sign(_key_of(ca) if ca else key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return KeyPair(cert.public_bytes(pem), private)


def _subject(common_name):
    if common_name is None:
        return x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "lab")])
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def make_ca(name="CA", signer=None, days=365):
    return issue(signer, name, usages=(), is_ca=True, days=days)


def with_sha1(pair, ca):
    """Returns the certificate signed anew with SHA-1, by a CA from `make_ca`."""
    return _rewritten(pair, ca, _RSA_WITH + b"\x0b", _RSA_WITH + b"\x05", hashes.SHA1())


def with_negative_serial(pair, ca):
    return _rewritten(pair, ca, _SERIAL, b"\x80" + _SERIAL[1:], hashes.SHA256())


def _rewritten(pair, ca, old, new, digest):
    """The library refuses to make such certificates, so this swaps bytes of equal length and signs again."""
    cert = x509.load_pem_x509_certificate(pair.cert)
    signature = _key_of(ca).sign(cert.tbs_certificate_bytes.replace(old, new), padding.PKCS1v15(), digest)
    der = cert.public_bytes(serialization.Encoding.DER).replace(old, new).replace(cert.signature, signature)
    return KeyPair(ssl.DER_cert_to_PEM_cert(der).encode(), pair.key)


@cache
def _key_of(pair):
    return serialization.load_pem_private_key(pair.key, None)


def _san(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def lab_ca(lab):
    host = lab.hosts[0]
    folder = host.master_config.parent if host.role == "embedded" else host.etcd_config.parent / "ca"
    return KeyPair((folder / "ca.crt").read_bytes(), (folder / "ca.key").read_bytes())


def lab_authority(lab):
    ca = lab_ca(lab)
    return Authority(x509.load_pem_x509_certificate(ca.cert), _key_of(ca))


def install(host, stem, pair):
    """Writes the host's "peer" or "server" certificate. etcd is not restarted."""
    save(pair, host.etcd_config.parent / stem)


def save(pair, stem):
    """Writes STEM.crt and STEM.key."""
    Path(f"{stem}.crt").write_bytes(pair.cert)
    Path(f"{stem}.key").write_bytes(pair.key)


def certificate_of(host, stem):
    return x509.load_pem_x509_certificate((host.etcd_config.parent / f"{stem}.crt").read_bytes())


def served_by(lab, host):
    """Returns the certificates of the peer port and the client port, and verifies them."""
    context = ssl.create_default_context(cafile=lab.tls["ca"])
    context.load_cert_chain(lab.tls["cert"], lab.tls["key"])
    found = []
    for port in (host.peer_port, host.client_port):
        plain = socket.create_connection(("127.0.0.1", port), 10)
        with context.wrap_socket(plain, server_hostname="127.0.0.1") as secure:
            found.append(x509.load_der_x509_certificate(secure.getpeercert(binary_form=True)))
    return found


def admits_strangers(host):
    trust = ssl.create_default_context(cafile=host.etcd_config.parent / "ca.crt")
    try:
        with urllib.request.urlopen(f"{host.client_url}/version", context=trust, timeout=30):
            return True
    except OSError:
        return False


def set_setting(host, flag, value):
    """Sets one of etcd's settings in the host's config, or removes it for None. etcd is not restarted."""
    variable = f"ETCD_{flag.upper().replace('-', '_')}"
    text = re.sub(rf"(?m)^{variable}=.*\n", "", host.etcd_config.read_text())
    host.etcd_config.write_text(text if value is None else f"{text}{variable}={shlex.quote(value)}\n")


def restart_members(lab):
    for host in lab.hosts:
        host.stop()
    for host in lab.hosts:
        host.start()
    lab.wait_healthy()


def use_cn_only_peer_certificates(lab):
    """Leaves a working lab whose peer certificates have the CN localhost and no SAN. For up to 3.4.16."""
    _move_peers(lab, "localhost")
    _use_peer_certificate(lab, issue(lab_ca(lab), "localhost"))


def use_peer_certificates_without_source_address(lab):
    """Leaves a working 3.1 lab whose peers listen on 127.0.0.2, their only SAN, and dial from 127.0.0.1."""
    for host in lab.hosts:
        set_setting(host, "listen-peer-urls", f"{host.peer_url},https://127.0.0.2:{host.peer_port}")
    _use_peer_certificate(lab, issue(lab_ca(lab), "peer", ["127.0.0.1", "127.0.0.2"]))
    _move_peers(lab, "127.0.0.2")
    _use_peer_certificate(lab, issue(lab_ca(lab), "peer", ["127.0.0.2"]))


def _use_peer_certificate(lab, pair):
    for host in lab.hosts:
        install(host, "peer", pair)
    restart_members(lab)


def _move_peers(lab, address):
    urls = {host.name: f"https://{address}:{host.peer_port}" for host in lab.hosts}
    for member in json.loads(lab.etcdctl("member", "list", "-w", "json"))["members"]:
        lab.etcdctl("member", "update", f"{member['ID']:x}", f"--peer-urls={urls[member['name']]}")
        lab.wait_healthy()
    for host in lab.hosts:
        set_setting(host, "initial-advertise-peer-urls", urls[host.name])
        set_setting(host, "initial-cluster", ",".join(f"{name}={url}" for name, url in urls.items()))


def member_tls(name, settings, pems, url_host="127.0.0.1", **more):
    """Returns a member as preflight sees it, with the KeyPairs `pems` as the files of those flags."""
    files = {flag: certificate_file(name, flag, pair.cert) for flag, pair in pems.items()}
    return MemberTls(
        name, (f"https://{url_host}:2380",), dict.fromkeys(pems, "set") | settings, files, **more
    )
