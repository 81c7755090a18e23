"""Checks a file from `etcdctl snapshot save`, and reads what it says of itself."""

import hashlib
import json
import stat
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from etcdlift.base import LiftError, Refused, Release, Transient, printable
from etcdlift.etcd import v3_file
from etcdlift.etcd.gates import OLDEST
from etcdlift.etcd.records import Lease
from etcdlift.etcd.v3 import rpc
from etcdlift.hosts.files import pieces
from etcdlift.operations.backup.capture import Tick, save_v3
from etcdlift.operations.migration.marks import waves_marked_by

_HEAD = 100  # bytes, which tell a file's kind
_CHECKSUM = hashlib.sha256().digest_size
_ANOTHER = "copy it again from where it was saved, or choose another"
_PACKED = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh")
_ENCRYPTED = (b"age-encryption.org/", b"-----BEGIN AGE")


@dataclass(frozen=True)
class Contents:
    checksum: str
    revision: int
    release: Release  # the cluster version, which has no patch number
    peer_urls: dict[str, list[str]]  # by member name
    alarms: list[str]
    waves: set[int]  # those whose cut-over it has the mark of


def is_database(path: Path) -> bool:
    """Returns whether the file begins as a v3 database does."""
    with suppress(Refused):
        return v3_file.stated_size(_head_of(path)) is not None
    return False


def copy_checked(path: Path, copy: Path, tick: Tick) -> Contents:
    """Copies the snapshot, since the file may change later. Raises Refused unless the copy is whole."""
    shown = printable(path)
    _require_whole(shown, _head_of(path), path.stat().st_size)
    try:
        save_v3(pieces(path), copy, tick)
    except Transient:
        raise Refused(f"the snapshot {shown} is damaged: it fails its SHA-256", advice=_ANOTHER) from None
    try:
        return read_contents(copy)
    except (LiftError, ValueError, LookupError, struct.error):
        advice = "give a file that `etcdctl snapshot save` has written"
        raise Refused(f"{shown} is a database, but not one of etcd 3.1 or later", advice=advice) from None


def _head_of(path: Path) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise Refused(f"{printable(path)} is no regular file", advice="save the snapshot to a file first")
        with path.open("rb") as file:
            return file.read(_HEAD)
    except OSError as error:
        advice = "let this user read it"
        raise Refused(f"cannot read {printable(path)}: {error.strerror}", advice=advice) from None


def _require_whole(shown: str, head: bytes, size: int) -> None:
    """Raises Refused, with what the file is instead, unless it has a snapshot's form and size."""
    stated = v3_file.stated_size(head)
    if not head:
        raise Refused(f"the file {shown} is empty", advice=_ANOTHER)
    if head.startswith(_PACKED):
        raise Refused(f"{shown} is compressed", advice="unpack it, and name the snapshot in it")
    if head.startswith(_ENCRYPTED):
        raise Refused(
            f"{shown} is encrypted", advice="name its backup's folder, or use `age --decrypt` first"
        )
    if stated is None:
        advice = "give a file that `etcdctl snapshot save` has written, or a backup's id or folder"
        raise Refused(f"{shown} is no etcd v3 snapshot", advice=advice)
    if size >= stated and size % 512 == 0:  # as etcd itself tells it
        raise Refused(
            f"{shown} has no SHA-256 at its end, like a `db` from a data directory, "
            "so it may be torn and lack the last writes",
            advice="if it is all that you have, use `etcdctl snapshot restore --skip-hash-check`, "
            "start an etcd on the result, and save a snapshot of that",
        )
    if size < stated + _CHECKSUM:
        what = f"the snapshot {shown} is cut short: it has {size} of {stated + _CHECKSUM} bytes"
        raise Refused(what, advice=_ANOTHER)


def read_contents(snapshot: Path) -> Contents:
    """Reads a snapshot that has passed its checksum."""
    with snapshot.open("rb") as file:
        file.seek(-_CHECKSUM, 2)
        checksum = file.read().hex()
    versions = (
        v3_file.small_bucket(snapshot, b"cluster").get(b"clusterVersion"),
        v3_file.small_bucket(snapshot, b"meta").get(b"storageVersion"),
    )
    members = [json.loads(record) for record in v3_file.small_bucket(snapshot, b"members").values()]
    alarms = map(rpc.AlarmMember.FromString, v3_file.small_bucket(snapshot, b"alarm"))
    return Contents(
        checksum=checksum,
        revision=v3_file.revision_of(snapshot),
        release=max((Release.parse(text.decode()) for text in versions if text), default=Release(*OLDEST)),
        peer_urls={member.get("name") or f"{member['id']:x}": member["peerURLs"] for member in members},
        alarms=sorted({"CORRUPT" if alarm.alarm == 2 else "NOSPACE" for alarm in alarms}),
        waves=waves_marked_by(Lease.FromString(record).id for record in v3_file.lease_records(snapshot)),
    )
