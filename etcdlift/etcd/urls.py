"""The URLs and addresses in etcd's settings."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

WILDCARDS = ("0.0.0.0", "::")


def items_in(settings: Mapping[str, str], flag: str) -> list[str]:
    """Returns the items of a comma-separated setting, each without a final slash."""
    items = (item.strip().rstrip("/") for item in settings.get(flag, "").split(","))
    return [item for item in items if item]


def urls_in(settings: Mapping[str, str], flag: str) -> list[str]:
    """Returns a setting's http and https URLs, and so leaves out Unix sockets."""
    return [url for url in items_in(settings, flag) if url.startswith(("http://", "https://"))]


def host_of(url: str) -> str:
    return urlsplit(url).hostname or ""


def port_of(url: str) -> int | None:
    """Returns None if the URL has no valid port."""
    try:
        return urlsplit(url).port
    except ValueError:
        return None


def with_host(url: str, host: str) -> str:
    """Returns a URL with the same scheme and port, on another host."""
    parts = urlsplit(url)
    if ":" in host:
        host = f"[{host}]"
    return f"{parts.scheme}://{host}:{parts.port}"


def as_address(text: str) -> str | None:
    """Returns an IP address in its standard spelling, or None for a host name."""
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return str(getattr(address, "ipv4_mapped", None) or address)


def is_loopback(host: str) -> bool:
    return host == "localhost" or (as_address(host) is not None and ipaddress.ip_address(host).is_loopback)
