"""The path and value that a v3 key has when it goes back to v2."""

import base64
from typing import Any
from urllib.parse import quote_plus

from etcdlift.base import to_text
from etcdlift.names import is_utf8
from etcdlift.operations.keyspace.ownership import CARRIED, Claims  # noqa: F401  TEMPORARY
from etcdlift.operations.keyspace.policy import Policies
from etcdlift.spec.migration import FENCES

PROTOBUF = "is a Kubernetes object in protobuf, and the v2 backend reads only JSON"

_FENCES = [fence.encode() for fence in FENCES]
_DEEPEST = 4900  # segments; at 5,000 etcd cannot read its own snapshot
_LONGEST_NAME = 300_000  # escaped, it must fit into the megabyte that Go allows a request's head
_LARGEST_FORM = (10 << 20) - 1000  # Go reads no larger form


def v2_form(kv: Any, policies: Policies) -> tuple[str, bytes]:
    """Returns the v2 path and value, with the prefix's transform reversed."""
    key = to_text(kv.key)
    if not policies.policy(key).transform:
        return key, kv.value
    folder, _, name = key.rpartition("/")
    return f"{folder}/.{name}", base64.b64encode(kv.value)


def why_unfit(path: str, value: bytes) -> str | None:
    """Returns why v2 cannot hold this key, if it cannot. The reason completes a sentence about the key."""
    parts = path.split("/")[1:]
    if value.startswith(b"k8s\0"):
        return PROTOBUF
    if value.startswith(b"k8s:enc:"):
        return "is encrypted by Kubernetes, which its v2 backend cannot read"
    if not {"", ".", ".."}.isdisjoint(parts):
        return "has an empty segment, `.` or `..` in its name, which v2 would drop"
    if not is_utf8(path):
        return "has a name that is not UTF-8"
    if not (value.isascii() or is_utf8(to_text(value))):
        return "has a value that is not UTF-8"
    if len(parts) > _DEEPEST or len(path.encode()) > _LONGEST_NAME:
        return "has a name that is too long for v2"
    if len(value) * 3 > _LARGEST_FORM and len(quote_plus(value)) > _LARGEST_FORM:
        return "has a value that is too large for a v2 request"
    return "has the value that marks a fence in v2" if value in _FENCES else None
