"""Writes v2 keys quickly: many connections, so that etcd batches its fsyncs, each one pipelined."""

import http.client
import itertools
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, quote_plus

from etcdlift.base import LiftError
from etcdlift.lab.layouts import Entry

_CONNECTIONS = 96
_PIPELINE = 16
_BATCH_TIMEOUT = 60  # seconds for one batch, across elections


def load(port: int, tls: ssl.SSLContext | None, entries: Iterator[Entry], count: int) -> None:
    """Writes the entries through this client port. `count`, their rough number, sets how many at once."""
    lock = threading.Lock()
    finished = threading.Event()

    def take() -> list[Entry]:
        with lock:
            return [] if finished.is_set() else list(itertools.islice(entries, _PIPELINE))

    def work() -> None:
        batch = take()
        deadline = time.monotonic() + _BATCH_TIMEOUT
        while batch:
            try:
                with _connect(port, tls) as connection:
                    while batch:
                        _put(connection, batch)
                        batch = take()
                        deadline = time.monotonic() + _BATCH_TIMEOUT
            except (OSError, http.client.HTTPException) as error:
                if finished.wait(0.2) or time.monotonic() > deadline:
                    raise LiftError(f"the lab's etcd did not take its keys: {error}") from None

    # Order holds within a batch only. The fixed entries, directories before children, fit in the first.
    workers = min(_CONNECTIONS, count // 64 + 1)
    with ThreadPoolExecutor(workers) as pool:
        try:
            for future in [pool.submit(work) for _ in range(workers)]:
                future.result()
        finally:
            finished.set()


def _connect(port: int, tls: ssl.SSLContext | None) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port), timeout=30)
    return tls.wrap_socket(connection, server_hostname="127.0.0.1") if tls else connection


def _put(connection: socket.socket, batch: list[Entry]) -> None:
    connection.sendall(b"".join(map(_request, batch)))
    with connection.makefile("rb") as replies:
        for entry in batch:
            status = replies.readline()
            length = 0
            while header := replies.readline().strip().lower():
                if header.startswith(b"content-length:"):
                    length = int(header[15:])
            body = replies.read(length)
            made_before = entry.value is None and b'"errorCode":102' in body
            if status[9:11] != b"20" and not made_before:
                raise http.client.HTTPException(f"{entry.key}: {(status + body).decode().strip()}")


def _request(entry: Entry) -> bytes:
    form = "dir=true" if entry.value is None else f"value={quote_plus(entry.value)}"
    form += f"&ttl={entry.ttl}" if entry.ttl else ""
    return (
        f"PUT /v2/keys{quote(entry.key)}?noValueOnSuccess=true HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        f"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {len(form)}\r\n\r\n{form}"
    ).encode()
