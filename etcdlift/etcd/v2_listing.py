"""The nodes in an answer of etcd's v2 API."""

import io
import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import ijson

_LARGE = 1000  # children
_NODE = b'{"key":"'  # a quote inside a key or a value is escaped, so this cannot occur there
_PATH = re.compile(rb'[^"\\]*(?:\\.[^"\\]*)*')
_SECONDS_LEFT = re.compile(rb'","ttl":-?\d+')  # it follows the expiration, and changes from moment to moment


class Node(NamedTuple):
    """A v2 key or directory."""

    path: str
    value: str | None  # None for a directory
    expires: float | None  # its own expiry by the server's clock, not its parents'
    created: int
    modified: int
    lost: bool = False  # its name or value shows U+FFFD in the place of bytes that are not known


def parse_nodes(response: io.BufferedIOBase, sizes: dict[str, int] | None = None) -> Iterator[Node]:
    """Yields a listing's nodes, children first, holding only one branch of the tree in memory.

    `sizes` gets the number of children of each large directory.
    """
    branch: list[dict[str, Any]] = []
    fields: dict[str, Any] = {}
    name = ""
    for event, value in ijson.basic_parse(response, buf_size=1 << 18):
        if event == "map_key":
            name = value
        elif event == "start_map":
            branch.append(fields)
            fields = {}
        elif event != "end_map":
            fields[name] = value
        else:
            if "key" in fields:  # the root and the envelope have none
                expires = fields.get("expiration")
                parent = branch[-1]
                parent["children"] = parent.get("children", 0) + 1
                if sizes is not None and fields.get("children", 0) >= _LARGE:
                    sizes[fields["key"]] = fields["children"]
                yield Node(
                    fields["key"],
                    None if fields.get("dir") else fields.get("value", ""),
                    datetime.fromisoformat(expires).timestamp() if expires else None,
                    fields.get("createdIndex", 0),
                    fields.get("modifiedIndex", 0),
                )
            fields = branch.pop()


def node_fingerprints(response: io.BufferedIOBase) -> Iterator[tuple[bytes, int]]:
    """Yields each node's path, still as JSON, and a hash of its text. That is far quicker than parsing it."""

    def fingerprint(text: bytes) -> tuple[bytes, int]:
        path = _PATH.match(text)
        assert path
        return path[0], hash(text)

    pending = b""
    while data := response.read(1 << 20):
        whole, found, last = (pending + data).rpartition(_NODE)
        pending = found + last
        yield from map(fingerprint, _SECONDS_LEFT.sub(b'"', whole).split(_NODE)[1:])
    yield from map(fingerprint, _SECONDS_LEFT.sub(b'"', pending).split(_NODE)[1:])


def path_from_json(path: bytes) -> str:
    return str(json.loads(b'"%s"' % path))
