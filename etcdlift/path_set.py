"""Sets of v2 paths that are given by prefixes, in which `*` stands for one segment."""

from collections.abc import Iterable
from itertools import zip_longest

from etcdlift.names import covers

Entry = tuple[str, bool]  # a prefix, and whether the paths under it are in the set


def common(one: str, other: str) -> str | None:
    """Returns the prefix of the paths that both prefixes cover, if there are any."""
    parts = []
    for first, second in zip_longest(*(p.rstrip("/").split("/") for p in (one, other)), fillvalue="*"):
        if first != second and "*" not in (first, second):
            return None
        parts.append(second if first == "*" else first)
    return "/".join(parts) or "/"


class PathSet:
    """The first entry that covers a path decides. A path that none covers is not in the set."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        reachable: list[Entry] = []
        for prefix, inside in entries:
            if not any(_includes(earlier, prefix) for earlier, _ in reachable):
                reachable.append(("/" if prefix == "/*" else prefix, inside))  # the root is no key
        self.entries: list[Entry] = []
        for entry in reversed(reachable):
            if _matters(entry, self.entries):
                self.entries.insert(0, entry)

    def __contains__(self, path: str) -> bool:
        return next((inside for prefix, inside in self.entries if covers(prefix, path)), False)

    def __bool__(self) -> bool:
        return bool(self.prefixes)

    def __invert__(self) -> "PathSet":
        return PathSet((prefix, not inside) for prefix, inside in self.complete)

    def __and__(self, other: "PathSet") -> "PathSet":
        return PathSet(
            (both, inside and in_other)
            for prefix, inside in self.complete
            for second, in_other in other.complete
            if (both := common(prefix, second))
        )

    @property
    def complete(self) -> list[Entry]:
        """The entries, with a last one for all other paths."""
        return [*self.entries, ("/", False)]

    @property
    def prefixes(self) -> list[str]:
        """The prefixes under which the set's paths lie."""
        return [prefix for prefix, inside in self.entries if inside]

    def reaches(self, prefixes: Iterable[str]) -> bool:
        """Returns whether the set has a path under one of the prefixes."""
        return bool(self & PathSet((f"{prefix.rstrip('/')}/*", True) for prefix in prefixes))


def _includes(outer: str, inner: str) -> bool:
    return common(outer, inner) == inner


def _matters(entry: Entry, later: list[Entry]) -> bool:
    """Returns whether the later entries might decide otherwise for one of this entry's paths."""
    prefix, inside = entry
    for other, in_other in later:
        if in_other != inside and common(prefix, other):
            return True
        if _includes(other, prefix):
            return False
    return inside


EVERYTHING = PathSet([("/", True)])
