"""The JSON of a whole v2 store, as a .snap file holds it: membership in /0, keys in /1, auth in /2."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from etcdlift.errors import LiftError

_KEYS_BEGIN = b'"1":{"Path":"/1",'  # a quote inside a key or a value is escaped, so this occurs once
_NEVER = "0001-01-01T00:00:00Z"


def spliced(membership: bytes, content: bytes) -> bytes:
    """The members of one store with everything else of another."""
    if _KEYS_BEGIN not in membership or _KEYS_BEGIN not in content:
        raise LiftError("etcd's v2 snapshot has a form that etcdlift does not know")
    return membership[: membership.index(_KEYS_BEGIN)] + content[content.index(_KEYS_BEGIN) :]


def reduced(
    store: bytes, keep: Callable[[str, bool], bool], keys: Iterable[tuple[str, str]], index: int
) -> bytes:
    """Only the nodes that `keep` accepts, given path and whether it is a directory, and then `keys`."""
    document = json.loads(store)
    root = document["Root"]["Children"]["1"]
    pending = [root]
    while pending:
        folder = pending.pop()
        children = (folder["Children"] or {}).items()
        folder["Children"] = {n: c for n, c in children if keep(c["Path"][2:], c["Children"] is not None)}
        pending += [child for child in folder["Children"].values() if child["Children"] is not None]
    index = document["CurrentIndex"] = max(index, document["CurrentIndex"])
    for path, value in keys:
        node = root
        for name in path.strip("/").split("/"):
            node = node["Children"].setdefault(name, _directory(f"{node['Path']}/{name}", index))
        node.update(Value=value, Children=None)
    return json.dumps(document, separators=(",", ":")).encode()


def _directory(path: str, index: int) -> dict[str, Any]:
    indexes = {"CreatedIndex": index, "ModifiedIndex": index}
    return {"Path": path, **indexes, "ExpireTime": _NEVER, "Value": "", "Children": {}}
