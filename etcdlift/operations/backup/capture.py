"""Copies a member's data into a data directory that a scratch etcd can start on.

`etcdctl backup` is not used: from 3.3 on it shifts v2 indexes, and 3.6 has none. Here the v2 snapshot is
kept byte for byte, and the log is written again under a new cluster id, which the live members reject.
"""

import hashlib
import math
import os
import secrets
from collections.abc import Callable, Iterable
from itertools import chain, islice
from pathlib import Path
from shlex import quote
from typing import Any, BinaryIO

from etcdlift.base import Transient
from etcdlift.cluster import Member
from etcdlift.etcd import records
from etcdlift.etcd.snap import SnapFile, newest_snap
from etcdlift.etcd.wal import WalReader, WalWriter
from etcdlift.run.scratch import DB, WAL

Tick = Callable[[], None]


def create(path: Path) -> BinaryIO:
    """Opens a file for writing that only this user can read, and makes its folders likewise."""
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb")


def save_v3(blobs: Iterable[bytes], path: Path, tick: Tick) -> None:
    """Writes a v3 snapshot to `path`. Raises Transient unless it ends in the SHA-256 of the rest."""
    digest = hashlib.sha256()
    tail = b""
    with create(path) as file:
        for blob in blobs:
            file.write(blob)
            tail += blob
            digest.update(tail[:-32])
            tail = tail[-32:]
            tick()
    if digest.digest() != tail:
        raise Transient("the v3 snapshot arrived damaged")


def capture(
    member: Member,
    folder: Path,
    tick: Tick,
    *,
    v3: bool = True,
    stopped: bool = False,
    extra_key: str = "",
    v3_after: float = math.inf,
) -> int:
    """Copies the member's data to `folder`, and returns its last raft index.

    `extra_key` is a v2 key to set at the very end of the log. The log keeps v3's entries past `v3_after`.
    """
    snap = newest_snap(member.host, member.snap_dir)
    if snap:
        with create(folder / "member/snap" / snap.name) as file:
            for data in snap.read(member.host):
                file.write(data)
                tick()
    # In this order, because etcd will not start on a v3 file that is older than its v2 snapshot.
    if v3:
        save_v3(member.api.v3.snapshot(), folder / DB, tick)
    reader = WalReader(member.host, member.launch.wal_dir, snap.index if snap else 0)
    if stopped:
        entries: Iterable[Any] = reader.entries()
    else:
        status = member.api.v3.settled_status()
        logged = reader.entries_through(status.raft_index, status.term)
        entries = (entry for entry in logged if entry.index <= status.raft_index)
    with create(folder / WAL) as file:
        return _write_log(WalWriter(file), reader, snap, entries, extra_key, v3_after)


def copy_own_db(member: Member) -> str:
    """Returns the script that gives a scratch etcd a stopped member's v3 file, which `capture` left out."""
    return f"mkdir -p data/member/snap; cp {quote(member.snap_dir)}/db data/{DB}"


def _write_log(
    log: WalWriter,
    reader: WalReader,
    snap: SnapFile | None,
    entries: Iterable[Any],
    extra_key: str,
    v3_after: float,
) -> int:
    rest = iter(entries)
    first = list(islice(rest, 1))  # the reader has the identity now
    cluster_id = secrets.randbits(63) + 1
    log.write(records.METADATA, records.Identity(member_id=reader.identity.member_id, cluster_id=cluster_id))
    index = snap.index if snap else 0
    term = snap.term if snap else 0
    log.write(records.SNAPSHOT, records.SnapshotMark(index=0, term=0))
    if snap:
        log.write(records.SNAPSHOT, records.SnapshotMark(index=index, term=term))
    for entry in chain(first, rest):
        if entry.type == records.NORMAL and entry.index <= v3_after and not records.v2_request(entry):
            entry.ClearField("data")  # the v3 file has it
        log.write(records.ENTRY, entry)
        index = entry.index
        term = entry.term
    if extra_key:
        index += 1
        request = records.V2Request(id=1, method=b"PUT", path=f"/1{extra_key}".encode(), value=b"-")
        log.write(records.ENTRY, records.Entry(term=term, index=index, data=records.wrapped(request)))
    log.write(records.STATE, records.HardState(term=term, commit=index))
    return index
