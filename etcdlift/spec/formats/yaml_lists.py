"""Edits to one YAML list or scalar, given its node. The caller reads the result again, to check it."""

import json
import re

from etcdlift.spec.formats.yaml_text import Node

_PLAIN = re.compile(r"(--)?[A-Za-z0-9/][\w./,:=+@\[\]-]*(?<!:)", re.ASCII)


def replace_scalar(text: str, node: Node, value: str) -> str:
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
    item, items = parent.items[at], parent.items
    if parent.style != "flow":
        start, end = _line_start(text, item.start), _line_end(text, item.end)
        return text[:start] + text[end:].removeprefix(_newline(text))
    if at:
        return text[: items[at - 1].end] + text[item.end :]
    return text[: item.start] + text[items[1].start if items[1:] else item.end :]


def _scalar(value: str, style: str | None, in_flow: bool) -> str:
    if style == "'" and "\n" not in value:
        return "'" + value.replace("'", "''") + "'"
    is_plain = not style and _PLAIN.fullmatch(value) and not (in_flow and re.search(r"[,:\[\]]", value))
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def _newline(text: str) -> str:
    return next((end for end in ("\r\n", "\n", "\r") if end in text), "\n")


def _line_start(text: str, at: int) -> int:
    return max(text.rfind(end, 0, at) for end in "\r\n") + 1


def _line_end(text: str, at: int) -> int:
    return at + len(re.split("[\r\n]", text[at:], maxsplit=1)[0])
