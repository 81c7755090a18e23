"""Requires that a listed client's watcher, resuming from the last number that it saw, misses nothing.

A watch from a number in etcd's future silently sees nothing, so the number must never fall. A client that
changes stores lists again as it starts, but Kubernetes' watchers outlive their API server, and keep theirs.
"""

import time
from typing import NamedTuple

from pyetcd import etcdrpc

from tests.soak.judge_base import Guilty


class Held(NamedTuple):
    api: int
    number: int
    at: float


class Watchers:
    def __init__(self, wire):
        self._wire = wire
        self._held = {}  # by the client's name

    def require_served(self, url, account, numbers, *, crosses_stores, is_restored):
        """`account` is that of a running client. After a restore, only a new list shows what has gone."""
        (api,) = account.apis
        name = account.client.name
        held = self._held.get(name)
        fault = ""
        if held and (held.api == api or crosses_stores):
            puts = [write for write in account.ledger.values() if write.value and write.at > held.at]
            seen = held.number + max(0, len(puts) - 1)  # the first may have been on its way
            watcher = f"a watcher of {name} has seen {seen} in v{held.api}"
            if numbers[api] < seen:
                fault = f"{watcher}, and v{api} is at {numbers[api]}, so it misses the next write"
            elif is_restored and not self._is_told_to_list(url, api, held.number):
                fault = f"{watcher}, and v{api} does not tell it to list the restored data"
        self._held[name] = Held(api, numbers[api], time.time())  # also after a fault, which is told once
        if fault:
            raise Guilty(fault)

    def _is_told_to_list(self, url, api, number):
        """If it is not, it sees the client's next write, so the watch ends either way."""
        if api == 2:
            target = f"/v2/keys/?wait=true&recursive=true&waitIndex={number + 1}"
            return b'"errorCode":401' in self._wire.http(url, "GET", target, timeout=15)[1]
        everything = {"key": b"\0", "range_end": b"\0", "start_revision": number + 1}
        request = etcdrpc.WatchRequest(create_request=everything)
        reply = self._wire.stream(url, "Watch", request, lambda r: r.events or r.compact_revision, timeout=15)
        return bool(reply.compact_revision)
