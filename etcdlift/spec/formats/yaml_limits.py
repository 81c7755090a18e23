"""Limits on YAML, which aliases could otherwise make grow without bound."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from etcdlift.base import BadFile

# Each limit counts the aliases as expanded.
MAX_DEPTH = 50
MAX_NODES = 200_000
MAX_CHARACTERS = 4_000_000
PARSER_ERRORS = (YAMLError, AssertionError, ValueError, OverflowError)  # on a bad %YAML line or escape


@dataclass
class _Size:
    nodes: int = 1
    characters: int = 0
    height: int = 1
    complete: bool = False


def check_limits(text: str, source: str) -> None:
    """Raises BadFile if the text passes a limit. Syntax errors are left to the program that reads it."""
    with warnings.catch_warnings(action="ignore"), suppress(*PARSER_ERRORS):
        for _ in limited_events(text, source):
            pass


def limited_events(text: str, source: str) -> Iterator[Any]:
    """Yields the parser's events. Raises BadFile at one that passes a limit, or an alias that cannot end."""
    anchors: dict[str, _Size] = {}
    parents = [_Size(nodes=0)]  # the file, then each collection that has not ended yet
    nodes = characters = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionEndEvent):
            _end(parents)
        elif isinstance(event, events.NodeEvent):
            line = event.start_mark.line + 1
            size = _Size(characters=len(getattr(event, "value", "")))
            if isinstance(event, events.AliasEvent):
                size = anchors.get(event.anchor, size)
                if not size.complete:
                    raise BadFile(source, line, "this alias names no complete anchor above it")
            elif event.anchor:
                anchors[event.anchor] = size
            nodes += size.nodes
            characters += size.characters
            if cause := _excess(len(parents) + size.height - 1, nodes, characters):
                raise BadFile(source, line, cause)
            parents.append(size)
            if not isinstance(event, events.CollectionStartEvent):
                _end(parents)
        yield event


def _end(parents: list[_Size]) -> None:
    size = parents.pop()
    parent = parents[-1]
    size.complete = True
    parent.nodes += size.nodes
    parent.characters += size.characters
    parent.height = max(parent.height, size.height + 1)


def _excess(depth: int, nodes: int, characters: int) -> str | None:
    if depth > MAX_DEPTH:
        return f"nesting is deeper than the limit of {MAX_DEPTH} levels"
    if nodes > MAX_NODES:
        return f"with its aliases expanded, this has more than the limit of {MAX_NODES} values"
    if characters > MAX_CHARACTERS:
        return f"with its aliases expanded, this has more than the limit of {MAX_CHARACTERS} characters"
    return None
