"""The protobuf messages of records.proto, and what a raft entry writes.

They are loaded from a compiled descriptor set, since generated Python would demand a protobuf as new as the
compiler.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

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

METADATA, ENTRY, STATE, CRC, SNAPSHOT = 1, 2, 3, 4, 5  # Record.type
NORMAL = 0  # Entry.type
_METHODS = (b"PUT", b"POST", b"DELETE", b"SYNC", b"QGET", b"GET", b"HEAD")
_WRITES = _METHODS[:3]
_FENCES = [fence.encode() for fence in FENCES]


def v2_request(entry: Any) -> Any | None:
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


def wrapped(request: Any) -> bytes:
    return bytes(InternalRequest(id=request.id, v2=request.SerializeToString()).SerializeToString())
