"""What a systemd unit and its drop-ins say about how etcd is started."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from etcdlift.base import BadFile
from etcdlift.spec.formats.container import Container, etcd_after, find_run, is_etcd
from etcdlift.spec.formats.env_file import PLAIN, expand_shell
from etcdlift.spec.formats.spelling import split_pairs
from etcdlift.spec.formats.text_file import unix_lines

DROP_IN_COMMENT = "# Written by etcdlift, in place of settings that this etcd release does not take."
WORD = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\\.|[^\s"'\\])++""")
_PIECE = re.compile(r""""((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)'|(\\.)""")
_ESCAPES = {"n": "\n", "t": "\t", "s": " ", "r": "\r"}


@dataclass
class Unit:
    """The [Service] section, with specifiers such as %H filled in."""

    environment: dict[str, str] = field(default_factory=dict)
    environment_sources: dict[str, str] = field(default_factory=dict)
    environment_files: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)  # of ExecStart, with variables not yet expanded
    words_source: str = ""
    privileges: str = ""  # ExecStart's prefix, such as + or !
    working_directory: str = "/"
    user: str = "root"


@dataclass(frozen=True)
class Command:
    """The command with which a service runs etcd."""

    program: str  # etcd's path or name; in a container, as the container sees it
    head: tuple[str, ...]  # what comes before etcd's arguments, as ExecStart takes it
    arguments: tuple[str, ...]
    container: Container | None = None
    is_complete: bool = True  # False if a script in the container may add settings


def parse_unit(files: Mapping[str, str], specifiers: Mapping[str, str]) -> Unit:
    """Returns the merged unit. `files` holds the unit, then its drop-ins in the order in which they apply."""
    unit = Unit()
    for path, text in files.items():
        for line, key, written in _service_lines(text):
            value = re.sub("%(.)", lambda m: {"%": "%", **specifiers}.get(m[1], m[0]), written)
            if key == "Environment":
                pairs = split_pairs(_split(value, path, line))
                unit.environment = unit.environment | pairs if value else {}
                unit.environment_sources |= dict.fromkeys(pairs, path)
            elif key == "EnvironmentFile":
                unit.environment_files = [*unit.environment_files, value.removeprefix("-")] if value else []
            elif key == "ExecStart":
                command = value.lstrip("-+!")
                unit.words = _split(command, path, line)
                unit.words_source = path
                unit.privileges = value.removesuffix(command)
            elif key == "WorkingDirectory":
                unit.working_directory = value.removeprefix("-") or "/"
            elif key == "User":
                unit.user = value or "root"
    return unit


def _service_lines(text: str) -> Iterator[tuple[int, str, str]]:
    section = ""
    pending = ""
    for number, line in enumerate(unix_lines(text).split("\n"), 1):
        if line.lstrip().startswith(("#", ";")):
            continue
        if line.endswith("\\"):
            pending += line[:-1] + " "
            continue
        line = (pending + line).strip()
        pending = ""
        if line.startswith("["):
            section = line
        elif section == "[Service]" and "=" in line:
            key, _, value = line.partition("=")
            yield number, key.strip(), value.strip()


def _split(text: str, source: str, line: int) -> list[str]:
    def unquoted(piece: re.Match[str]) -> str:
        inner = piece[1] or piece[2] or piece[3] or ""
        return re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[1]), inner)

    if WORD.sub("", text).strip():
        raise BadFile(source, line, "a quote is never closed")
    return [_PIECE.sub(unquoted, word) for word in WORD.findall(text)]


def unit_word(word: str) -> str:
    """Returns the word quoted for ExecStart or Environment. For ExecStart, double a literal $ first."""
    word = word.replace("%", "%%")
    if word and PLAIN.fullmatch(re.sub(r"[${}]", "", word)):
        return word
    return '"' + re.sub(r'([\\"])', r"\\\1", word).replace("\n", "\\n") + '"'


def find_command(words: Sequence[str], variables: Mapping[str, str]) -> Command | None:
    """Returns the etcd command in ExecStart's words, or None if it is hidden, as in a script."""
    pairs = [(at, word) for at, raw in enumerate(words) for word in _expanded(raw, variables)]
    argv = [word for _, word in pairs]
    if not argv:
        return None
    if posixpath.basename(argv[0]) in ("sh", "bash", "dash"):
        return _in_shell(argv[2], variables) if argv[1:2] == ["-c"] and len(argv) == 3 else None
    container = None
    if run := find_run(argv, variables):
        container = run[0]
        if not (found := etcd_after(container, argv, run[1])):
            return None
        program, end = found
    else:
        end = next((at + 1 for at, word in enumerate(argv) if is_etcd(word) and word.startswith("/")), 0)
        if not (end or is_etcd(argv[0])):
            return None
        end = end or 1
        program = argv[end - 1]
    return Command(program, tuple(words[: pairs[end - 1][0] + 1]), tuple(argv[end:]), container)


def expanded_words(words: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """Returns ExecStart's words with $NAME and ${NAME} filled in, as systemd does it."""
    return [word for raw in words for word in _expanded(raw, variables)]


def _expanded(word: str, variables: Mapping[str, str]) -> list[str]:
    if re.fullmatch(r"\$\w+", word):
        return _split(variables.get(word[1:], ""), word, 0)
    return [re.sub(r"\$\$|\$\{(\w+)\}", lambda m: variables.get(m[1], "") if m[1] else "$", word)]


def _in_shell(script: str, variables: Mapping[str, str]) -> Command | None:
    # Go's own default is the number of processors, so this is safely left out of a new ExecStart.
    script = re.sub(r"GOMAXPROCS=(\$\(nproc\)|`nproc`)\s+", "", script).removeprefix("exec ")
    script, unknown = expand_shell(script, variables) if "$" in script else (script, False)
    try:
        argv = shlex.split(script)
    except ValueError:
        return None
    if unknown or re.search(r"[;&|<>`\n]", script) or not (argv and is_etcd(argv[0])):
        return None
    return Command(argv[0], (argv[0],), tuple(argv[1:]))
