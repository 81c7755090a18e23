"""Files other than a unit that say how a service starts: environment files, scripts, manifests, bundles."""

import copy
import json
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from shlex import quote
from typing import Self

from etcdlift.base import BadFile, Refused
from etcdlift.hosts import Host
from etcdlift.hosts.files import Answer, read_files
from etcdlift.hosts.runtime.engines import engine_for
from etcdlift.spec.formats.container import Container, engine_command, find_run, is_etcd
from etcdlift.spec.formats.env_file import EnvFile, Reader, parse_env
from etcdlift.spec.formats.pod import Pod
from etcdlift.spec.formats.shell_script import SHELLS, UNKNOWN, Line, ReadVariables, read_script, with_words
from etcdlift.spec.formats.spelling import argument_changes, split_pairs
from etcdlift.spec.formats.unit_file import Unit, expanded_words


@dataclass(frozen=True)
class Fixed:
    """A command that cannot be edited, such as that of a container which the engine keeps."""

    path: str

    def rewritten(self, *_: Mapping[str, str]) -> None:
        return None


@dataclass(frozen=True)
class Manifest:
    path: str
    pod: Pod

    def rewritten(
        self, flags: Mapping[str, str], variables: Mapping[str, str], renamed: Mapping[str, str]
    ) -> str:
        return self.pod.with_settings(flags, variables, renamed).text


@dataclass(frozen=True)
class Script:
    """A shell script with one `docker run` or `podman run`."""

    path: str
    text: str = field(repr=False)
    line: Line = field(repr=False)
    container: Container = field(repr=False)
    after_image: int  # a position among the line's words
    first_argument: int = 0

    @property
    def has_own_flags(self) -> bool:
        """Whether etcd's flags are written here, and not only passed on from the unit."""
        words = self.line.words[self.first_argument :]
        return any(self.text[word.start : word.end].strip('"${}') not in ("@", "*") for word in words)

    def rewritten(self, flags: Mapping[str, str], _: Mapping[str, str], renamed: Mapping[str, str]) -> str:
        changed, added = argument_changes(self.line.argv[self.first_argument :], flags, renamed)
        moved = {self.first_argument + at: new for at, new in changed.items()}
        return with_words(self.text, self.line.words, moved, added)


def read_wrapper(
    path: str, text: str, variables: Mapping[str, str], arguments: Sequence[str], source: ReadVariables
) -> Script | None:
    """Returns None if the script runs no container. Raises Refused if several may be the service."""
    found = []
    for line in read_script(text, variables, arguments, source):
        if run := find_run(line.argv, {**variables, **line.exported}):
            container = run[0]
            if container.inherits:
                container = replace(container, environment={**line.exported, **container.environment})
            found.append(Script(path, text, line, container, run[1]))
    if len(found) > 1:
        found = [each for each in found if any(map(is_etcd, each.line.argv))] or found
    if len(found) > 1:
        advice = "leave one `run` command in it, and move the others to a script of their own"
        raise Refused(f"{path} runs containers in {len(found)} places", advice=advice)
    return next(iter(found), None)


@dataclass(frozen=True)
class Bundle:
    """The config.json of a container that runc runs from a folder, as Atomic Host's system containers are."""

    path: str
    text: str = field(repr=False)
    root: str
    words: tuple[str, ...]
    container: Container = field(repr=False)

    @property
    def program_at(self) -> int | None:
        return next((at for at, word in enumerate(self.words) if is_etcd(word)), None)

    def rewritten(
        self, flags: Mapping[str, str], variables: Mapping[str, str], renamed: Mapping[str, str]
    ) -> str:
        document = json.loads(self.text)
        first = (self.program_at or 0) + 1
        changed, added = argument_changes(self.words[first:], flags, renamed)
        kept = (changed.get(at - first, word) for at, word in enumerate(self.words))
        document["process"]["args"] = [*(word for word in kept if word is not None), *added]
        document["process"]["env"] = [f"{name}={value}" for name, value in variables.items()]
        return json.dumps(document, indent=4) + "\n"


# The file that has etcd's flags and its container's variables. `rewritten(flags, variables, renamed)` returns
# its text with these flags and only these variables, or None if it cannot be edited.
Definition = Fixed | Manifest | Script | Bundle


def bundle_folder(argv: Sequence[str], working_directory: str) -> str | None:
    """Returns the bundle's folder, if these words are a `runc run`."""
    if not (argv and posixpath.basename(argv[0]) in ("runc", "crun") and {"run", "start"} & set(argv)):
        return None
    words = [part for word in argv for part in word.split("=", 1)]
    named = [words[at + 1] for at, word in enumerate(words[:-1]) if word in ("-b", "--bundle")]
    return posixpath.join(working_directory, *named[-1:])


def read_bundle(path: str, text: str, name: str) -> Bundle:
    """Parses the config.json of a runc bundle."""
    try:
        document = json.loads(text)
        folder = posixpath.dirname(path)
        process = document["process"]
        root = posixpath.join(folder, document["root"]["path"])
        volumes = {
            mount["destination"].rstrip("/"): posixpath.join(folder, mount["source"]).rstrip("/")
            for mount in document.get("mounts") or ()
            if {"bind", "rbind"} & {mount.get("type"), *(mount.get("options") or ())}
        }
        environment = split_pairs(process.get("env") or ())
        container = Container((), name, "", None, (), environment, volumes, folder=process.get("cwd"))
        return Bundle(path, text, root, tuple(process["args"]), container)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise BadFile(path, None, "this is not the config of a runc container") from None


@dataclass(frozen=True)
class EnvSource:
    """An environment file on a host, with what it sets for the program that reads it."""

    path: str
    reader: Reader
    text: str
    content: EnvFile


@dataclass(frozen=True)
class ContainerRun:
    """A container that docker or podman runs for a unit."""

    container: Container
    words: list[str]  # after the image; for a container that the engine keeps, its whole command
    script: Script | None = None
    is_stored: bool = False


class Sources:
    """Reads those files from a host, each of them once."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._texts: dict[str, str | None] = {}

    @property
    def texts(self) -> dict[str, str]:
        """The files that have been read, by path."""
        return {path: text for path, text in self._texts.items() if text is not None}

    def with_texts(self, texts: Mapping[str, str]) -> Self:
        """Returns the sources as they would be after these edits."""
        other = copy.copy(self)
        other._texts = self._texts | dict(texts)
        return other

    def read(self, paths: Iterable[str]) -> dict[str, str]:
        """Returns the text of those files that exist, by path."""
        wanted = list(paths)
        new = [path for path in wanted if path not in self._texts]
        self._texts |= dict.fromkeys(new) | read_files(self.host, new)
        return {path: text for path in wanted if (text := self._texts[path]) is not None}

    def env_files(self, readers: Mapping[str, Reader]) -> tuple[EnvSource, ...]:
        return tuple(
            EnvSource(path, readers[path], text, parse_env(text, f"{self.host.name}:{path}", readers[path]))
            for path, text in self.read(readers).items()
        )

    def variables_in(self, path: str | None) -> dict[str, str]:
        """Returns what a shell gets by sourcing the file."""
        found = self.env_files({path: "shell"}) if path and path.startswith("/") else ()
        assignments = [assignment for file in found for assignment in file.content.assignments]
        return {each.name: (UNKNOWN if each.computed else "") + each.value for each in assignments}

    def script(self, program: str, having: str = ".") -> tuple[str, str] | None:
        """Returns a program's path and text, if it is a shell script with a line that matches `having`."""
        if program not in self.texts:
            script = f"""path=$(command -v {quote(program)} || echo {quote(program)})
head -c 80 -- "$path" 2>/dev/null | head -n 1 | grep -aqE '^#!.*[/ ](ba|da|a)?sh( |$)' || exit 0
if grep -qE {quote(having)} "$path"; then file "$path"; fi"""
            found = Answer(self.host, script, f"look at {program}").files
            self._texts |= found
            program = next(iter(found), "")
        return (program, self.texts[program]) if program else None

    def container_run(self, unit: Unit, variables: Mapping[str, str]) -> ContainerRun | None:
        """Returns the container that the unit's command runs, by itself or through a shell."""
        argv = expanded_words(unit.words, variables)
        if run := find_run(argv, variables):
            return ContainerRun(run[0], argv[run[1] :])
        if start := engine_command(argv, "start"):
            stored = engine_for(self.host, start[0]).stored(argv[-1], start[0])
            return ContainerRun(*stored, is_stored=True) if stored else None
        if found := self._script_in(argv, unit):
            path, text, arguments = found
            if script := read_wrapper(path, text, variables, arguments, self.variables_in):
                return ContainerRun(script.container, script.line.argv[script.after_image :], script)
        return None

    def _script_in(self, argv: Sequence[str], unit: Unit) -> tuple[str, str, Sequence[str]] | None:
        if argv[2:] and posixpath.basename(argv[0]) in SHELLS and argv[1] == "-c":
            return unit.words_source, argv[2], argv[4:]
        if argv[1:] and posixpath.basename(argv[0]) in SHELLS:
            argv = argv[1:]
        found = self.script(argv[0], "docker|podman") if argv else None
        return (*found, argv[1:]) if found else None
