"""The addresses in a client's config: where it finds etcd, and where it says whether it is ready."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from etcdlift.hosts.web import Reply


@dataclass(frozen=True)
class TlsPaths:
    """Files on the client's host. A relative path starts at the folder of its config."""

    ca: str | None = None
    cert: str | None = None
    key: str | None = None


@dataclass(frozen=True)
class Endpoints:
    """Addresses of etcd, any one of which will do for the client."""

    setting: str  # where the config gives them
    urls: tuple[str, ...]
    tls: TlsPaths = field(default_factory=TlsPaths)
    gateway: bool = False  # the client speaks v3 as JSON over HTTP, and not as gRPC


def unless_success(reply: Reply) -> str | None:
    return None if 200 <= reply.status < 300 else f"it answers with HTTP {reply.status}"


@dataclass(frozen=True)
class Probe:
    """A request by which an application says whether it is ready."""

    url: str
    # Returns why the reply means "not ready", in words that quote no stored value.
    objection: Callable[[Reply], str | None] = unless_success
    tls: TlsPaths = field(default_factory=TlsPaths)
    # The same request at a port that wants no login, which is tried if `url` turns us away.
    without_login: str | None = None


def json_of(reply: Reply) -> dict[str, Any]:
    """Returns the JSON object in the reply, or an empty one if it holds none."""
    try:
        document = json.loads(reply.body)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}
