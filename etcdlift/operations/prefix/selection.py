"""The keys that `--prefix` names. A prefix takes whole segments, so /app does not take /apple."""

import re
from collections.abc import Sequence

from etcdlift.base import Refused, printable, to_bytes, to_text
from etcdlift.names import outermost

Range = tuple[bytes, bytes]  # the first key and the one past the last, which is END for no bound
END = b"\0"
PREFIX_HELP = "that key and all under it. `*` stands for any text within one segment. It may be repeated."
_MOST_PREFIXES = 200
_MOST_STARS = 4
_LONGEST = 1000
_BYTE = re.compile(rb"\\x([0-9a-fA-F]{2})")


def check_prefixes(prefixes: Sequence[str] | None) -> None:
    """Raises Refused for a bad prefix. An empty one is mostly a variable that was not set."""
    if prefixes is None:
        return
    if not prefixes or not all(prefix.strip() for prefix in prefixes):
        raise Refused("--prefix is empty", advice="give one such as /registry/pods/shop, or / for all paths")
    if len(prefixes) > _MOST_PREFIXES:
        what = f"--prefix is given more than {_MOST_PREFIXES} times"
        raise Refused(what, advice="use `*` for a segment, as in /registry/*/shop")
    for prefix in prefixes:
        if len(prefix) > _LONGEST or prefix.count("*") > _MOST_STARS:
            what = (
                f"the prefix {printable(prefix[:60])} has over {_LONGEST} characters or {_MOST_STARS} stars"
            )
            raise Refused(what, advice="give a shorter one; a star in a name is written \\x2a")


class Prefix:
    def __init__(self, text: str) -> None:
        self.text = text
        parts = [_BYTE.sub(lambda m: bytes([int(m[1], 16)]), part) for part in to_bytes(text).split(b"*")]
        self.head = parts[0]  # with which every key of it begins
        self._is_plain = len(parts) == 1
        ending = b"" if text.endswith("/") else rb"(?:/|\Z)"
        self.match = re.compile(b"[^/]*".join(map(re.escape, parts)) + ending).match

    @property
    def v2_root(self) -> str | None:
        """The v2 path at or under which its keys lie, or None if no v2 key can match."""
        if self.head and not self.head.startswith(b"/"):
            return None
        path = to_text(self.head if self._is_plain else self.head.rpartition(b"/")[0]).rstrip("/")
        if {"", ".", ".."} & set(path.split("/")[1:]):  # v2 would read another path in its place
            return None
        return path or "/"


class Selection:
    """The keys under any of the prefixes, or all keys. A v2 directory goes by its path and a slash."""

    def __init__(self, prefixes: Sequence[str] | None = None) -> None:
        self.prefixes = [Prefix(text) for text in dict.fromkeys(prefixes or ())]

    def __contains__(self, key: bytes) -> bool:
        return not self.prefixes or any(prefix.match(key) for prefix in self.prefixes)

    @property
    def ranges(self) -> list[Range]:
        """Ranges of v3 that hold all the keys, and do not overlap."""
        heads: list[bytes] = []
        for head in sorted(prefix.head for prefix in self.prefixes) or [b""]:
            if not (heads and head.startswith(heads[-1])):
                heads.append(head)
        return [(head or b"\0", _past(head)) for head in heads]

    @property
    def v2_roots(self) -> list[str]:
        """Paths of v2 that hold all the keys, of which none lies under another."""
        roots = {prefix.v2_root for prefix in self.prefixes} if self.prefixes else {"/"}
        return sorted(outermost({root for root in roots if root}))

    def group_of(self, key: bytes) -> bytes:
        """Returns the directory by which a key is counted: one level below its prefix, or else the second."""
        matches = (found for prefix in self.prefixes if (found := prefix.match(key)))
        if found := next(matches, None):
            end = key.find(b"/", found.end())
            return key[: end + 1] if end >= 0 else found[0]
        segments = key.split(b"/")
        depth = 3 if key.startswith(b"/") else 2
        return b"".join(segment + b"/" for segment in segments[:-1][:depth])


def _past(head: bytes) -> bytes:
    """Returns the first key after all that begin with `head`."""
    stem = head.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else END
