"""Writes a lab's keys to v3, for releases that have no v2."""

import base64
import functools
import http.client
import json
from collections.abc import Iterable, Iterator
from typing import Any

from etcdlift.base import LiftError
from etcdlift.lab.layouts import Entry

_MOST_PUTS = 128  # in one transaction
_MOST_BYTES = 400_000  # before its last put, which may have 1 MiB of etcd's limit of 1.5


def load(connection: http.client.HTTPConnection, entries: Iterable[Entry]) -> None:
    """Writes through etcd's HTTP gateway. Keys with the same TTL share a lease."""

    def post(path: str, body: object) -> Any:
        connection.request("POST", f"/v3/{path}", json.dumps(body))
        reply = connection.getresponse()
        content = reply.read()
        if reply.status != 200:
            raise LiftError(f"the lab's etcd did not take its keys: {content.decode()}")
        return json.loads(content)

    @functools.cache
    def lease(ttl: int | None) -> Any:
        return post("lease/grant", {"TTL": ttl})["ID"] if ttl else 0

    for batch in _batches(entries):
        puts = [
            {"key": _encode(key), "value": _encode(value), "lease": lease(ttl)} for key, value, ttl in batch
        ]
        post("kv/txn", {"success": [{"request_put": put} for put in puts]})


def _batches(entries: Iterable[Entry]) -> Iterator[list[tuple[str, str, int | None]]]:
    """Leaves out the directories, which v3 does not have."""
    batch = []
    size = 0
    for key, value, ttl in entries:
        if value is None:
            continue
        batch.append((key, value, ttl))
        size += len(key) + len(value)
        if len(batch) == _MOST_PUTS or size > _MOST_BYTES:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
