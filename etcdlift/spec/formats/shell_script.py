"""The commands of a shell script that starts a program, as far as they can be read without running it."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from etcdlift.spec.formats.text_file import check_size

UNKNOWN = "\ufffc"  # precedes what only a running shell can work out
SHELLS = ("sh", "bash", "dash", "ash")
_SPLIT = "\0"
_LONGEST_VALUE = 1 << 14
_DEEPEST = 20
_BLANKS = re.compile(r"(?:[ \t\r]|\\\r?\n)*+(?:#[^\n]*)?")
_REDIRECTION = re.compile(r"\d*(<<<|<<-?|[<>]+&?|&>>?)(?![(<>])[ \t]*")
_SEPARATOR = re.compile(r"&&|\|\||[\n;&|()]")
_VARIABLE = re.compile(r"\$(?:(\w+|[@*])|\{(\w+|[@*])(\}|:?[-=]))")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=")
_OPENING = ("if", "for", "while", "until", "case", "{")
_CLOSING = ("fi", "done", "esac", "}")
_KEYWORDS = (*_OPENING, *_CLOSING, "then", "elif", "else", "do", "!", "exec")

ReadVariables = Callable[[str], Mapping[str, str]]  # returns those that a sourced file sets


@dataclass(frozen=True)
class Word:
    value: str
    start: int  # in the text; the words that one variable gives have the same place
    end: int


@dataclass(frozen=True)
class Line:
    """One command, and what the script has done before it."""

    words: tuple[Word, ...]
    exported: Mapping[str, str]  # the variables that the script itself has set for it
    sourced: Mapping[str, bool]  # by path: whether all of the file's variables were exported

    @property
    def argv(self) -> list[str]:
        return [word.value for word in self.words]


def read_script(
    text: str,
    variables: Mapping[str, str],
    arguments: Sequence[str] = (),
    source: ReadVariables | None = None,
) -> list[Line]:
    """Returns every command, whatever the conditions. A variable that is set under one becomes unknown."""
    check_size(len(text), "a shell script")
    return _Reader(text, variables, arguments, source or (lambda _: {})).lines()


def with_words(
    text: str, words: Sequence[Word], changed: Mapping[int, str | None], added: Sequence[str]
) -> str:
    """Returns the script with these words replaced or removed, by position, and others after the last."""
    last = words[-1]
    gap = text[len(_without_gap(text[: last.start])) : last.start]
    more = "".join((gap or " ") + shlex.quote(word) for word in added)
    text = text[: last.end] + more + text[last.end :]
    for at in sorted(changed, reverse=True):
        head = text[: words[at].start]
        new = changed[at]
        text = (_without_gap(head) if new is None else head + shlex.quote(new)) + text[words[at].end :]
    return text


def _without_gap(text: str) -> str:
    while (shorter := text.rstrip(" \t").removesuffix("\\\n")) != text:
        text = shorter
    return text


class _Reader:
    def __init__(
        self, text: str, variables: Mapping[str, str], arguments: Sequence[str], source: ReadVariables
    ) -> None:
        self.text = text + "\n"
        self.at = 0
        self.source = source
        self.known = dict(variables) | dict.fromkeys("@*", _SPLIT.join(arguments))
        self.exporting = set(variables)
        self.exports_all = False
        self.assigned: set[str] = set()
        self.sourced: dict[str, bool] = {}
        self.depth = 0

    def lines(self) -> list[Line]:
        found = []
        separator = ""
        while self.at < len(self.text):
            conditional = separator in ("&&", "||")
            words, separator = self._command()
            while words and words[0].value in _KEYWORDS:
                keyword = words.pop(0).value
                if keyword in _OPENING:
                    self.depth += 1
                elif keyword in _CLOSING and self.depth:
                    self.depth -= 1
            if line := self._carry_out(words, conditional or self.depth > 0):
                found.append(line)
        return found

    def _carry_out(self, words: list[Word], conditional: bool) -> Line | None:
        own: dict[str, str] = {}
        if export := bool(words and words[0].value == "export"):
            self.exporting |= {word.value.partition("=")[0] for word in words[1:]}
            words = [word for word in words[1:] if "=" in word.value]
        while words and (head := _ASSIGNMENT.match(self.text, words[0].start)):
            own[head[1]] = (UNKNOWN if "+" in head[0] else "") + words.pop(0).value.partition("=")[2]
        argv = [word.value for word in words]
        if export or not words:
            self.known |= {name: (UNKNOWN if conditional else "") + value for name, value in own.items()}
            self.assigned |= own.keys()
            if self.exports_all:
                self.exporting |= own.keys()
        elif argv[0] in (".", "source") and len(argv) > 1:
            self.known |= self.source(argv[1])
            self.sourced[argv[1]] = self.exports_all
        elif argv[0] == "set" and ("allexport" in argv or any(re.fullmatch(r"[-+]\w*a\w*", w) for w in argv)):
            self.exports_all = argv[1].startswith("-")
        elif argv[0] == "shift" or argv[:2] == ["set", "--"]:
            self.known |= dict.fromkeys("@*", UNKNOWN)
        else:
            exported = {name: self.known[name] for name in sorted(self.assigned & self.exporting)}
            return Line(tuple(words), exported | own, dict(self.sourced))
        return None

    def _command(self) -> tuple[list[Word], str]:
        """Returns the next command's words, without redirections, and the sign that ends it."""
        words: list[Word] = []
        documents = []
        while self._take(_BLANKS) and self.at < len(self.text):
            if redirection := self._take(_REDIRECTION):
                target = self._word(quoted=False)
                if redirection[1] in ("<<", "<<-"):
                    documents.append(target)
            elif separator := self._take(_SEPARATOR):
                for end in documents:
                    self._take(re.compile(rf"(?ms).*?(^\t*{re.escape(end)}$|\Z)"))
                return words, separator[0]
            else:
                start = self.at
                value = self._word(quoted=False)
                self.at = max(self.at, start + 1)  # past a stray sign
                if _ASSIGNMENT.match(self.text, start) and all(self._precedes_command(w) for w in words):
                    parts = [value.replace(_SPLIT, " ")]
                else:
                    parts = [part for part in value.split(_SPLIT) if part]
                words += [Word(part, start, self.at) for part in parts]
        return words, ""

    def _precedes_command(self, word: Word) -> bool:
        return word.value in (*_KEYWORDS, "export") or bool(_ASSIGNMENT.match(self.text, word.start))

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.at):
            self.at = match.end()
        return match

    def _word(self, quoted: bool, ends: str = " \t\r\n;&|()<>", depth: int = 0) -> str:
        value = ""
        while self.at < len(self.text):
            sign = self.text[self.at]
            pair = self.text[self.at : self.at + 2]
            if pair == "$(" or (pair == "<(" and not quoted):
                value += UNKNOWN + self._bracketed("(", ")")
            elif sign in ends:
                break
            elif sign == "`" or (sign == "'" and not quoted):
                inner = self.text[self.at + 1 :].partition(sign)[0]
                self.at += len(inner) + 2
                value += inner if sign == "'" else UNKNOWN + inner
            elif sign == '"':
                self.at += 1
                value += self._word(True, '"', depth)
                self.at += 1
            elif sign == "$" and depth < _DEEPEST and (variable := self._take(_VARIABLE)):
                value += self._expanded(variable, quoted, depth)
            elif pair == "${":
                value += UNKNOWN + self._bracketed("{", "}")
            elif sign == "\\" and (not quoted or pair[1:] in '\\"$`\n'):
                value += pair[1:].strip("\n")
                self.at += 2
            else:
                value += sign
                self.at += 1
        return value

    def _expanded(self, variable: re.Match[str], quoted: bool, depth: int) -> str:
        name = variable[1] or variable[2]
        operator = variable[3] or "}"
        value = self.known.get(name)
        if operator != "}":
            default = self._word(quoted, "}", depth + 1)
            self.at += 1
            if value is None or (not value and operator.startswith(":")):
                value = default
                if operator.endswith("="):
                    self.known[name] = default
        if value is None or len(value) > _LONGEST_VALUE:  # values can double on each line
            return f"{UNKNOWN}${name}"
        return value if quoted else re.sub(r"\s", _SPLIT, value)

    def _bracketed(self, opening: str, closing: str) -> str:
        start = self.at
        depth = 0
        for at in range(start + 1, len(self.text)):
            if self.text[at] == opening:
                depth += 1
            elif self.text[at] == closing:
                depth -= 1
            self.at = at + 1
            if not depth:
                break
        return self.text[start : self.at]
