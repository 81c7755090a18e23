"""Finds where a config's keys and values stand in its text, in each format that etcdlift edits."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from etcdlift.base import BadFile
from etcdlift.spec.formats.env_file import Reader, parse_env
from etcdlift.spec.formats.spelling import flag_name
from etcdlift.spec.formats.unit_file import WORD
from etcdlift.spec.formats.yaml_text import NAME, Node, looks_like_yaml, parse_tree


class Key(NamedTuple):
    start: int
    end: int


class Value(NamedTuple):
    """`name` is its key, which for a variable that etcd reads is the flag's name."""

    start: int
    end: int
    name: str = ""
    section: str | None = None  # the key above that one, or "" if it stands where etcd's settings do


Span = Key | Value

_READERS: tuple[Reader, ...] = ("shell", "any", "docker")  # first the one whose values reach furthest
_YAML_KEY = re.compile(rf"""(["'])(?:{NAME})\1[ \t]*:|(?:{NAME}|<<)[ \t]*:(?![^\s\[{{])""")
_UNIT_START = re.compile(r"(?:\s|[#;].*+)*+\[(?:Unit|Service|Install)\][ \t]*\n")
_UNIT_LINE = re.compile(
    r"^[ \t]*+(?:[#;].*|(?P<section>\[\w+\])[ \t]*$"
    r"|(?:(?P<key>\w+)[ \t]*+=)?(?P<value>(?:.*\\\n(?:[ \t]*+[#;].*\n)*)*.*))",
    re.MULTILINE,
)
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_HCL_TOKEN = re.compile(
    r"(?P<gap>[\s{}\[\],=]++)"
    r"|(?P<comment>(?:#|//).*|/\*(?s:.*?)\*/)"
    rf'|(?P<key>"{NAME}"(?:\s*+:|(?=\s*+[={{]))|{NAME}(?=\s*+[={{]|[ \t]++{_STRING}\s*+\{{))'
    rf"|(?P<value><<-?(?P<marker>\w++)\n(?s:.*?)^[ \t]*+(?P=marker)$|{_STRING}|[\w.-]++)",
    re.MULTILINE,
)


def outline(text: str) -> list[Span]:
    """Returns the keys and values in order, leaving out comments and punctuation.

    `text` has Unix line ends. Text in no known format is one value, so that none of it passes for a key.
    """
    if looks_like_yaml(text):
        with suppress(BadFile):
            return list(_yaml(parse_tree(text, "", last_wins=True), text, "", None))
    elif _UNIT_START.match(text):
        return list(_unit(text))
    else:
        for reader in _READERS:
            with suppress(BadFile):
                return list(_variables(text, reader))
    return _hcl(text) or [Value(0, len(text))]


def _yaml(node: Node, text: str, name: str, section: str | None) -> Iterator[Span]:
    if node.kind in ("scalar", "alias"):
        yield Value(node.start, node.end, name, section)
    for item in node.items:
        yield from _yaml(item, text, name, section)
    for key, value in node.pairs.values():
        # In a flow mapping, `password:abc` and the `b` of `password: a,b` are keys, with no colon after them.
        is_key = _YAML_KEY.match(text, key.start)
        yield Key(key.start, key.end) if is_key else Value(key.start, key.end)
        yield from _yaml(value, text, key.text, name)


def _variables(text: str, reader: Reader) -> Iterator[Span]:
    starts = list(accumulate((len(line) + 1 for line in text.split("\n")), initial=0))
    for assignment in parse_env(text, "", reader).assignments:
        start = starts[assignment.line - 1]
        after_sign = text.index("=", start) + 1
        yield Key(start, after_sign)
        start = text.index(assignment.written, after_sign)
        yield _variable(assignment.name, start, start + len(assignment.written))


def _variable(name: str, start: int, end: int) -> Value:
    flag = flag_name(name)
    return Value(start, end, flag, "") if flag else Value(start, end, name)


def _unit(text: str) -> Iterator[Span]:
    joined = text.replace("\\\n", "  ")  # continued lines, at the same offsets
    for line in _UNIT_LINE.finditer(text):
        if line["section"] or line["key"]:
            yield Key(*line.span("section" if line["section"] else "key"))
        start, end = line.span("value")
        is_words = not WORD.sub("", joined[start:end]).strip()
        if line["key"] == "Environment" and is_words and not re.search(r"\n\s*[#;]", line["value"]):
            for word in WORD.finditer(joined, start, end):
                yield from _unit_variable(word)
        elif line["value"]:
            yield Value(start, end, line["key"] or "")


def _unit_variable(word: re.Match[str]) -> Iterator[Span]:
    if head := re.match(r"""(["']?)(\w+)=""", word[0]):
        closing = 1 if head[1] and word[0].endswith(head[1]) else 0
        yield Key(word.start(), word.start() + head.end())
        yield _variable(head[2], word.start() + head.end(), word.end() - closing)
    else:
        yield Value(*word.span())


def _hcl(text: str) -> list[Span]:
    """Returns the spans of HCL or JSON with at least one block, and none for any other text."""
    spans: list[Span] = []
    at = 0
    name = ""
    sections = [""]
    has_block = False
    while at < len(text):
        if not (token := _HCL_TOKEN.match(text, at)):
            return []
        at = token.end()
        if token["key"]:
            name = token["key"].strip('": \t\n')
            spans.append(Key(*token.span()))
        elif token["gap"]:
            for brace in re.findall("[{}]", token["gap"]):
                sections = [*sections[-9:], name] if brace == "{" else (sections[:-1] or [""])
                has_block = True
        elif token["value"]:
            spans.append(Value(*token.span(), name, sections[-1]))
        elif "\n" in token["comment"] or token["comment"].startswith("/*"):
            spans.append(Value(*token.span()))
    return spans if has_block else []
