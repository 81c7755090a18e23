"""The files on a host that say how a service starts. Each is read once."""

import copy
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Self

from etcdlift.hosts import Host
from etcdlift.hosts.files import Answer, read_files
from etcdlift.hosts.runtime.engines import engine_for
from etcdlift.hosts.runtime.wrappers import Script, read_wrapper
from etcdlift.spec.formats.container import Container, engine_command, find_run
from etcdlift.spec.formats.env_file import EnvFile, Reader, parse_env
from etcdlift.spec.formats.shell_script import SHELLS, UNKNOWN
from etcdlift.spec.formats.unit_file import Unit, expanded_words


@dataclass(frozen=True)
class EnvSource:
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
