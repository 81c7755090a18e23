"""Reads a member's write-ahead log over SSH while it runs, and writes a log of our own."""

import re
import time
from collections.abc import Iterator
from shlex import quote
from typing import Any, BinaryIO

import google_crc32c
from google.protobuf.message import DecodeError

from etcdlift.errors import LiftError, Transient
from etcdlift.etcd import records
from etcdlift.remote.host import Host

_SEGMENT = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}\.wal")
_FIRST_READ, _LARGEST_READ = 1 << 17, 1 << 25
_LENGTH_MASK = (1 << 56) - 1


class LogGap(Transient):
    """The entries that were asked for are no longer, or never were, in this member's log."""


class Decoder:
    """Turns a segment's bytes into records. It stops at the first one that is not whole and sound."""

    def __init__(self) -> None:
        self.offset = 0  # of the next record
        self.ended = False  # met the preallocated zeros, or a record that is still being written
        self._crc = 0
        self._pending = b""

    def rewind(self) -> None:
        """Forgets bytes past the last good record, so that they are read afresh."""
        self._pending, self.ended = b"", False

    @property
    def next_byte(self) -> int:
        return self.offset + len(self._pending)

    def feed(self, data: bytes) -> Iterator[Any]:
        buffer, at = self._pending + data, 0
        while not self.ended and at + 8 <= len(buffer):
            frame = int.from_bytes(buffer[at : at + 8], "little")
            size = frame & _LENGTH_MASK
            end = at + 8 + size + (frame >> 56 & 7 if frame >> 63 else 0)
            if end > len(buffer):
                break
            record = self._sound_record(buffer[at + 8 : at + 8 + size])
            if record is None:
                self.ended = True
                break
            self.offset += end - at
            at = end
            yield record
        self._pending = buffer[at:]

    def _sound_record(self, data: bytes) -> Any | None:
        try:
            record = records.Record.FromString(data)
        except DecodeError:
            return None
        crc = record.crc if record.type == records.CRC else google_crc32c.extend(self._crc, record.data)
        if not record.type or crc != record.crc:
            return None
        self._crc = crc
        return record


class WalReader:
    """Each call of `entries` goes on from where the last one ended."""

    def __init__(self, host: Host, folder: str, after: int) -> None:
        self.identity: Any = None
        self.last_index = after
        self.last_term = 0
        self._host, self._folder, self._after = host, folder, after
        self._segment = ""
        self._decoder = Decoder()

    def entries(self) -> Iterator[Any]:
        """Raft entries past `after`. An index comes twice where a new leader replaced an entry."""
        for record in self._records():
            if record.type == records.METADATA:
                self.identity = records.Identity.FromString(record.data)
            elif record.type == records.ENTRY:
                entry = records.Entry.FromString(record.data)
                if entry.index > self.last_index + 1:
                    raise self._gap()
                self.last_index, self.last_term = max(entry.index, self._after), entry.term
                if entry.index > self._after:
                    yield entry

    def entries_through(self, index: int, term: int) -> Iterator[Any]:
        """Reads until the log holds what was committed by then. A member may apply before it has written."""
        yield from self.entries()
        deadline = time.monotonic() + 10
        while self.last_index < index or (self.last_term < term and index > self._after):
            if time.monotonic() > deadline:
                raise Transient(
                    f"etcd's log in {self._folder} stops short of entry {index}", host=self._host.name
                )
            time.sleep(0.02)
            yield from self.entries()

    def _records(self) -> Iterator[Any]:
        listing = self._host.run(f"ls -1 -- {quote(self._folder)}", "list etcd's log").text
        segments = sorted(filter(_SEGMENT.fullmatch, listing.split()))
        if not self._segment:
            covering = [name for name in segments if int(name[17:33], 16) <= self._after + 1]
            self._segment = covering[-1] if covering else ""
        if self._segment not in segments:
            raise self._gap()
        for segment in segments[segments.index(self._segment) :]:
            if segment != self._segment:
                self._segment, self._decoder = segment, Decoder()
            yield from self._rest_of_segment()

    def _rest_of_segment(self) -> Iterator[Any]:
        # In growing steps: the newest segment is 64 MB, mostly zeros.
        path, decoder, step = quote(f"{self._folder}/{self._segment}"), self._decoder, _FIRST_READ
        decoder.rewind()
        while not decoder.ended:
            script = f"test -r {path} && tail -c +{decoder.next_byte + 1} -- {path} | head -c {step}"
            received = 0
            try:
                for data in self._host.stream(script, "read etcd's log"):
                    received += len(data)
                    if not decoder.ended:
                        yield from decoder.feed(data)
            except LiftError as error:
                raise Transient(error.what, host=error.host) from None  # perhaps purged just now
            if received < step:
                return
            step = min(step * 4, _LARGEST_READ)

    def _gap(self) -> LogGap:
        return LogGap(f"etcd's log has no entry {self.last_index + 1}", host=self._host.name)


class WalWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._crc = 0
        self._frame(records.Record(type=records.CRC, crc=0))

    def write(self, kind: int, message: Any) -> None:
        data = message.SerializeToString()
        self._crc = google_crc32c.extend(self._crc, data)
        self._frame(records.Record(type=kind, crc=self._crc, data=data))

    def _frame(self, record: Any) -> None:
        data = record.SerializeToString()
        padding = -len(data) % 8
        frame = len(data) | ((0x80 | padding) << 56 if padding else 0)
        self._file.write(frame.to_bytes(8, "little") + data + bytes(padding))
