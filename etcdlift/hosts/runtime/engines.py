"""Container engines, through their own command lines: their containers, their images, and files in those."""

import base64
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from shlex import join, quote
from typing import Any, TypeVar

from etcdlift.base import Refused
from etcdlift.hosts import Host
from etcdlift.spec.formats.container import Container, split_image
from etcdlift.spec.formats.spelling import split_pairs

T = TypeVar("T")
_PULL_LIMIT = 1800  # seconds
_LOOK_LIMIT = 15  # seconds for a registry to say whether it has a tag
_NO_SUCH_TAG = re.compile(r": not found$|manifest unknown", re.MULTILINE)
# Where containerd is unpacked, and sudo may not look.
_WIDER_PATH = 'env PATH="$PATH:/usr/local/bin:/opt/bin"'
_REGISTRIES = "--hosts-dir /etc/containerd/certs.d"
_CONFIG = "/etc/containerd/config.toml"
_NO_OTHER_MIRROR = r"^ *#|= *.(/etc/containerd/certs.d)?. *$"
_NAMESPACE = "io.kubernetes.pod.namespace"
# Copies a file from the mounted image at $root. A link must not lead to a file of the host.
_TAKE_MOUNTED = """take() {
  from=$1
  for _ in 1 2 3 4 5 6 7 8; do
    to=$(readlink -- "$root$from") || break
    case $to in /*) from=$to;; *) from=${from%/*}/$to;; esac
  done
  case $(readlink -f -- "$root$from") in "$(readlink -f -- "$root")"/*) ;; *) return 1;; esac
  test -f "$root$from" && cp -- "$root$from" "$2"
}"""


@dataclass(frozen=True)
class Instance:
    """A container that the engine has made, and that may have ended."""

    id: str
    pid: int | None  # None unless it runs
    image_id: str
    created: str
    labels: dict[str, str]


class Engine(ABC):
    """A container engine on one host. `words` are its program and its own options."""

    def __init__(self, host: Host, words: Sequence[str]) -> None:
        self.host = host
        self.command = join(words)

    @abstractmethod
    def image_id(self, image: str) -> str | None:
        """Returns what the name stands for now, or None if the host does not have it."""

    @abstractmethod
    def images(self) -> list[str]: ...

    @abstractmethod
    def opening(self, image: str) -> str:
        """Returns a script that defines `take PATH COPY` for the image, and `close`. It needs $work."""

    @abstractmethod
    def in_namespace(self, namespace: str, name: str) -> list[Instance]:
        """Returns at least the kubelet's containers of that namespace whose pod's name begins with `name`."""

    def log_script(self, instance: Instance, lines: int) -> str:
        return f"{self.command} logs --tail {lines} {quote(instance.id)} 2>&1"

    def tag_command(self, image_id: str, image: str) -> str:
        return f"{self.command} tag {image_id} {quote(image)}"

    def pull_command(self, image: str) -> str:
        return f"{self.command} pull {quote(image)}"

    def manifest_command(self, image: str) -> str | None:
        """Returns a command that reads the image's manifest from its registry, and stores nothing.

        docker has none to go by: its `manifest inspect` also denies images that it can pull.
        """
        return None

    def registry_lacks(self, image: str) -> bool:
        """Returns whether the registry says so. One that cannot be asked may still serve a pull."""
        if not (command := self.manifest_command(image)):
            return False
        script = f"timeout {_LOOK_LIMIT} {command} >/dev/null"
        result = self.host.run(script, f"look for {image}", check=False)
        return not result.ok and bool(_NO_SUCH_TAG.search(result.stderr))

    def pull(self, image: str, advice: str) -> str:
        """Returns the image's id. One that the host has is not pulled again, since its tag might move."""
        if image_id := self.image_id(image):
            return image_id
        script = f"{{ {self.pull_command(image)}; }} >/dev/null"
        result = self.host.change(script, f"pull {image}", check=False, timeout=_PULL_LIMIT)
        if not (image_id := self.image_id(image)):
            what = f"could not pull {image}: {result.stderr[-500:]}"
            raise Refused(what, host=self.host.name, advice=advice)
        return image_id

    def _ask(self, script: str, read: Callable[[str], T]) -> T:
        """Raises Refused unless the engine answers, and `read` understands it."""
        result = self.host.run(script, "ask the container engine", check=False, timeout=60)
        said = result.cause[-500:]
        try:
            if result.ok:
                return read(result.text)
        except (LookupError, TypeError, ValueError):
            said = "its answer is not understood"
        advice = "start the container engine, and let the SSH account use it"
        raise Refused(f"cannot ask `{self.command}`: {said}", host=self.host.name, advice=advice)


class Docker(Engine):
    def image_id(self, image: str) -> str | None:
        script = _unless_absent(f"{self.command} inspect --type image -f '{{{{.Id}}}}' {quote(image)}")
        return self._ask(script, _bare) or None

    def images(self) -> list[str]:
        return self._ask(f"{self.command} images --format '{{{{.Repository}}}}:{{{{.Tag}}}}'", str.split)

    def opening(self, image: str) -> str:
        return f"""made=$({self.command} create --net=none --entrypoint /none {quote(image)}) || exit
close() {{ {self.command} rm -v "$made" >/dev/null; }}
take() {{ {self.command} cp -L "$made:$1" "$2" 2>/dev/null && test -f "$2"; }}"""

    def in_namespace(self, namespace: str, name: str) -> list[Instance]:
        listing = f"{self.command} ps -aq --filter {quote(f'label={_NAMESPACE}={namespace}')}"
        return self._inspect(listing, lambda containers: list(map(_instance, containers)))

    def instance_of(self, container: Container) -> Instance | None:
        """Returns the running container of that name or, if it has none, with that repository and volumes."""
        listing = f"echo {quote(container.name)}" if container.name else f"{self.command} ps -q"

        def is_it(found: Any) -> bool:
            repository, _ = split_image(found["Config"]["Image"])
            wanted, _ = split_image(container.image)
            alike = repository.endswith(wanted) and _volumes(found).items() >= container.volumes.items()
            return bool(found["State"]["Running"] and (container.name or alike))

        return self._inspect(listing, lambda found: next(map(_instance, filter(is_it, found)), None))

    def stored(self, name: str, engine: tuple[str, ...]) -> tuple[Container, list[str]] | None:
        """Returns a container that was made once and for all, and its command."""

        def read(found: Any) -> tuple[Container, list[str]]:
            network = found["HostConfig"]
            bindings = (network.get("PortBindings") or {}).items()
            ports = {port.partition("/")[0]: bound[0]["HostPort"] for port, bound in bindings if bound}
            container = Container(
                engine,
                name,
                found["Image"],  # by its id, since no tag moves under it
                environment=split_pairs(found["Config"]["Env"] or ()),
                volumes=_volumes(found),
                published=None if network["NetworkMode"] == "host" else ports,
                folder=found["Config"]["WorkingDir"] or None,
            )
            return container, [found["Path"], *[w for w in found["Args"] or () if w != found["Path"]]]

        return self._inspect(f"echo {quote(name)}", lambda containers: next(map(read, containers), None))

    def volume(self, name: str) -> str | None:
        """Returns the folder of a named volume."""
        script = _unless_absent(f"{self.command} volume inspect -f '{{{{.Mountpoint}}}}' {quote(name)}")
        return self._ask(script, str) or None

    def stop(self, instance: Instance) -> None:
        self.host.change(f"{self.command} stop {quote(instance.id)}", "stop the container", check=False)

    def _inspect(self, listing: str, read: Callable[[list[Any]], T]) -> T:
        """Gives `read` the description of each container whose id or name the script `listing` prints."""
        one = _unless_absent(f'{self.command} inspect --type container "$id"')
        script = f"ids=$({listing}) || exit; for id in $ids; do {one}; done"
        return self._ask(script, lambda text: read(list(chain.from_iterable(_documents(text)))))


class Podman(Docker):
    def manifest_command(self, image: str) -> str:
        return f"{self.command} manifest inspect {quote(image)}"

    def opening(self, image: str) -> str:
        return f"""root=$({self.command} image mount {quote(image)}) || exit
close() {{ {self.command} image unmount {quote(image)} >/dev/null; }}\n{_TAKE_MOUNTED}"""


class Containerd(Engine):
    """Through ctr, which comes with containerd, in the kubelet's namespace."""

    def __init__(self, host: Host, socket: str) -> None:
        super().__init__(host, ["ctr", "-a", socket, "-n", "k8s.io"])
        self.command = f"{_WIDER_PATH} {self.command}"
        self._crictl = f"{_WIDER_PATH} crictl -r {quote(f'unix://{socket}')}"

    def _digests(self) -> dict[str, str]:
        def read(text: str) -> dict[str, str]:
            return {words[0]: words[2] for words in map(str.split, text.splitlines()[1:])}

        return self._ask(f"{self.command} images ls", read)

    def image_id(self, image: str) -> str | None:
        digests = self._digests()
        if not (digest := digests.get(_in_full(image))):
            return None
        ids = [name for name, own in digests.items() if own == digest and name.startswith("sha256:")]
        return _bare(next(iter(ids), digest))

    def images(self) -> list[str]:
        return list(self._digests())

    def opening(self, image: str) -> str:
        return f"""root=$work/root; mkdir "$root"
{self.command} images mount {quote(_in_full(image))} "$root" >/dev/null || exit
close() {{ {self.command} images unmount --rm "$root" >/dev/null; }}\n{_TAKE_MOUNTED}"""

    def tag_command(self, image_id: str, image: str) -> str:
        return f"{self.command} images tag --force sha256:{image_id} {quote(_in_full(image))}"

    def pull_command(self, image: str) -> str:
        """crictl pulls as the kubelet does, with all of containerd's mirrors and logins."""
        by_ctr = f"{self.command} images pull {_REGISTRIES} {quote(_in_full(image))}"
        return f"{self._crictl} pull {quote(image)} 2>/dev/null || {by_ctr}"

    def manifest_command(self, image: str) -> str | None:
        """ctr does not see mirrors that containerd's own config names, which may have other tags."""
        others = f"grep -E 'endpoint *=|config_path *=' {_CONFIG} | grep -qvE {quote(_NO_OTHER_MIRROR)}"
        if self.host.run(others, "look for mirrors", check=False).ok:
            return None
        return f"{self.command} content fetch-object {_REGISTRIES} {quote(_in_full(image))}"

    def in_namespace(self, namespace: str, name: str) -> list[Instance]:
        match = f'labels."{_NAMESPACE}"=={json.dumps(namespace)},labels."io.kubernetes.pod.name"~='
        one = _unless_absent(f'{self.command} containers info "$id"')
        script = f"""ids=$({self.command} containers ls -q {quote(match + json.dumps(f"^{name}"))}) || exit
for id in $ids; do {one}; done; echo; echo =; {self.command} tasks ls"""

        def read(text: str) -> list[Instance]:
            containers, _, tasks = f"\n{text}".rpartition("\n=\n")
            rows = map(str.split, tasks.splitlines()[1:])
            pids = {task: int(pid) for task, pid, state in rows if state != "STOPPED"}
            return [_from_ctr(found, pids.get(found["ID"])) for found in _documents(containers)]

        return self._ask(script, read)

    def log_script(self, instance: Instance, lines: int) -> str:
        pod = "_".join(instance.labels[f"io.kubernetes.pod.{part}"] for part in ("namespace", "name", "uid"))
        folder = quote(f"/var/log/pods/{pod}/{instance.labels['io.kubernetes.container.name']}")
        return f"cd {folder} && tail -n {lines} \"$(ls -t -- *.log | head -n 1)\" | cut -d' ' -f4-"


def engine_for(host: Host, words: Sequence[str]) -> Docker:
    """Returns docker or podman, whichever a command that begins with these words runs."""
    return (Podman if words[0].endswith("podman") else Docker)(host, words)


def _unless_absent(command: str) -> str:
    """Returns a script that takes it for no fault if the engine does not know the object."""
    absent = '*[Nn]"o such "[iIcCoOvV]* | *": not found"* | *"not known"*'
    absent += ' | *"no container with"*'
    return f"""{{ said=$({command} 2>&1 >&3) || case $said in
*.sock*) echo "$said" >&2; exit 1;; {absent}) ;; *) echo "$said" >&2; exit 1;; esac; }} 3>&1"""


def _documents(text: str) -> list[Any]:
    found = []
    decoder = json.JSONDecoder()
    while text := text.lstrip():
        document, end = decoder.raw_decode(text)
        found.append(document)
        text = text[end:]
    return found


def _instance(found: Any) -> Instance:
    pid = found["State"]["Pid"] if found["State"]["Running"] else None
    labels = found["Config"]["Labels"] or {}
    return Instance(found["Id"], pid, _bare(found["Image"]), found["Created"], labels)


def _volumes(found: Any) -> dict[str, str]:
    return {mount["Destination"].rstrip("/"): mount["Source"].rstrip("/") for mount in found["Mounts"] or ()}


def _from_ctr(found: Any, pid: int | None) -> Instance:
    image_id = ""
    if found["Labels"].get("io.cri-containerd.kind") != "sandbox":
        stored = found["Extensions"]["io.cri-containerd.container.metadata"]
        image_id = _bare(json.loads(base64.b64decode(stored["value"]))["Metadata"]["ImageRef"])
    return Instance(found["ID"], pid, image_id, found["CreatedAt"], found["Labels"])


def _bare(image_id: str) -> str:
    if not re.fullmatch(r"(sha256:)?[0-9a-f]{64}|", image_id):
        raise ValueError(image_id)
    return image_id.removeprefix("sha256:")


def _in_full(image: str) -> str:
    """Returns the name as containerd keeps it: with its registry, and with a tag or else a digest."""
    repository, tag = split_image(image)
    digest = image.partition("@")[2]
    first, slash, _ = repository.partition("/")
    if not (slash and (re.search("[.:]", first) or first == "localhost")):
        repository = f"docker.io/{repository}"
    repository = re.sub(r"^docker\.io/(?=[^/]+$)", "docker.io/library/", repository)
    return f"{repository}@{digest}" if digest else f"{repository}:{tag or 'latest'}"
