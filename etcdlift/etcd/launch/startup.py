"""What etcd's next start would be given: its command, its container, and the files with its settings."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from etcdlift.base import Refused
from etcdlift.hosts.runtime.engines import Engine, Instance
from etcdlift.hosts.runtime.processes import Process
from etcdlift.hosts.runtime.wrappers import Definition, EnvSource
from etcdlift.spec.formats.container import Container, through_mounts
from etcdlift.spec.formats.spelling import from_arguments, from_variables
from etcdlift.spec.formats.unit_file import Command, Unit
from etcdlift.spec.hosts import ConfigFormat


@dataclass(frozen=True)
class Startup:
    """How etcd's service is defined on a host, and the process that runs from it now, if any."""

    service: str
    process: Process | None = None
    unit_name: str | None = None
    unit: Unit = field(default_factory=Unit)
    unit_files: Mapping[str, str] = field(default_factory=dict)
    command: Command | None = None  # None where no unit spells it out
    env_files: tuple[EnvSource, ...] = ()  # later ones win
    guessed: bool = False  # nothing names its environment file, which was only found in a usual place
    definition: Definition | None = None  # what has etcd's flags, where that is not the unit
    texts: Mapping[str, str] = field(default_factory=dict, repr=False)  # every file that was read, by path
    engine: Engine | None = None  # that of its container
    running: Instance | None = None  # that container, while it runs
    # Returns what the start would be given after these files have been edited.
    after: Callable[[Mapping[str, str]], "Startup"] | None = None

    @property
    def container(self) -> Container | None:
        return self.command.container if self.command else None

    @property
    def words_source(self) -> str:
        """The file that has etcd's command."""
        return self.definition.path if self.definition else self.unit.words_source

    @property
    def is_whole(self) -> bool:
        """Whether every source of settings was read, so that one that was not found is known to be unset."""
        if self.process:
            return True
        read = {file.path for file in self.env_files}
        # A wrapper or an image may add settings, and a file that was not found may have a wildcard's name.
        direct = self.command and not self.command.container and len(self.command.head) == 1
        return bool(direct) and read >= set(self.unit.environment_files)

    @property
    def variables(self) -> list[tuple[str, dict[str, str]]]:
        """Each source with its variables. Later ones win."""
        own = [(self.unit.environment_sources[n], {n: v}) for n, v in self.unit.environment.items()]
        files = [(file.path, file.content.values) for file in self.env_files]
        if not (container := self.container):
            return own + files
        given = [(self.words_source, dict(container.environment))]
        if any(file.reader == "shell" for file in self.env_files):  # a shell inside the container reads them
            return given + files
        earlier = (own if container.inherits else []) + files
        return [(source, {n: v[n] for n in v if n not in self.overridden}) for source, v in earlier] + given

    @property
    def overridden(self) -> set[str]:
        """The variables that the engine's command sets anew. A wrapper may mount their old values."""
        return set(self.container.environment) if self.container and self.container.engine else set()

    @property
    def environment(self) -> dict[str, str]:
        return {name: value for _, variables in self.variables for name, value in variables.items()}

    @property
    def flags(self) -> dict[str, str]:
        known = self.command or self.process
        return from_arguments(known.arguments) if known else {}

    @property
    def main_file(self) -> EnvSource | None:
        """The file in which settings belong."""
        with_settings = [file for file in self.env_files if from_variables(file.content.values)]
        lasting = [file for file in self.env_files if not file.path.startswith("/run/")]
        return next(reversed(with_settings or lasting), None)

    def on_host(self, path: str) -> str:
        """Returns a path from etcd's settings as the host sees it."""
        if not (path.startswith("/") or self._working_directory):
            raise Refused(
                f"cannot tell where {path} is while etcd is stopped: it is a relative path",
                advice="start etcd, or write that path in full in its config",
            )
        path = clean(posixpath.join(self._working_directory or "/", path))
        return through_mounts(path, self.container.volumes if self.container else {}) or path

    @property
    def _working_directory(self) -> str | None:
        if self.process:
            return self.process.folder
        if self.container:
            return self.container.folder
        return self.unit.working_directory if self.unit_name else None


def clean(path: str) -> str:
    """Returns the path as etcd shortens it, without following links. normpath would keep a leading //."""
    return re.sub("^//", "/", posixpath.normpath(path))


def is_yaml(path: str, config_format: ConfigFormat | None) -> bool:
    return config_format == "yaml" if config_format else path.endswith((".yaml", ".yml", ".json"))
