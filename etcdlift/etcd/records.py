"""The protobuf messages of records.proto, and what a raft entry writes.

They are loaded from a compiled descriptor set, since generated Python would demand a protobuf as new as the
compiler.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from etcdlift.base import printable
from etcdlift.spec.migration import FENCES

_COMPILED = files("etcdlift.etcd").joinpath("records.binpb").read_bytes()
# These go into a pool of their own, apart from the client library's.
_MESSAGES: dict[str, Any] = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(_COMPILED).file
)
Record = _MESSAGES["etcdlift.Record"]
Identity = _MESSAGES["etcdlift.Identity"]
SnapshotMark = _MESSAGES["etcdlift.SnapshotMark"]
HardState = _MESSAGES["etcdlift.HardState"]
Entry = _MESSAGES["etcdlift.Entry"]
V2Request = _MESSAGES["etcdlift.V2Request"]
InternalRequest = _MESSAGES["etcdlift.InternalRequest"]
Lease = _MESSAGES["etcdlift.Lease"]
User = _MESSAGES["etcdlift.User"]
DowngradeRequest = _MESSAGES["etcdlift.DowngradeRequest"]

METADATA, ENTRY, STATE, CRC, SNAPSHOT = range(1, 6)  # Record.type
NORMAL = 0  # Entry.type
_METHODS = (b"PUT", b"POST", b"DELETE", b"SYNC", b"QGET", b"GET", b"HEAD")
_WRITES = _METHODS[:3]
_FENCES = [fence.encode() for fence in FENCES]
_V2_SWITCH = "v2 auth"
_V3_SWITCH = "v3 auth"
# What `changed_access` calls those changes that decide what a client with no user may do.
OPENING = {_V2_SWITCH, _V3_SWITCH, "the v2 role guest"}


def v2_request(entry: Any) -> Any | None:
    """Returns the v2 request in a raft entry, if it has one."""
    if entry.type != NORMAL:
        return None
    request = V2Request.FromString(entry.data)
    if request.method and request.method not in _METHODS:  # an InternalRequest, whose field 2 is `v2`
        request = V2Request.FromString(request.method)
    return request if request.method else None


def written_v2_path(request: Any) -> bytes | None:
    """Returns the key or directory that a request writes. Membership (/0) and auth (/2) are not keys."""
    if request.method in _WRITES and (request.path + b"/").startswith(b"/1/"):
        return bytes(request.path[2:]) or b"/"
    return None


def sets_a_fence(request: Any) -> bool:
    return request.value in _FENCES


def read_v2_path(request: Any) -> bytes | None:
    """Returns the key or directory that a request reads. Only reads with quorum=true are in the log."""
    if request.method == b"QGET" and (request.path + b"/").startswith(b"/1/"):
        return bytes(request.path[2:]) or b"/"
    return None


def writes_v3_keys(entry: Any) -> bool:
    if entry.type != NORMAL or v2_request(entry):
        return False
    return any(map(InternalRequest.FromString(entry.data).HasField, ("put", "delete", "txn")))


def changed_access(entry: Any) -> str | None:
    """Returns the user, role or auth switch that an entry changes, if it changes one."""
    if entry.type != NORMAL:
        return None
    if request := v2_request(entry):
        return _changed_v2_access(request)
    for field, value in InternalRequest.FromString(entry.data).ListFields():
        kind = field.name.partition("_")[0]
        if kind == "auth":
            return _V3_SWITCH
        if kind in ("user", "role"):
            return f"the v3 {kind} {printable(value.name)}"
    return None


def _changed_v2_access(request: Any) -> str | None:
    if request.method not in _WRITES:
        return None
    if request.path == b"/2/enabled":
        only_if_missing = request.HasField("prev_exist") and not request.prev_exist  # so etcd sets it up
        return None if only_if_missing else _V2_SWITCH
    for kind in ("user", "role"):
        folder = f"/2/{kind}s/".encode()
        if request.path.startswith(folder) and request.path != folder:
            return f"the v2 {kind} {printable(request.path.removeprefix(folder))}"
    return None


def wrapped(request: Any) -> bytes:
    """Returns a v2 request as the data of a raft entry."""
    return bytes(InternalRequest(id=request.id, v2=request.SerializeToString()).SerializeToString())
