"""The one YAML reader. It keeps each node's place in the text, for messages and for edits."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from etcdlift.base import BadFile
from etcdlift.spec.formats.text_file import BOM, check_size, line_at, unix_lines

NAME = r"[\w./-]++"  # a key that looks like one, and so may be quoted in a message or a diff
_QUOTED_TEXT = re.compile(r"""(?:, but found|(?<=character)|(?<=handle)) (?:'(?!<\w)[^']*'|"[^"]*")""")
_YAML_START = re.compile(r"""(?:\s|[#;].*+)*+(?:---|%YAML|\{|["']?[\w.-]+["']? *:(\s|$))""")
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}
# Limits on YAML, which aliases could otherwise make grow without bound. Each counts the aliases as expanded.
MAX_DEPTH = 50
MAX_NODES = 200_000
MAX_CHARACTERS = 4_000_000
_PARSER_ERRORS = (YAMLError, AssertionError, ValueError, OverflowError)  # on a bad %YAML line or escape


@dataclass
class Node:
    """`start` and `end` are offsets in the text without its BOM."""

    kind: Literal["scalar", "list", "map", "alias"]
    line: int
    start: int
    end: int
    value: Any = None
    text: str = ""  # a scalar as written, without quotes
    style: str | None = None  # a scalar's quote or block sign, or "flow"
    items: list["Node"] = field(default_factory=list)
    pairs: dict[str, tuple["Node", "Node"]] = field(default_factory=dict)  # without merged keys

    def entries(self) -> dict[str, tuple[int, "Node"]]:
        """Returns a mapping's values with their lines, by key, also those that an alias or a merge brings."""
        found = {}
        for name, value in (self.value or {}).items():
            if name in self.pairs:
                key, node = self.pairs[name]
                found[name] = (key.line, node)
            else:
                found[name] = (self.line, Node("alias", self.line, self.start, self.end, value))
        return found


def key_name(key: str) -> str:
    """Returns the key for a message, cut where a value may have run into it, as in `{password:abc}`."""
    return re.sub(r"[^\w./-].*", "...", key, flags=re.DOTALL)


def looks_like_yaml(text: str) -> bool:
    """Returns whether the text begins as YAML does. Inventories and etcd configs need have no suffix."""
    return bool(_YAML_START.match(unix_lines(text)))


def resolve(text: str) -> object:
    """Returns an unquoted scalar's value under YAML 1.2. Dates, `yes` and `1:30` stay text."""
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?[0-9]{1,100}", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]{1,100}\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", text):
        return float(text)
    return text


def read_yaml(text: str, source: str, *, last_wins: bool = False) -> Any:
    """Returns plain dicts, lists and scalars. Keys are always strings. An empty file is None."""
    return parse_tree(text, source, last_wins=last_wins).value


def parse_tree(
    text: str, source: str, scalar: Callable[[str], object] = resolve, *, last_wins: bool = False
) -> Node:
    """Returns the root node, or raises BadFile. `scalar` gives the value of each unquoted scalar.

    With `last_wins`, a repeated key has its last value, as it has for OpenShift and Patroni.
    """
    check_size(len(text), source)
    text = text.removeprefix(BOM)
    try:
        with warnings.catch_warnings(action="ignore"):
            return _Builder(_limited_events(text, source), source, scalar, last_wins).document()
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from None
    except ReaderError as error:
        raise BadFile(source, line_at(text, error.position), "there is a control character") from None
    except _PARSER_ERRORS:
        raise BadFile(source, None, "this is not valid YAML") from None


def _syntax_error(error: MarkedYAMLError, text: str, source: str) -> BadFile:
    # Never str(error): it quotes the line, which may hold a secret. The problem may quote a part of it.
    cause = _QUOTED_TEXT.sub("", str(error.problem))
    if "'\\t'" in str(error.problem):
        cause = "there is a tab, and YAML takes only spaces here"
    elif "cannot start any token" in cause:
        cause = "a key or value starts with a sign that YAML reserves: quote it, or take out a Markdown fence"
    elif error.context and error.context_mark:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    line = error.problem_mark.line + 1 if error.problem_mark else None
    if (at := text.find(":\xa0")) >= 0:
        cause += f" (line {line_at(text, at)} has a no-break space after a colon)"
    return BadFile(source, line, f"this is not valid YAML: {cause}")


@dataclass
class _Builder:
    _stream: Iterator[Any]
    _source: str
    _scalar: Callable[[str], object]
    _last_wins: bool
    _anchors: dict[str, Node] = field(default_factory=dict)

    def document(self) -> Node:
        root = Node("scalar", 1, 0, 0)
        for event in self._stream:
            if isinstance(event, events.DocumentStartEvent):
                node = self._node(next(self._stream))
                if node.value is None:
                    continue
                if root.value is not None:
                    raise BadFile(self._source, node.line, "a second YAML document starts here: keep one")
                root = node
        return root

    def _node(self, event: Any) -> Node:
        node = Node("scalar", event.start_mark.line + 1, event.start_mark.index, event.end_mark.index)
        if isinstance(event, events.AliasEvent):
            target = self._anchors[event.anchor]
            node.kind = "alias"
            node.value = target.value
            node.text = target.text
            return node
        if event.anchor:
            self._anchors[event.anchor] = node
        if event.tag and event.tag not in _TAGS:
            raise BadFile(self._source, node.line, "YAML tags (words that start with !) are not supported")
        if isinstance(event, events.ScalarEvent):
            node.text = event.value
            node.style = event.style or None
            is_text = event.tag.endswith(":str") if event.tag else node.style
            node.value = node.text if is_text else self._scalar(node.text)
        else:
            self._fill(node, event)
        return node

    def _fill(self, node: Node, opening: Any) -> None:
        children = []
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            children.append(self._node(event))
        node.style = "flow" if opening.flow_style else None
        if isinstance(opening, events.SequenceStartEvent):
            node.kind = "list"
            node.items = children
            node.value = [child.value for child in children]
        else:
            node.kind = "map"
            node.value = {}
            for key, value in zip(children[::2], children[1::2], strict=True):
                self._add_pair(node, key, value)
        node.end = event.end_mark.index if opening.flow_style else children[-1].end

    def _add_pair(self, node: Node, key: Node, value: Node) -> None:
        if isinstance(key.value, dict | list):
            raise BadFile(self._source, key.line, "a key must be plain text: quote anything in {{ }}")
        if self._last_wins and key.text != "<<":
            node.pairs.pop(key.text, None)  # so that the pairs stay in the order of the text
        if key.text in node.pairs:
            first = node.pairs[key.text][0].line
            may_be_value = node.style == "flow" and value.start == value.end  # the `b` of `{password: a,b}`
            name = "" if may_be_value else f" {key_name(key.text)!r}"
            raise BadFile(self._source, key.line, f"the key{name} is also on line {first}: keep one")
        if value.kind == "scalar" and value.start == value.end:
            # The parser puts an empty value at the next token, which may be lines away.
            value.line = key.line
            value.start = key.end
            value.end = key.end
        node.pairs[key.text] = (key, value)
        if key.text != "<<" or key.style:
            node.value[key.text] = value.value
            return
        for merged in value.value if isinstance(value.value, list) else [value.value]:
            if not isinstance(merged, dict):
                raise BadFile(self._source, key.line, "<< takes a mapping or a list of mappings")
            node.value |= {name: kept for name, kept in merged.items() if name not in node.value}


@dataclass
class _Size:
    nodes: int = 1
    characters: int = 0
    height: int = 1
    complete: bool = False


def check_limits(text: str, source: str) -> None:
    """Raises BadFile if the text passes a limit. Syntax errors are left to the program that reads it."""
    with warnings.catch_warnings(action="ignore"), suppress(*_PARSER_ERRORS):
        for _ in _limited_events(text, source):
            pass


def _limited_events(text: str, source: str) -> Iterator[Any]:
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
