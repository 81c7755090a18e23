"""Edits to a YAML file that leave every other line as it was, byte for byte.

An edit by key path checks its own result. After one that takes a node, the caller must read the text again.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from etcdlift.base import BadFile
from etcdlift.spec.formats.text_file import BOM
from etcdlift.spec.formats.yaml_text import Node, parse_tree, read_yaml

KeyPath = tuple[str, ...]
_PLAIN = re.compile(r"[A-Za-z/][A-Za-z0-9_./,:=+@-]*(?<!:)")
# Not text to Go's readers, which follow YAML 1.1.
_RESERVED_WORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
_PLAIN_ITEM = re.compile(r"(--)?[A-Za-z0-9/][\w./,:=+@\[\]-]*(?<!:)", re.ASCII)
_COLON = re.compile(r"[ \t]*:")


def set_values(
    text: str, source: str, values: Mapping[KeyPath, object], *, only_missing: bool = False
) -> str:
    """Sets each path, making parents as needed. With `only_missing`, a value that is not null stays."""
    for path, value in values.items():
        document = _Document(text, source)
        old = document.lookup(path)
        if not _same(old, value) and (old is None or not only_missing):
            text = document.set(path, json.loads(json.dumps(value)))
    return text


def rename_key(text: str, source: str, path: KeyPath, new_name: str) -> str:
    """Renames the key if it is there. Raises BadFile if the new name is taken."""
    document = _Document(text, source)
    return document.rename(path, new_name) if document.has(path) else text


def remove_key(text: str, source: str, path: KeyPath) -> str:
    document = _Document(text, source)
    return document.remove(path) if document.has(path) else text


def replace_scalar(text: str, node: Node, value: str) -> str:
    """Gives a scalar another value, in the same style."""
    if node.style == "|":
        header, *lines = text[node.start : node.end].splitlines(keepends=True)
        pad = next(re.findall("^ *", line)[0] for line in lines if line.strip())
        ended = value.replace("\n", _newline(text)).splitlines(keepends=True)
        body = "".join(pad + line if line.strip() else line for line in ended).rstrip()
        return text[: node.start] + header + body + text[len(text[: node.end].rstrip()) :]
    in_flow = text[node.end :].lstrip(" \t\r\n")[:1] in (",", "]", "}")
    end = len(text[: node.end].rstrip())
    return text[: node.start] + _scalar(value, node.style, in_flow) + text[end:]


def append_item(text: str, parent: Node, value: str) -> str:
    """Adds a value after the last item, in that item's style."""
    last = parent.items[-1]
    lead = text[_line_start(text, last.start) : last.start]
    written = _scalar(value, last.style, parent.style == "flow")
    if parent.style == "flow":
        gap = " " if lead.strip() else _newline(text) + lead
        return f"{text[: last.end]},{gap}{written}{text[last.end :]}"
    end = _line_end(text, last.end)
    return text[:end] + _newline(text) + lead + written + text[end:]


def remove_item(text: str, parent: Node, at: int) -> str:
    """Returns the text without that item of a list."""
    items = parent.items
    item = items[at]
    if parent.style != "flow":
        start = _line_start(text, item.start)
        end = _line_end(text, item.end)
        return text[:start] + text[end:].removeprefix(_newline(text))
    if at:
        return text[: items[at - 1].end] + text[item.end :]
    return text[: item.start] + text[items[1].start if items[1:] else item.end :]


class _Document:
    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self.bom = BOM if text.startswith(BOM) else ""
        self.text = text.removeprefix(BOM)
        self.root = parse_tree(text, source, last_wins=True)

    def lookup(self, path: KeyPath) -> Any:
        value = self.root.value
        for depth, name in enumerate(path):
            if value is None:
                return None
            if not isinstance(value, dict):
                where = ".".join(path[:depth]) or "the file"
                line = self._walk(path[:depth])[-1].line
                raise BadFile(self.source, line, f"{where} must be a mapping of keys to values")
            value = value.get(name)
        return value

    def has(self, path: KeyPath) -> bool:
        self.lookup(path)
        return path[-1] in (self.lookup(path[:-1]) or {})

    def set(self, path: KeyPath, value: object) -> str:
        expected = _changed(self.root.value, path[:-1], lambda parent: parent | {path[-1]: value})
        nodes = self._walk(path)
        depth = len(nodes) - 1
        wanted = expected
        for name in path[:depth]:
            wanted = wanted[name]
        if depth < len(path) and nodes[-1].kind == "map":
            text = self._add(nodes[-1], path[depth], wanted[path[depth]])
        elif depth:
            text = self._replace(nodes[-2], path[depth - 1], wanted)
        else:
            text = self._insert_lines(len(self.text), _block(expected, 0))
        return self._checked(text, expected, path)

    def rename(self, path: KeyPath, name: str) -> str:
        key, _ = self._pair(path)
        if self.has((*path[:-1], name)):
            raise BadFile(self.source, key.line, f"both {path[-1]!r} and {name!r} are set: keep one")
        expected = _changed(
            self.root.value, path[:-1], lambda old: {name if k == path[-1] else k: v for k, v in old.items()}
        )
        return self._checked(self._splice(key.start, key.end, _inline(name, key.style)), expected, path)

    def remove(self, path: KeyPath) -> str:
        key, value = self._pair(path)
        parent = self._walk(path)[-2]
        rest = {name: kept for name, kept in parent.value.items() if name != path[-1]}
        if parent.style == "flow":
            text = self._splice(parent.start, parent.end, _inline(rest, "flow"))
            return self._checked(text, _changed(self.root.value, path[:-1], lambda _: rest), path)
        start = key.start - self._column(key)
        end = self._next_line(value.end)
        _, sign, comment = self.text[value.end : end].partition("#")
        text = self._splice(start, end, " " * self._column(key) + sign + comment if sign else "")
        return self._checked(text, _changed(self.root.value, path[:-1], lambda _: rest or None), path)

    def _walk(self, path: KeyPath) -> list[Node]:
        """Returns the nodes along the path, as far as it is written out."""
        nodes = [self.root]
        for name in path:
            if name not in nodes[-1].pairs:
                break
            nodes.append(nodes[-1].pairs[name][1])
        return nodes

    def _pair(self, path: KeyPath) -> tuple[Node, Node]:
        nodes = self._walk(path)
        if len(nodes) <= len(path):
            raise self._cannot_edit(path)
        return nodes[-2].pairs[path[-1]]

    def _add(self, parent: Node, name: str, value: object) -> str:
        if parent.style == "flow":
            entry = f"{json.dumps(name)}: {_inline(value, 'flow')}"
            at = self.text.index("{", parent.start) + 1
            return self._splice(at, at, f"{entry}, " if parent.pairs else entry)
        first_key = next(iter(parent.pairs.values()))[0]
        return self._insert_lines(self._next_line(parent.end), _block({name: value}, self._column(first_key)))

    def _replace(self, parent: Node, name: str, value: Any) -> str:
        key, old = parent.pairs[name]
        if old.kind == "list" and isinstance(value, list) and len(old.items) == len(value) == 1:
            item = old.items[0]
            if item.kind == "scalar" and item.text and item.style not in ("|", ">"):
                return self._splice(item.start, item.end, _inline(value[0], item.style or old.style))
        colon = _COLON.match(self.text, key.end)
        after_colon = colon.end() if colon else key.end
        in_flow = "flow" if "flow" in (parent.style, old.style) else None
        lines = [] if in_flow or not _is_block(value) else _block(value, self._column(key) + 2)
        inline = "" if lines else " " + _inline(value, in_flow or old.style)
        end = max(old.end, after_colon)
        if old.style in ("|", ">"):
            end = len(self.text[:end].rstrip())
        # What follows the old value on its line is a comment, and stays beside the key.
        stop = self._next_line(end)
        head = self.text[:after_colon] + inline + self.text[end:stop]
        return self._joined(head, lines, self.text[stop:])

    def _column(self, node: Node) -> int:
        return node.start - _line_start(self.text, node.start)

    def _next_line(self, offset: int) -> int:
        if self.text[offset - 1] in "\r\n":  # a block scalar ends after its line break
            return offset
        match = re.compile(r"\r\n|\n|\r").search(self.text, offset)
        return match.end() if match else len(self.text)

    def _splice(self, start: int, end: int, new: str) -> str:
        return self.text[:start] + new + self.text[end:]

    def _insert_lines(self, offset: int, lines: list[str]) -> str:
        return self._joined(self.text[:offset], lines, self.text[offset:])

    def _joined(self, head: str, lines: list[str], tail: str) -> str:
        newline = _newline(self.text)
        if lines and head and head[-1] not in "\r\n":
            head += newline
        return head + "".join(line + newline for line in lines) + tail

    def _checked(self, text: str, expected: object, path: KeyPath) -> str:
        """Returns the edited text if it parses to `expected`. Raises BadFile if not."""
        with suppress(BadFile):
            if _same(read_yaml(text, self.source, last_wins=True), expected):
                return self.bom + text
        raise self._cannot_edit(path)

    def _cannot_edit(self, path: KeyPath) -> BadFile:
        return BadFile(
            self.source,
            self._walk(path)[-1].line,
            f"{'.'.join(path)} cannot be changed without changing other values",
            advice="write this part as plain `key: value` lines, each key once, without anchors or aliases",
        )


def _changed(data: Any, path: KeyPath, change: Callable[[dict[str, Any]], Any]) -> Any:
    data = data or {}
    return data | {path[0]: _changed(data.get(path[0]), path[1:], change)} if path else change(data)


def _same(one: object, other: object) -> bool:
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)  # 1 is not true


def _is_block(value: object) -> bool:
    return isinstance(value, dict | list) and bool(value)


def _inline(value: object, style: str | None = None) -> str:
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        if style == "'":
            return f"'{value}'"
        if style not in ('"', "flow") and value.lower() not in _RESERVED_WORDS:
            return value
    # YAML has no surrogate pairs, so characters outside the BMP are written as they are.
    written = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda m: f"\\u{ord(m[0]):04x}", written)


def _block(value: Any, indent: int) -> list[str]:
    pad = " " * indent
    if isinstance(value, list):
        return [f"{pad}- {_inline(item)}" for item in value]
    lines = []
    for name, inner in value.items():
        if _is_block(inner):
            lines += [f"{pad}{_inline(name)}:", *_block(inner, indent + 2)]
        else:
            lines.append(f"{pad}{_inline(name)}: {_inline(inner)}")
    return lines


def _scalar(value: str, style: str | None, in_flow: bool) -> str:
    if style == "'" and "\n" not in value:
        return "'" + value.replace("'", "''") + "'"
    is_plain = not style and _PLAIN_ITEM.fullmatch(value) and not (in_flow and re.search(r"[,:\[\]]", value))
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def _newline(text: str) -> str:
    return next((end for end in ("\r\n", "\n", "\r") if end in text), "\n")


def _line_start(text: str, at: int) -> int:
    return max(text.rfind(end, 0, at) for end in "\r\n") + 1


def _line_end(text: str, at: int) -> int:
    return at + len(re.split("[\r\n]", text[at:], maxsplit=1)[0])
