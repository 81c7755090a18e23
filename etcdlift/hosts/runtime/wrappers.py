"""Files other than a unit that say how etcd's container runs: a script, a pod's manifest, a runc bundle."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from etcdlift.base import BadFile, Refused
from etcdlift.spec.formats.container import Container, find_run, is_etcd
from etcdlift.spec.formats.pod import Pod
from etcdlift.spec.formats.shell_script import Line, ReadVariables, read_script, with_words
from etcdlift.spec.formats.spelling import argument_changes


class Definition(Protocol):
    """The file that has etcd's flags and its container's variables."""

    @property
    def path(self) -> str: ...

    def rewritten(
        self, flags: Mapping[str, str], variables: Mapping[str, str], renamed: Mapping[str, str]
    ) -> str | None:
        """Returns its text with these flags and only these variables, or None if it cannot be edited."""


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
        document, first = json.loads(self.text), (self.program_at or 0) + 1
        changed, added = argument_changes(self.words[first:], flags, renamed)
        kept = (changed.get(at - first, word) for at, word in enumerate(self.words))
        document["process"]["args"] = [*(word for word in kept if word is not None), *added]
        document["process"]["env"] = [f"{name}={value}" for name, value in variables.items()]
        return json.dumps(document, indent=4) + "\n"


def bundle_folder(argv: Sequence[str], working_directory: str) -> str | None:
    """Returns the bundle's folder, if these words are a `runc run`."""
    if not (argv and posixpath.basename(argv[0]) in ("runc", "crun") and {"run", "start"} & set(argv)):
        return None
    words = [part for word in argv for part in word.split("=", 1)]
    named = [words[at + 1] for at, word in enumerate(words[:-1]) if word in ("-b", "--bundle")]
    return posixpath.join(working_directory, *named[-1:])


def read_bundle(path: str, text: str, name: str) -> Bundle:
    try:
        document, folder = json.loads(text), posixpath.dirname(path)
        process, root = document["process"], posixpath.join(folder, document["root"]["path"])
        volumes = {
            mount["destination"].rstrip("/"): posixpath.join(folder, mount["source"]).rstrip("/")
            for mount in document.get("mounts") or ()
            if {"bind", "rbind"} & {mount.get("type"), *(mount.get("options") or ())}
        }
        environment = dict(pair.partition("=")[::2] for pair in process.get("env") or ())
        container = Container((), name, "", None, (), environment, volumes, folder=process.get("cwd"))
        return Bundle(path, text, root, tuple(process["args"]), container)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise BadFile(path, None, "this is not the config of a runc container") from None
