"""What a container is given, and how `docker run` and `podman run` spell that."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from etcdlift.spec.formats.shell_script import UNKNOWN
from etcdlift.spec.formats.spelling import split_pairs

ENGINES = ("docker", "podman")
_SWITCHES = re.compile(
    r"-[ditqP]+|--(rm|rmi|replace|privileged|init|read-only|read-only-tmpfs|detach|interactive|tty|quiet"
    r"|sig-proxy|no-hosts|no-healthcheck|oom-kill-disable|publish-all|env-host|unsetenv-all|http-proxy"
    r"|tls-verify|passwd|disable-content-trust)"
)


@dataclass(frozen=True)
class Container:
    engine: tuple[str, ...]  # docker or podman, with its own options; empty under a kubelet or runc
    name: str | None
    image: str  # empty under runc, which runs a folder
    entrypoint: str | None = None
    env_files: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    volumes: Mapping[str, str] = field(default_factory=dict)  # the host's path, by the container's
    inherits: bool = False  # it gets every variable of its unit
    published: Mapping[str, str] | None = None  # the host's port, by its own; None on the host's network
    folder: str | None = None  # its working directory


def is_etcd(program: str) -> bool:
    return bool(re.fullmatch(r"etcd(-?v?\d[\d.]*)?", posixpath.basename(program)))


def through_mounts(path: str, volumes: Mapping[str, str]) -> str | None:
    """Returns the host's path for a container's, or None if no volume holds it."""
    for inner in sorted(volumes, key=len, reverse=True):
        if (path + "/").startswith(inner + "/"):
            return volumes[inner] + path.removeprefix(inner) or "/"
    return None


def split_image(image: str) -> tuple[str, str]:
    """Returns the repository, and the tag or else nothing."""
    name = image.partition("@")[0]
    repository, _, tag = name.rpartition(":")
    return (repository, tag) if repository and "/" not in tag else (name, "")


def engine_command(argv: Sequence[str], verb: str) -> tuple[tuple[str, ...], int] | None:
    """Returns the engine with its options, and the position after `verb`, if the words have that command."""
    first = next((at for at, word in enumerate(argv) if posixpath.basename(word) in ENGINES), None)
    if first is None or verb not in argv[first:-1] or argv[0] in ("echo", "printf", "logger"):
        return None
    at = argv.index(verb, first)
    engine = tuple(word for word in argv[first:at] if word != "container")
    return (engine, at + 1) if len(engine) == 1 or engine[1].startswith("-") else None


def find_run(argv: Sequence[str], variables: Mapping[str, str]) -> tuple[Container, int] | None:
    """Returns what a `run` command starts, and the position of the word after the image."""
    if not (found := engine_command(argv, "run")):
        return None
    engine, at = found
    options: list[tuple[str, str]] = []
    while at < len(argv) - 1 and argv[at].startswith("-"):
        name, sign, value = argv[at].partition("=")
        if re.fullmatch(r"-[vepuw][^=].*", argv[at]):
            name = argv[at][:2]
            value = argv[at][2:]
        elif not (sign or _SWITCHES.fullmatch(name)):
            at += 1
            value = argv[at]
        options.append((name, value))
        at += 1

    def given(*names: str) -> list[str]:
        return [value for name, value in options if name in names]

    at = min(at, len(argv) - 1)
    last = dict(options)
    env_files = given("--env-file")
    own_variables = [file for file in env_files if re.match(rf"{UNKNOWN}<\( *(print)?env *[;)]", file)]
    pairs = (pair.partition("=") for pair in given("-e", "--env"))
    ports = [port.partition("/")[0].split(":") for port in given("-p", "--publish")]
    published = {parts[-1]: parts[-2] for parts in ports if len(parts) > 1}
    container = Container(
        engine=engine,
        name=last.get("--name"),
        image=argv[at],
        entrypoint=last.get("--entrypoint"),
        env_files=tuple(file for file in env_files if file not in own_variables),
        environment={n: v if sign else variables[n] for n, sign, v in pairs if sign or n in variables},
        volumes=_volumes(given("-v", "--volume"), given("--mount")),
        inherits=bool(own_variables or given("--env-host")),
        published=None if "host" in given("--net", "--network") else published,
        folder=next(reversed(given("-w", "--workdir")), None),
    )
    return container, at + 1


def _volumes(volumes: Sequence[str], mounts: Sequence[str]) -> dict[str, str]:
    pairs = [volume.split(":")[:2] for volume in volumes if ":" in volume]
    for mount in mounts:
        fields = split_pairs(mount.split(","))
        source = fields.get("source") or fields.get("src")
        target = fields.get("target") or fields.get("destination") or fields.get("dst")
        if source and target:
            pairs.append([source, target])
    return {inner.rstrip("/"): outer.rstrip("/") for outer, inner in pairs}


def etcd_after(container: Container, argv: Sequence[str], at: int) -> tuple[str, int] | None:
    """Returns etcd's program and where its arguments begin. `at` is the position after the image."""
    program = container.entrypoint or "etcd"
    if not container.entrypoint and at < len(argv) and not argv[at].startswith("-"):
        program = argv[at]
        at += 1
    return (program, at) if is_etcd(program) else None
