"""Diffs of configs that show no secret.

Any value may be a secret, whatever its key is called. Even one that differs may be: a restore goes back to a
file from before a password was changed. So a value is shown only if it differs, belongs to a setting that
etcdlift writes, and has that setting's form.
"""

import difflib
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from etcdlift.etcd.config.settings import SETTINGS, kind_of
from etcdlift.spec.formats.outline import Key, Value, outline
from etcdlift.spec.formats.spelling import flag_name, with_logins
from etcdlift.spec.formats.text_file import unix_lines
from etcdlift.spec.formats.unit_file import DROP_IN_COMMENT

HIDDEN = "<hidden>"
UNCHANGED = "<unchanged>"
_ONLY_MOVED = "# Only the order of the lines changes."

_SWITCH = r"(?i:true|false|yes|no|on|off|[tfyn01])"
_NUMBER = r"(?:[\d.]++(?:ns|us|ms|s|m|h)?)++"
_PATH = r"[\w./+-]++"
_WORDS = r"[\w./+,=-]++"
_URL = rf"(?:[\w.-]++=)?\w++://(?:{HIDDEN}@)?[\w.:\[\]-]++/?"
_URLS = rf"{_URL}(?:,{_URL})*+"
# The form of each value that may be shown, by the name of its setting. etcd's switches and numbers are added.
_FORMS = {
    r".+-(file|dir)|name": _PATH,
    r".*urls|initial-cluster|etcd-servers": _URLS,
    r".+-(time|timeout|interval|duration|retention)|burst|qps": _NUMBER,
    r"log-(outputs?|level)|logger|feature-gates|auto-compaction-mode|.+-freelist-type": _WORDS,
    r"initial-cluster-state|discovery-fallback|v2-deprecation": _WORDS,
    r"storage-backend|storage-media-type|etcd_api|contentType|acceptContentTypes": _WORDS,
}
_API_SERVER_FLAGS = ("storage-backend", "storage-media-type", "etcd-servers")
_ETCD_SECTIONS = ("", "client-transport-security", "peer-transport-security")
_CLIENT_SECTIONS = {
    "": _API_SERVER_FLAGS,
    "apiServerArguments": _API_SERVER_FLAGS,
    "etcdClientInfo": ("urls",),
    "masterClientConnectionOverrides": ("acceptContentTypes", "contentType", "burst", "qps"),
    "etcd": ("etcd_api",),
}
_FLAG = re.compile(r"""(?<![^\s"'=])--([\w-]++)(?:=|[ \t]++(?=[^\s-])|(?![^\s"']))(\S*+)""")
_HEADINGS = "|".join({setting.section for setting in SETTINGS.values()} | {"environment", "unknown"})
_STOCK_LINE = re.compile(
    rf"# ?\[(?:{_HEADINGS})\]|{re.escape(DROP_IN_COMMENT)}|-----(?:BEGIN|END) CERTIFICATE-----"
)
_VARIABLE = re.compile(r"(?:export )?([A-Z][A-Z0-9_]*+)=")


class _Piece(NamedTuple):
    """Part of one line."""

    text: str
    name: str | None = None  # None for what is always shown, else the value's key
    public: str | None = None  # the value as it may be shown


@lru_cache(maxsize=32)  # the plan has made the diff already, and the cut-over need not wait for it again
def config_diff(path: str, old: str, new: str) -> str:
    """Returns a unified diff with no context lines, in which all values but those we changed are masked.

    It leaves out a variable whose line has only moved.
    """
    texts = [unix_lines(old), unix_lines(new)]
    before, after = (list(_pieces(text)) for text in texts)
    unchanged = {(p.name, p.text) for p in before} & {(p.name, p.text) for p in after}
    removed, added = ("".join(_shown(p, unchanged) for p in side).split("\n") for side in (before, after))
    lines = []
    old_lines, new_lines = (text.removesuffix("\n").split("\n") if text else [] for text in texts)
    matcher = difflib.SequenceMatcher(None, old_lines, new_lines)
    blocks = [block for kind, *block in matcher.get_opcodes() if kind != "equal"]
    kept = _movable(old_lines) & _movable(new_lines)
    for old_start, old_end, new_start, new_end in blocks:
        changed = [f"-{removed[at]}" for at in range(old_start, old_end) if old_lines[at] not in kept]
        changed += [f"+{added[at]}" for at in range(new_start, new_end) if new_lines[at] not in kept]
        if changed:
            lines += [f"@@ -{_range(old_start, old_end)} +{_range(new_start, new_end)} @@", *changed]
    if not blocks:
        return ""
    return "\n".join([f"--- {path}", f"+++ {path}", *(lines or [_ONLY_MOVED])])


def _movable(lines: list[str]) -> set[str]:
    """Returns the lines that set a variable, and mean the same wherever they stand.

    The order counts for a variable that is set twice, and in a file that refers to variables.
    """
    if any("$" in line for line in lines if not line.startswith("#")):
        return set()
    names = {line: found[1] for line in lines if (found := _VARIABLE.match(line))}
    uses = Counter(names[line] for line in lines if line in names)
    return {line for line, name in names.items() if uses[name] == 1}


def _range(start: int, end: int) -> str:
    if end - start == 1:
        return str(end)
    return f"{start + 1 if end > start else start},{end - start}"


def _shown(piece: _Piece, unchanged: set[tuple[str | None, str]]) -> str:
    if piece.name is None or not piece.text:
        return piece.text
    return UNCHANGED if (piece.name, piece.text) in unchanged else piece.public or HIDDEN


def _pieces(text: str) -> Iterator[_Piece]:
    at = 0
    for span in outline(text):
        if span.end <= max(at, span.start):  # an empty value
            continue
        yield from _between(text[at : span.start])
        written = text[max(at, span.start) : span.end]
        at = span.end
        yield from [_Piece(written)] if isinstance(span, Key) else _value(written, span)
    yield from _between(text[at:])


def _between(text: str) -> Iterator[_Piece]:
    """Yields the text between keys and values, with the operator's own comments masked."""
    for line in re.split("(\n)", text):
        rest = line.lstrip(" \t\n\"'\\:=,-?{}[]")
        yield _Piece(line.removesuffix(rest))
        if not rest or _STOCK_LINE.fullmatch(rest):
            yield _Piece(rest)
        elif (variable := re.match(r"# ?(\w+)=", rest)) and flag_name(variable[1]) in SETTINGS:
            yield _Piece(variable[0] + HIDDEN)
        else:
            sign = re.match(r"(?:#|;|//) ?", rest)
            yield _Piece(f"{sign[0] if sign else ''}{HIDDEN}")


def _value(written: str, value: Value) -> Iterator[_Piece]:
    """Yields a value's pieces. In a command line, only the flags that etcdlift knows count as flags."""
    quote = written[0] if written[0] in "\"'" and written[1:].endswith(written[0]) else ""
    inner = written.removeprefix(quote).removesuffix(quote)
    yield _Piece(quote)
    if public := _public(inner, value.name, value.section):
        yield _Piece(inner, value.name, public)
    else:
        for line in re.split("(\n)", inner):
            yield from _line_of_value(line, value.name)
    yield _Piece(quote)


def _line_of_value(line: str, name: str) -> Iterator[_Piece]:
    if _STOCK_LINE.fullmatch(line):
        yield _Piece(line)
        return
    at = 0
    for flag in _FLAG.finditer(line):
        known = flag[1].replace("_", "-")
        if known in SETTINGS or known in _API_SERVER_FLAGS:
            yield from _masked(line[at : flag.start()], name)
            yield _Piece(line[flag.start() : flag.start(2)])
            argument = flag[2].strip("\"'\\")
            opening = flag[2].partition(argument)[0] if argument else ""
            yield _Piece(opening)
            yield _Piece(argument, known, _public(argument, known, ""))
            at = flag.start(2) + len(opening) + len(argument)
    yield from _masked(line[at:], name)


def _masked(text: str, name: str) -> Iterator[_Piece]:
    """Yields the text as a masked piece, between its indentation, quotes and continuation sign."""
    body = text.strip(" \t\n\"'\\")
    opening, _, closing = text.partition(body) if body else (text, "", "")
    yield from (_Piece(opening), _Piece(body, name), _Piece(closing))


def _public(text: str, name: str, section: str | None) -> str | None:
    """Returns the value as it may be shown, with no URL's user and password, or None if it may not be."""
    if name == "image" and re.fullmatch(r"[\w.-]++(:\d++)?[\w./-]*+:v?\d[\w.-]*+", text):
        return text
    is_etcd_setting = section in _ETCD_SECTIONS and name in SETTINGS
    if section is None or not (is_etcd_setting or name in _CLIENT_SECTIONS.get(section, ())):
        return None
    form = {"switch": _SWITCH, "number": _NUMBER}.get(kind_of(name))
    form = form or next((form for names, form in _FORMS.items() if re.fullmatch(names, name)), None)
    text = with_logins(text, f"{HIDDEN}@")
    return text if form and re.fullmatch(form, text) else None
