"""Reads the leases in a copy of etcd's v3 file, without starting an etcd in which they would run out."""

import mmap
import re
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from etcdlift.etcd.records import Lease

_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_RECORD = re.compile(rb"\x08" + _VARINT + rb"\x10" + _VARINT)  # a lease's id and its length
_KEY_BYTES = 8


def lease_lengths(db: Path) -> dict[int, int]:
    """Returns the granted seconds of each lease, by id. In the file, a record follows its id."""
    lengths = {}
    with db.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        match = _RECORD.search(content, _KEY_BYTES)
        while match:
            start = match.start()
            with suppress(DecodeError):
                lease = Lease.FromString(match[0])
                if content[start - _KEY_BYTES : start] == lease.id.to_bytes(_KEY_BYTES, "big", signed=True):
                    lengths[lease.id] = lease.ttl
            match = _RECORD.search(content, start + 1)  # a chance match may overlap a true one
    return lengths
