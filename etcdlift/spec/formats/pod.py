"""A pod's manifest: what its main container runs, and edits that leave every other line as it was."""

import json
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etcdlift.base import BadFile
from etcdlift.spec.formats.container import Container, is_etcd, split_image
from etcdlift.spec.formats.shell_script import SHELLS, UNKNOWN, Line, ReadVariables, read_script, with_words
from etcdlift.spec.formats.spelling import argument_changes, from_arguments
from etcdlift.spec.formats.text_file import BOM
from etcdlift.spec.formats.yaml_edit import append_item, remove_item, replace_scalar
from etcdlift.spec.formats.yaml_text import Node, parse_tree

_PROBES = ("livenessProbe", "startupProbe", "readinessProbe")
_LISTS = ("command", "args")


@dataclass(frozen=True)
class EtcdCall:
    """The command with which a pod's container runs etcd."""

    program: str
    arguments: tuple[str, ...]
    line: Line | None = None  # where a shell in the container runs it


class Pod:
    """The main container is the one that runs etcd, or else the first."""

    def __init__(self, text: str, source: str, root: Node) -> None:
        self.text = text
        self.source = source
        self._root = root
        try:
            metadata = root.value.get("metadata") or {}
            spec = root.value["spec"]
            self.name = str(metadata.get("name", ""))
            self.namespace = str(metadata.get("namespace", "default"))
            self.uid = metadata.get("uid")
            self.is_kubeadms = (metadata.get("labels") or {}).get("tier") == "control-plane"
            containers = spec["containers"]
            self._index = next((at for at, each in enumerate(containers) if _etcd_in(each)), 0)
            self._main = containers[self._index]
            self.container = _container(spec, self._main)
            self.words = _words(self._main)
            probes = [self._main.get(name) or {} for name in _PROBES]
            self.probes = [list(map(str, words)) for words in map(_command_of, probes) if words]
            self.is_ended_if_unhealthy = any(map(_asks_for_health, probes[:2]))  # readiness ends nothing
        except (AttributeError, LookupError, TypeError):
            raise BadFile(source, None, "this pod's spec.containers is missing or malformed") from None

    def etcd(self, source: ReadVariables | None = None) -> EtcdCall | None:
        """Returns how the main container runs etcd, if it does. `source` reads what its script sources."""
        return _etcd_in(self._main, source)

    def line_of(self, flag: str) -> int | None:
        found = (n for n, line in enumerate(self.text.splitlines(), 1) if re.search(f"-{flag}[= ]", line))
        return next(found, None)

    def with_image(self, image: str) -> "Pod":
        return self._edited(lambda text, main: replace_scalar(text, main.pairs["image"][1], image))

    def with_settings(
        self, flags: Mapping[str, str], variables: Mapping[str, str], renamed: Mapping[str, str]
    ) -> "Pod":
        """Returns the pod with these flags for etcd, and with only these of its variables."""
        call = self.etcd()
        pod = self
        assert call
        changed, added = argument_changes(call.arguments, flags, renamed)
        if changed or added:
            pod = self._in_script(call, changed, added) if call.line else self._in_lists(call, changed, added)
        for at, entry in reversed(list(enumerate(self._main.get("env") or ()))):
            if entry["name"] not in variables:
                pod = pod._without_item("env", at)
        now = pod.etcd()
        if not now or from_arguments(now.arguments) != flags or pod.container.environment != variables:
            raise self._cannot_edit()
        return pod

    def _places(self) -> list[tuple[str, int]]:
        """Returns the list and the position of each of the main container's words."""
        return [(name, at) for name in _LISTS for at in range(len(self._main.get(name) or ()))]

    def _in_lists(self, call: EtcdCall, changed: Mapping[int, str | None], added: Sequence[str]) -> "Pod":
        places = self._places()
        if not places:  # arguments would take the place of the image's own command
            raise self._cannot_edit()
        pod = self
        skipped = len(places) - len(call.arguments)
        for word in added:
            pod = pod._with_item(places[-1][0], None, word)
        for position in sorted(changed, reverse=True):
            name, at = places[skipped + position]
            new = changed[position]
            pod = pod._without_item(name, at) if new is None else pod._with_item(name, at, new)
        return pod

    def _in_script(self, call: EtcdCall, changed: Mapping[int, str | None], added: Sequence[str]) -> "Pod":
        assert call.line
        name, at = self._places()[2]  # after `sh -c`
        skipped = len(call.line.words) - len(call.arguments)
        moved = {skipped + position: new for position, new in changed.items()}
        return self._with_item(name, at, with_words(self._main[name][at], call.line.words, moved, added))

    def _with_item(self, name: str, at: int | None, value: str) -> "Pod":
        if at is None:
            return self._edited(lambda text, main: append_item(text, main.pairs[name][1], value))
        return self._edited(lambda text, main: replace_scalar(text, main.pairs[name][1].items[at], value))

    def _without_item(self, name: str, at: int) -> "Pod":
        return self._edited(lambda text, main: remove_item(text, main.pairs[name][1], at))

    def _edited(self, edit: Callable[[str, Node], str]) -> "Pod":
        """Raises BadFile unless all but the main container's image, words and variables stay the same."""
        bom = BOM if self.text.startswith(BOM) else ""
        try:
            main = self._root.pairs["spec"][1].pairs["containers"][1].items[self._index]
            pod = read_pod(bom + edit(self.text.removeprefix(BOM), main), self.source)
        except (LookupError, BadFile):  # an alias stands for it
            pod = None
        if not pod or pod._rest() != self._rest():
            raise self._cannot_edit()
        return pod

    def _rest(self) -> Any:
        document = json.loads(json.dumps(self._root.value))
        for key in ("image", "env", *_LISTS):
            document["spec"]["containers"][self._index].pop(key, None)
        return document

    def _cannot_edit(self) -> BadFile:
        advice = "write out `command` as a list of etcd and its flags, without anchors, aliases or variables"
        cause = "etcd's container cannot be changed as it is written"
        return BadFile(self.source, None, cause, advice=advice)


def read_pod(text: str, source: str) -> Pod | None:
    """Returns None for a YAML or JSON document that is no pod."""
    root = parse_tree(text, source)
    is_pod = isinstance(root.value, dict) and root.value.get("kind") == "Pod"
    return Pod(text, source, root) if is_pod else None


def _command_of(probe: Mapping[str, Any]) -> Any:
    return (probe.get("exec") or {}).get("command") or ()


def _asks_for_health(probe: Mapping[str, Any]) -> bool:
    asked = [(probe.get("httpGet") or {}).get("path"), *_command_of(probe)]
    return any(re.search(r"\bhealth\b", str(word)) for word in asked)


def _environment(container: Mapping[str, Any]) -> dict[str, str]:
    known: dict[str, str] = {}
    for entry in container.get("env") or ():
        value = "" if entry.get("value") is None else str(entry["value"])
        known[entry["name"]] = f"{UNKNOWN}valueFrom" if "valueFrom" in entry else _expanded(value, known)
    return known


def _expanded(word: str, variables: Mapping[str, str]) -> str:
    """Fills in $(NAME), as the kubelet does."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", word)


def _words(container: Mapping[str, Any]) -> list[str]:
    variables = _environment(container)
    return [_expanded(str(word), variables) for name in _LISTS for word in container.get(name) or ()]


def _etcd_in(container: Mapping[str, Any], source: ReadVariables | None = None) -> EtcdCall | None:
    words = _words(container)
    if not container.get("command") and (not words or words[0].startswith("-")):
        names = (str(container.get("name")), split_image(str(container.get("image")))[0])
        return EtcdCall("etcd", tuple(words)) if any(map(is_etcd, names)) else None
    if is_etcd(words[0]):
        return EtcdCall(words[0], tuple(words[1:]))
    if posixpath.basename(words[0]) in SHELLS and len(words) == 3 and re.fullmatch(r"-\w*c", words[1]):
        lines = [n for n in read_script(words[2], _environment(container), (), source) if is_etcd(n.argv[0])]
        if len(lines) == 1:
            return EtcdCall(lines[0].argv[0], tuple(lines[0].argv[1:]), lines[0])
    return None


def _container(spec: Mapping[str, Any], main: Mapping[str, Any]) -> Container:
    paths = {
        each["name"]: each["hostPath"]["path"] for each in spec.get("volumes") or () if "hostPath" in each
    }
    volumes = {
        mount["mountPath"].rstrip("/"): posixpath.join(paths[name], mount.get("subPath", "")).rstrip("/")
        for mount in main.get("volumeMounts") or ()
        if (name := mount["name"]) in paths
    }
    ports = {str(p["containerPort"]): str(p["hostPort"]) for p in main.get("ports") or () if "hostPort" in p}
    return Container(
        engine=(),
        name=str(main.get("name", "")),
        image=str(main.get("image", "")),
        environment=_environment(main),
        volumes=volumes,
        published=None if spec.get("hostNetwork") else ports,
        folder=main.get("workingDir"),
    )
