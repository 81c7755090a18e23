"""Environment files, read as systemd, docker or a shell reads them."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from etcdlift.base import BadFile, Refused
from etcdlift.spec.formats.text_file import check_size, unix_lines

# "any" is for a file whose reader is not known: systemd's rules, plus `export` and trailing comments.
Reader = Literal["systemd", "docker", "shell", "any"]
PLAIN = re.compile(r"[\w@%+=:,./\[\]*-]*", re.ASCII)  # means the same to all readers
_HEAD = re.compile(r"(export[ \t]+)?([A-Za-z_][\w.-]*)([ \t]*)=", re.ASCII)
_SHELL_PIECE = re.compile(
    r"""'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*+)"|\\(?P<escaped>.)"""
    r"""|(?P<bare>(?:\$\([^()\n]*\)|`[^`\n]*`|[^\s'"\\;&|<>()`])++)""",
    re.DOTALL,
)
_QUOTED = re.compile(r"""[ \t]*(?:'([^']*)'|"((?:[^"\\]|\\.)*+)")""", re.DOTALL)
_UNQUOTED = re.compile(r"(?:[^\\\n]|\\.|\\\Z)*+", re.DOTALL)
_EXPANSION = re.compile(r'\\([\\"$`\n])|\$(\w+)|\$\{(\w+)\}|(\$[({]|`)')


@dataclass(frozen=True)
class Assignment:
    name: str
    value: str
    written: str  # the value with its quotes
    line: int
    last_line: int
    comments: tuple[str, ...] = ()  # above it and beside it
    exported: bool = False
    computed: bool = False  # a shell works it out at each start, so `value` is only its text


@dataclass(frozen=True)
class EnvFile:
    assignments: tuple[Assignment, ...]
    closing_comments: tuple[str, ...] = ()

    @property
    def values(self) -> dict[str, str]:
        return {assignment.name: assignment.value for assignment in self.assignments}


def parse_env(text: str, source: str, reader: Reader) -> EnvFile:
    """Returns the assignments as `reader` takes them. Raises BadFile, naming `source`, if it would not."""
    check_size(len(text), source)
    parser = _Parser(unix_lines(text), source, reader)
    return EnvFile(tuple(parser.assignments()), tuple(parser.comments))


def quote_value(name: str, value: str, reader: Reader) -> str:
    """Returns the value written so that `reader` reads it back unchanged."""
    if reader == "docker" and "\n" in value:
        advice = "write that value on one line"
        raise Refused(f"{name} holds a line break, which docker's environment files cannot", advice=advice)
    if reader == "docker" or PLAIN.fullmatch(value):
        return value
    return shlex.quote(value) if "'" not in value else '"' + re.sub(r'([\\"$`])', r"\\\1", value) + '"'


class _Parser:
    def __init__(self, text: str, source: str, reader: Reader) -> None:
        self.text = text + "\n"
        self.source = source
        self.reader = reader
        self.at = 0
        self.line = 1
        self.comments: list[str] = []
        self.known: dict[str, str] = {}

    def assignments(self) -> Iterator[Assignment]:
        while self.at < len(self.text):
            start = self.at
            rest = self._rest_of_line()
            if rest.lstrip().startswith(("#", ";") if self.reader in ("systemd", "any") else "#"):
                self.comments.append(rest.strip())
            elif rest.strip():
                self.at += len(rest) - len(rest.lstrip())
                yield self._assignment()
            self.at = self.text.index("\n", self.at) + 1
            self.line += self.text.count("\n", start, self.at)

    def _assignment(self) -> Assignment:
        head = _HEAD.match(self.text, self.at)
        if not head:
            raise self._fault("expected NAME=value or a comment")
        if head[1] and self.reader in ("systemd", "docker"):
            raise self._fault(f"{self.reader} does not understand `export`, so etcd never gets {head[2]}")
        if head[3] and self.reader in ("shell", "docker"):
            raise self._fault(f"{self.reader} does not allow a space before the = of {head[2]}")
        start = self.at = head.end()
        computed = False
        if self.reader == "docker":
            value = self._rest_of_line()
            self.at += len(value)
        elif self.reader == "shell":
            value, computed = self._shell_value(head[2])
        else:
            value = self._systemd_value(head[2])
        written = self.text[start : self.at]
        last_line = self.line + written.count("\n")
        if beside := self._rest_of_line().strip():
            self.comments.append(beside)
        comments = tuple(self.comments)
        self.comments = []
        if computed:
            self.known.pop(head[2], None)
        else:
            self.known[head[2]] = value
        if self.reader in ("systemd", "any"):
            written = written.strip()
        return Assignment(head[2], value, written, self.line, last_line, comments, bool(head[1]), computed)

    def _systemd_value(self, name: str) -> str:
        value = ""
        while piece := _QUOTED.match(self.text, self.at):
            value += piece[1] if piece[1] is not None else _unescaped(piece[2], r'[\\"$`\n]')
            self.at = piece.end()
        rest = _UNQUOTED.match(self.text, self.at, len(self.text) - 1)
        bare = rest[0] if rest else ""
        if bare.lstrip().startswith(("'", '"')):
            raise self._fault(f"a quote in {name} is never closed")
        if self.reader == "any":
            bare = re.split(r"[ \t]#", bare, maxsplit=1)[0]
        self.at += len(bare)
        return value + _unescaped(bare.strip(" \t"), r"[\s\S]")

    def _shell_value(self, name: str) -> tuple[str, bool]:
        value = ""
        computed = self.text[self.at] == "~"
        while piece := _SHELL_PIECE.match(self.text, self.at, len(self.text) - 1):
            if piece.lastgroup in ("double", "bare"):
                expanded, unknown = expand_shell(piece[piece.lastgroup], self.known)
                value += expanded
                computed = computed or unknown
            else:
                value += piece["single"] or (piece["escaped"] or "").strip("\n")
            self.at = piece.end()
        rest = self._rest_of_line()
        if rest.startswith(("'", '"')):
            raise self._fault(f"a quote in {name} is never closed")
        if not re.fullmatch(r"[ \t]*|[ \t]+#.*", rest):
            raise self._fault(f"a shell takes the end of {name} as a command: quote the value")
        return value, computed

    def _rest_of_line(self) -> str:
        return self.text[self.at : self.text.index("\n", self.at)]

    def _fault(self, cause: str) -> BadFile:
        return BadFile(self.source, self.line, cause)


def _unescaped(text: str, escapable: str) -> str:
    return re.sub(rf"\\({escapable})", lambda match: match[1].strip("\n"), text)


def expand_shell(text: str, known: Mapping[str, str]) -> tuple[str, bool]:
    """Returns the text expanded as in double quotes, and whether some of it needs a running shell."""
    unknown = False
    size = 0

    def replace(match: re.Match[str]) -> str:
        nonlocal unknown, size
        name = match[2] or match[3]
        if match[1]:
            return match[1].strip("\n")
        if name in known and (size := size + len(known[name])) < 1 << 14:  # values can double on each line
            return known[name]
        unknown = True
        return match[0]

    return _EXPANSION.sub(replace, text), unknown
