"""The JSON of a whole v2 store, as a .snap file holds it: membership in /0, keys in /1, auth in /2."""

import json
import mmap
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from etcdlift.base import LiftError, Refused
from etcdlift.names import is_utf8, stands_for_bytes

KEPT_EVENTS = 1000  # by v2, for watches that resume
_KEYS_BEGIN = b'"1":{"Path":"/1",'  # a quote inside a key or a value is escaped, so this occurs once
_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"'
_NODE = re.compile(rb',?(?:%s:)?(\{"Path":(%s))' % (_STRING, _STRING))
_CHILDREN = b',"Children":'  # a node's last field
_CURRENT_INDEX = re.compile(rb'"CurrentIndex":(\d+)')
_HISTORY_BEGIN = b'"WatcherHub":{"EventHistory":'
_UNKNOWN_FORM = "etcd's v2 snapshot has a form that etcdlift does not know"
_NEVER = "0001-01-01T00:00:00Z"


def spliced(membership: bytes, content: Iterable[bytes]) -> Iterator[bytes]:
    """Yields a store with the members of `membership`, and the keys and auth of `content`."""
    rest = iter(content)
    head = b""
    while _KEYS_BEGIN not in head and (more := next(rest, None)) is not None:
        head += more
    yield split_membership(membership)[0] + split_membership(head)[1]
    yield from rest


def split_membership(store: bytes) -> tuple[bytes, bytes]:
    """Returns the part of a store that holds its members, and the rest, which holds keys and auth."""
    if (at := store.find(_KEYS_BEGIN)) < 0:
        raise LiftError(_UNKNOWN_FORM)
    return store[:at], store[at:]


def raise_index(store: Path, index: int) -> None:
    """Raises the index in the file, and forgets the past events, so that a watch from before lists again."""
    with store.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0) as content:
            history_at = content.rfind(_HISTORY_BEGIN)
            rest = content[content.rfind(b'"CurrentIndex":') :]
        current = _CURRENT_INDEX.match(rest)
        if history_at < 0 or not current:
            raise LiftError(_UNKNOWN_FORM)
        index = max(index, int(current[1]))
        queue = {"Events": [None] * KEPT_EVENTS, "Size": 0, "Front": 0, "Back": 0, "Capacity": KEPT_EVENTS}
        history = json.dumps({"Queue": queue, "StartIndex": index + 1, "LastIndex": index}).encode()
        file.seek(history_at)
        file.write(b'%s%s},"CurrentIndex":%d%s' % (_HISTORY_BEGIN, history, index, rest[current.end() :]))
        file.truncate()


@dataclass
class _Node:
    head: bytes  # its JSON, up to the value of "Children"
    children: "dict[str, _Node] | None"  # None for a key


def reduced(
    store: bytes, keep: Callable[[str, bool], bool], keys: Iterable[tuple[str, str]], index: int
) -> bytes:
    """Returns the store with only the nodes for which `keep(path, is_directory)` holds, plus `keys`.

    Raises Refused if a kept name is not UTF-8, since etcd would load it changed. Such `keys` are left out.
    Nothing here recurses, as the json module does: a path may be deeper than Python's stack.
    """
    begin = store.find(_KEYS_BEGIN) + len(b'"1":')
    root, end = _read_tree(store, begin, keep)
    if not (current := _CURRENT_INDEX.search(store, end)):
        raise LiftError(_UNKNOWN_FORM)
    index = max(index, int(current[1]))
    for path, value in keys:
        if is_utf8(path):
            _put(root, path, value, index)
    rest = (store[end : current.start(1)], b"%d" % index, store[current.end(1) :])
    return b"".join((store[:begin], *_pieces(root), *rest))


def _read_tree(store: bytes, at: int, keep: Callable[[str, bool], bool]) -> tuple[_Node, int]:
    """Returns what is kept of the directory that begins at `at`, and where it ends."""
    root = None
    branch: list[dict[str, _Node] | None] = []  # the children of each open directory; None if it is dropped
    while root is None or branch:
        if store.startswith(b"}}", at):
            branch.pop()
            at += 2
            continue
        if not (found := _NODE.match(store, at)):
            raise LiftError(_UNKNOWN_FORM)
        at = store.index(_CHILDREN, found.end()) + len(_CHILDREN)
        is_directory = store.startswith(b"{", at)
        node = None
        if root is None:
            node = root = _Node(store[found.start(1) : at], {})
        elif (siblings := branch[-1]) is not None and keep(path := json.loads(found[2])[2:], is_directory):
            if stands_for_bytes(found[2]):
                raise Refused(
                    f"the name {path!r} stays on v2 and is not UTF-8, so a rebuild would change it",
                    advice="rename it, or use --strategy online",
                )
            node = _Node(store[found.start(1) : at], {} if is_directory else None)
            siblings[path.rpartition("/")[2]] = node
        if is_directory:
            branch.append(node.children if node else None)
        at += len(b"{" if is_directory else b"null}")
    return root, at


def _put(root: _Node, path: str, value: str, index: int) -> None:
    *folders, last = path.strip("/").split("/")
    node = root
    above = "/1"
    for name in folders:
        above += f"/{name}"
        node.children = node.children or {}
        node = node.children.setdefault(name, _Node(_head(above, "", index), {}))
    node.children = node.children or {}
    node.children[last] = _Node(_head(f"{above}/{last}", value, index), None)


def _head(path: str, value: str, index: int) -> bytes:
    indexes = {"CreatedIndex": index, "ModifiedIndex": index}
    fields = {"Path": path, **indexes, "ExpireTime": _NEVER, "Value": value}
    return json.dumps(fields, separators=(",", ":")).encode().removesuffix(b"}") + _CHILDREN


def _pieces(root: _Node) -> Iterator[bytes]:
    pending: list[_Node | bytes] = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, bytes):
            yield node
        elif node.children is None:
            yield node.head + b"null}"
        else:
            yield node.head + b"{"
            inside: list[_Node | bytes] = []
            for name, child in node.children.items():
                inside += [b",", json.dumps(name).encode() + b":", child]
            pending += [b"}}", *reversed(inside[1:])]
