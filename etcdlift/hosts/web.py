"""One HTTP request, made from a host."""

import ssl
from contextlib import closing
from typing import NamedTuple

import httpx

from etcdlift.base import Refused, Transient
from etcdlift.hosts.host import Host
from etcdlift.hosts.tunnel import Tunnel

_TIMEOUT = 5
_MOST_BYTES = 1 << 16


class NoForwarding(Refused):
    """The host's sshd makes no connection for us, so nothing is known of the address."""


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes  # only its beginning, if it is long


def request(host: Host, url: str, context: ssl.SSLContext | None, post: bytes | None = None) -> Reply:
    """Returns the reply, whatever its status. Raises Transient if there is none."""
    try:
        target = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise Refused(f"this is no valid URL: {error}", host=host.name, advice="correct it") from None
    port = target.port or (443 if target.scheme == "https" else 80)
    with closing(Tunnel(host, target.host, port)) as tunnel:
        transport = httpx.HTTPTransport(uds=tunnel.path, verify=context or False)
        try:
            with (
                httpx.Client(transport=transport, timeout=_TIMEOUT, trust_env=False) as client,
                client.stream("GET" if post is None else "POST", target, content=post) as response,
            ):
                body = next(response.iter_bytes(_MOST_BYTES), b"")
                return Reply(response.status_code, response.headers, body)
        except (httpx.HTTPError, OSError) as error:
            # A protocol error quotes what was received, which may be anything.
            cause = "the answer is no HTTP" if isinstance(error, httpx.ProtocolError) else str(error)
            what = tunnel.last_error or cause or "the connection closed"
            if tunnel.forbidden:
                advice = "set `AllowTcpForwarding local` in its sshd_config"
                raise NoForwarding(what, host=host.name, advice=advice) from None
            raise Transient(what, host=host.name) from None
