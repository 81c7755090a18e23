"""Settings read from a client's config, each with the words that say where it came from."""

import re
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

from etcdlift.base import BadFile
from etcdlift.cluster.client import ConfigFile, Rule
from etcdlift.spec.base import format_duration, parse_duration
from etcdlift.spec.formats.yaml_text import Node, parse_tree
from etcdlift.spec.migration import TtlRule


@dataclass(frozen=True)
class Setting:
    """One setting of a client's config. Its methods raise BadFile, with the line, for a wrong value."""

    name: str
    value: object = None  # None where the config is silent
    source: str | None = None  # None where there is no config
    line: int | None = None

    def bad(self, cause: str) -> BadFile:
        return BadFile(self.source or "the config", self.line, f"{self.name} {cause}")

    def text(self, default: str) -> str:
        if isinstance(self.value, dict | list | bool):
            raise self.bad("must be text")
        return default if self.value is None or self.value == "" else str(self.value)

    def path(self, default: str) -> str:
        """Returns the value as a v2 path without a final slash, so that the root is empty."""
        segments = [segment for segment in self.text(default).split("/") if segment]
        if {".", "..", "*"} & set(segments):
            raise self.bad("must be a plain path, without `.`, `..` or `*`")
        return "".join(f"/{segment}" for segment in segments)

    def file(self) -> str | None:
        return self.text("") or None

    def urls(self, scheme: str, port: int) -> tuple[str, ...]:
        """Returns a list of addresses, or one with commas, as URLs with neither login nor path."""
        items = self.value if isinstance(self.value, list) else self.text("").split(",")
        return tuple(self._url(text, scheme, port) for item in items if (text := str(item).strip()))

    def listening(self, scheme: str, port: int) -> str:
        """Returns the URL by which a host reaches what listens there at this address."""
        address = re.sub(r"^(0\.0\.0\.0|\*|)(?=:\d+$|$)", "127.0.0.1", self.text(""))
        return self._url(address.replace("[::]", "[::1]"), scheme, port)

    def _url(self, address: str, scheme: str, port: int) -> str:
        try:
            parts = urlsplit(address if "://" in address else f"{scheme}://{address}")
            if not re.fullmatch(r"[\w.:-]+", host := parts.hostname or "", re.ASCII):
                raise ValueError(host)
            return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{parts.port or port}"
        except ValueError:
            raise self.bad("must be written out as a host and a port") from None

    def port(self, default: int) -> int:
        if not re.fullmatch(r"[0-9]{1,5}", text := self.text(str(default)).removesuffix(".0")):
            raise self.bad("must be a port number")
        return int(text)

    def rule(self, prefix: str, *, absent: float, zero: float = 0, must_expire: bool = True) -> Rule:
        """Returns the TTL rule of this setting. Values of 0 or less are left for the engine to clamp."""
        try:
            configured = None if self.value is None else parse_duration(self.value)
        except ValueError:
            cause = "must be a number of seconds or a duration such as 1h30m, under 285 years"
            raise self.bad(cause) from None
        if configured is None:
            ttl = absent
            why = f"is not set in {self.source}" if self.source else "has no config to be read from"
            source = f"defaulted: {self.name} {why}"
        else:
            ttl = configured or zero
            source = f"read: {self.name} in {self.source}"
            if ttl != configured:
                source += f", where 0 stands for {format_duration(ttl)}"
        return Rule(TtlRule(prefix=prefix, ttl=ttl, must_expire=must_expire), source, configured)


@lru_cache(maxsize=32)
def _parsed(text: str, source: str) -> Node:
    """A run looks at one text many times. The tree is shared, so nobody may change it."""
    return parse_tree(text, source, last_wins=True)


class YamlConfig:
    """A config in YAML or JSON. With no file, every setting is absent."""

    def __init__(self, config: ConfigFile | None) -> None:
        self._source = config.source if config else None
        self._root = _parsed(config.text if config else "{}", self._source or "")
        if not isinstance(self._root.value, dict):
            raise BadFile(self._source or "", None, "the file must be a mapping of keys to values")

    def get(self, *path: str) -> Setting:
        node = self._root
        value = node.value
        for depth, name in enumerate(path):
            if value is not None and not isinstance(value, dict):
                parent = Setting(".".join(path[:depth]), value, self._source, node.line)
                raise parent.bad("must be a mapping of keys to values")
            value = (value or {}).get(name)
            node = node.pairs[name][1] if name in node.pairs else node
        return Setting(".".join(path), value, self._source, node.line)


def blanked(text: str, comment: re.Pattern[str]) -> str:
    """Replaces comments with spaces, so that offsets hold. A match of a named group is no comment."""
    return comment.sub(lambda found: found[0] if found.lastgroup else " " * len(found[0]), text)
