"""Finds which certificate a port serves, even one that has expired or that turns us away."""

import ssl
from collections.abc import Iterator
from contextlib import suppress

from etcdlift.hosts.host import CHUNK, LINK_ERRORS, Host, send_all

_HANDSHAKE_RECORD = 22
_CERTIFICATE_MESSAGE = 11
_TIMEOUT = 3.0


def served_certificate(host: Host, address: str, port: int) -> bytes | None:
    """Returns, as DER, what a client gets that names no server. None if the port does not answer.

    No certificate is offered, and nothing is sent after the handshake.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_ciphers("ALL:@SECLEVEL=0")
    incoming = ssl.MemoryBIO()
    outgoing = ssl.MemoryBIO()
    received = b""
    client = context.wrap_bio(incoming, outgoing)
    with suppress(*LINK_ERRORS), host.dial(address, port) as channel:
        channel.settimeout(_TIMEOUT + host.ping())
        while not (found := first_certificate(received)):
            with suppress(ssl.SSLWantReadError):
                client.do_handshake()
                return client.getpeercert(binary_form=True)
            send_all(channel, outgoing.read())
            if not (data := channel.recv(CHUNK)):
                break
            received += data
            incoming.write(data)
        return found
    return None


def first_certificate(received: bytes) -> bytes | None:
    """Returns the server's certificate from its side of a handshake, where TLS 1.2 has it in the clear.

    `ssl` shows it only after a whole handshake, which in TLS 1.2 fails without a client certificate.
    """
    messages = b"".join(body for kind, body in _framed(received, 5, 2) if kind == _HANDSHAKE_RECORD)
    for kind, body in _framed(messages, 4, 3):
        if kind == _CERTIFICATE_MESSAGE:
            return body[6 : 6 + int.from_bytes(body[3:6])]
    return None


def _framed(data: bytes, header: int, length: int) -> Iterator[tuple[int, bytes]]:
    """Yields the type and body of each whole frame. A header begins with the type and ends with the size."""
    while len(data) >= (end := header + int.from_bytes(data[header - length : header])):
        yield data[0], data[header:end]
        data = data[end:]
