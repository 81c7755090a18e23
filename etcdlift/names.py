"""Key names and v2 values are bytes. Where they are handled as text, the text stands for exactly those bytes.

etcd writes its v2 answers and snapshots as JSON, in which every byte that is not UTF-8 becomes U+FFFD.
"""

import re
from collections.abc import Collection

REPLACEMENT = "\ufffd"
_RAW_BYTE = re.compile("[\udc80-\udcff]")


def to_text(data: bytes) -> str:
    """Returns text from which `to_bytes` gives the same bytes back, whether or not they are UTF-8."""
    return data.decode(errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def is_utf8(text: str) -> bool:
    return text.isascii() or not _RAW_BYTE.search(text)


def as_in_json(text: str) -> str:
    """Returns the text as etcd's JSON shows it, which has the same length."""
    return text if text.isascii() else _RAW_BYTE.sub(REPLACEMENT, text)


def stands_for_bytes(json: bytes) -> bool:
    """Returns whether etcd's JSON has a U+FFFD in the place of another byte.

    Go writes such a one as an escape, and a real U+FFFD as it is.
    """
    return b"\\ufffd" in json.replace(b"\\\\", b"")


def readable_parent(shown: str) -> str:
    """Returns the nearest directory above a path with U+FFFD that has none in its own path."""
    return shown[: shown.index(REPLACEMENT)].rpartition("/")[0] or "/"


def spelled_out(text: str) -> str:
    """Returns text that is safe to print or store, with each byte that is not UTF-8 written like \\xfc."""
    return to_bytes(text).decode(errors="backslashreplace")


def is_within(path: str, directory: str) -> bool:
    """Returns whether the path is that directory, or lies under it."""
    return directory in ("/", path) or path.startswith(f"{directory}/")


def covers(prefix: str, path: str) -> bool:
    """In a prefix, `*` stands for one segment. The copy has its own matcher, in keyspace.policy."""
    if "*" not in prefix:
        return is_within(path, prefix)
    wanted = prefix.split("/")
    parts = path.split("/")
    return len(parts) >= len(wanted) and all(w in ("*", p) for w, p in zip(wanted, parts, strict=False))


def ancestors(path: str) -> list[str]:
    """Returns the directories above the path, from the root down."""
    return [path[:at] or "/" for at, char in enumerate(path[:-1]) if char == "/"]


def outermost(paths: set[str]) -> set[str]:
    return {path for path in paths if paths.isdisjoint(ancestors(path))}


def printable(value: object) -> str:
    """Returns text with control characters escaped, so that a key cannot control a terminal."""
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(number: object, one: str, many: str = "") -> str:
    """Returns "1 key" or "2 keys". `many` is needed where the plural takes more than an s."""
    return f"{number} {one if number == 1 else many or one + 's'}"


def some(names: Collection[object], total: int | None = None) -> str:
    """Returns the first ten names, sorted and joined, and how many more there are."""
    shown = sorted(map(printable, names))[:10]
    more = (len(names) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more > 0 else "")
