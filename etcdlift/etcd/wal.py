"""Reads a member's write-ahead log over SSH while it runs, and writes a new log."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from shlex import quote
from typing import Any, BinaryIO, Literal, NamedTuple, NoReturn

import google_crc32c
from google.protobuf.message import DecodeError

from etcdlift.base import LiftError, Transient
from etcdlift.etcd import records
from etcdlift.etcd.v2 import ABSENT_KEY
from etcdlift.hosts import Host

_SEGMENT = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}\.wal")
_FIRST_READ = 1 << 17
_LARGEST_READ = 1 << 25
_LENGTH_MASK = (1 << 56) - 1


class LogGap(Transient):
    """The entries that were asked for are no longer, or never were, in this member's log."""


class KeyRequest(NamedTuple):
    """What a log entry asks of v2's keys. The request may have failed, which the log does not say."""

    raft_index: int
    kind: Literal["write", "refresh", "delete", "fence", "read", "sync"]
    path: bytes = b""
    time: float = 0  # only a sync has one, by the leader's clock

    @property
    def writes(self) -> bool:
        return self.kind not in ("read", "sync")

    @property
    def is_clients_write(self) -> bool:
        return self.writes and self.kind != "fence"


def key_request(entry: Any) -> KeyRequest | None:
    """Returns None for an entry that is not about v2's keys, and for etcdlift's own reads."""
    request = records.v2_request(entry)
    if request is None:
        return None
    if path := records.written_v2_path(request):
        if request.method == b"DELETE":
            return KeyRequest(entry.index, "delete", path)
        if records.sets_a_fence(request):
            return KeyRequest(entry.index, "fence", path)
        return KeyRequest(entry.index, "refresh" if request.refresh else "write", path)
    if request.method == b"SYNC":
        return KeyRequest(entry.index, "sync", time=request.time / 1e9)
    path = records.read_v2_path(request)
    return KeyRequest(entry.index, "read", path) if path and path != ABSENT_KEY.encode() else None


def key_requests(entries: Iterable[Any]) -> Iterator[KeyRequest]:
    return filter(None, map(key_request, entries))


class Decoder:
    """Turns a segment's bytes into records. It stops at the first one that is incomplete or invalid."""

    def __init__(self) -> None:
        self.offset = 0  # of the next record
        self.ended = False  # met the preallocated zeros, or a record that is still being written
        self.past_invalid = 0  # where the record that it stopped at ends; 0 if it met zeros
        self.crc = 0
        self._pending = b""

    def rewind(self) -> None:
        """Forgets bytes past the last good record, so that they are read afresh."""
        self._pending = b""
        self.ended = False
        self.past_invalid = 0

    @property
    def next_byte(self) -> int:
        return self.offset + len(self._pending)

    def feed(self, data: bytes) -> Iterator[Any]:
        buffer = self._pending + data
        at = 0
        while not self.ended and at + 8 <= len(buffer):
            frame = int.from_bytes(buffer[at : at + 8], "little")
            size = frame & _LENGTH_MASK
            end = at + 8 + size + (frame >> 56 & 7 if frame >> 63 else 0)
            if end > len(buffer):
                break
            record = self._valid_record(buffer[at + 8 : at + 8 + size])
            if record is None:
                self.ended = True
                self.past_invalid = self.offset + end - at if frame else 0
                break
            self.offset += end - at
            at = end
            yield record
        self._pending = buffer[at:]

    def _valid_record(self, data: bytes) -> Any | None:
        try:
            record = records.Record.FromString(data)
        except DecodeError:
            return None
        crc = record.crc if record.type == records.CRC else google_crc32c.extend(self.crc, record.data)
        if not record.type or crc != record.crc:
            return None
        self.crc = crc
        return record


class WalReader:
    """Each call of `entries` goes on from where the last one ended.

    It raises LogGap, then and on every later call, if entries past `after` are missing. With `across_gaps`
    it reads on instead, and `whole_after` tells from where nothing is missing.
    """

    def __init__(self, host: Host, folder: str, after: int, *, across_gaps: bool = False) -> None:
        self.identity: Any = None
        self.whole_after = self.last_index = after
        self.last_term = 0
        self._host = host
        self._folder = folder
        self._across_gaps = across_gaps
        self._segment = ""
        self._decoder = Decoder()
        self._crc_before: int | None = None  # what the last segment ended with, until the next confirms it
        self._terms: list[tuple[int, int]] = []  # the first index of each run of entries, and their term
        self._gap: LogGap | None = None

    def entries(self) -> Iterator[Any]:
        """Yields raft entries past `after`. An index comes twice where a new leader replaced an entry."""
        return self._entries_in(self._records())

    def _entries_in(self, found: Iterable[Any]) -> Iterator[Any]:
        if self._gap:
            raise self._gap
        for record in found:
            if record.type == records.ENTRY:
                entry = records.Entry.FromString(record.data)
                if entry.index > self.last_index + 1:
                    self._missing_through(entry.index - 1)
                if entry.term != self.last_term:
                    self._terms.append((entry.index, entry.term))
                self.last_index = max(entry.index, self.whole_after)
                self.last_term = entry.term
                if entry.index > self.whole_after:
                    yield entry
            elif record.type == records.METADATA:
                self.identity = records.Identity.FromString(record.data)
            elif record.type == records.SNAPSHOT:
                self._check_snapshot(records.SnapshotMark.FromString(record.data))
            elif record.type == records.CRC and self._crc_before is not None:
                expected = self._crc_before
                self._crc_before = None
                if record.crc != expected:  # so the end of an earlier segment was never read
                    self._missing_through(_first_index(self._segment) - 1)

    def entries_through(self, index: int, term: int) -> Iterator[Any]:
        """Yields entries until `index` of `term` is in the log. A member may apply before it has written."""

        def short() -> bool:
            return self.last_index < index or (self.last_term < term and index > self.whole_after)

        if self._segment:  # it mostly has them, which saves listing the others
            with suppress(Transient):
                yield from self._entries_in(self._rest_of_segment())
                if not short():
                    return
        yield from self.entries()
        deadline = time.monotonic() + 10
        while short():
            if time.monotonic() > deadline:
                raise Transient(
                    f"etcd's log in {self._folder} stops short of entry {index}", host=self._host.name
                )
            time.sleep(0.02)
            yield from self.entries()

    def _check_snapshot(self, mark: Any) -> None:
        """Notes a gap if a snapshot from the leader covers entries that this log lacks, or has stale."""
        if mark.index > self.whole_after:
            term = next((term for first, term in reversed(self._terms) if first <= mark.index), None)
            if mark.index > self.last_index or term != mark.term:
                self._missing_through(mark.index)

    def _missing_through(self, index: int) -> None:
        if not self._across_gaps:
            self._fail(f"etcd's log lacks entries between {min(self.last_index, index)} and {index + 1}")
        self.whole_after = max(self.whole_after, index)
        self.last_index = max(self.last_index, index)

    def _fail(self, what: str) -> NoReturn:
        self._gap = LogGap(what, host=self._host.name)
        raise self._gap

    def _records(self) -> Iterator[Any]:
        listing = self._host.run(f"ls -1 -- {quote(self._folder)}", "list etcd's log").text
        segments = sorted(filter(_SEGMENT.fullmatch, listing.split()))
        if not segments or segments[-1] < self._segment:
            self._fail(f"etcd's log in {self._folder} is gone")
        if not self._segment:
            covering = [name for name in segments if _first_index(name) <= self.whole_after + 1]
            if not covering:
                self._missing_through(_first_index(segments[0]) - 1)
            self._segment = covering[-1] if covering else segments[0]
        # The current segment may have been purged. The next one's checksum shows if it was read to its end.
        for segment in segments:
            if segment > self._segment:
                self._crc_before = self._decoder.crc
                self._segment = segment
                self._decoder = Decoder()
            if segment == self._segment:
                yield from self._rest_of_segment()

    def _rest_of_segment(self) -> Iterator[Any]:
        """Yields the new records. An invalid one is half-written if it is the last, and damage if not."""
        decoder = self._decoder
        stuck_at = None
        while True:
            yield from self._valid_records()
            more_follows = decoder.past_invalid and any(b"".join(self._read(decoder.past_invalid, 8)))
            if decoder.offset and not more_follows:  # a segment is given its name with its header in it
                return
            if decoder.offset == stuck_at:
                self._fail(f"etcd's log is damaged at byte {stuck_at} of {self._folder}/{self._segment}")
            stuck_at = decoder.offset

    def _valid_records(self) -> Iterator[Any]:
        # In growing steps: the newest segment is 64 MB, mostly zeros.
        decoder = self._decoder
        step = _FIRST_READ
        size = None
        decoder.rewind()
        while not decoder.ended:
            received = 0
            for data in self._read(decoder.next_byte, step):
                received += len(data)
                if not decoder.ended:
                    yield from decoder.feed(data)
            if received < step and not decoder.ended:
                # The pipe hides a failure of `tail`, so only the file's size shows that this is its end.
                if size is None:
                    size = int(b"".join(self._output(f"wc -c < {self._path}")))
                elif not received:
                    raise Transient(f"could not read {self._segment} to its end", host=self._host.name)
                if decoder.next_byte >= size:
                    return
            step = min(step * 4, _LARGEST_READ)

    @property
    def _path(self) -> str:
        return quote(f"{self._folder}/{self._segment}")

    def _read(self, offset: int, most: int) -> Iterator[bytes]:
        return self._output(f"exec < {self._path}; tail -c +{offset + 1} | head -c {most}")

    def _output(self, script: str) -> Iterator[bytes]:
        try:
            yield from self._host.stream(script, "read etcd's log")
        except LiftError as error:
            raise Transient(error.what, host=error.host) from None  # perhaps purged just now


def _first_index(segment: str) -> int:
    return int(segment[17:33], 16)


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
