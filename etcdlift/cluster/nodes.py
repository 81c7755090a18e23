"""OpenShift nodes: which version each runs, and the settings that this version calls for."""

import re
from dataclasses import dataclass, field
from shlex import quote

from etcdlift.base import BadFile, Refused, Release
from etcdlift.hosts import Host
from etcdlift.hosts.files import Answer, FileEdit
from etcdlift.hosts.runtime.interface import Runtime
from etcdlift.hosts.runtime.services import service_on
from etcdlift.spec.formats.yaml_edit import KeyPath, set_values
from etcdlift.spec.formats.yaml_text import read_yaml
from etcdlift.spec.hosts import NodeHost

_PREFIXES = ("origin", "atomic-openshift")
_OVERRIDES_SINCE = (3, 3)
_OVERRIDES = {
    "acceptContentTypes": "application/vnd.kubernetes.protobuf,application/json",
    "contentType": "application/vnd.kubernetes.protobuf",
    "burst": 200,
    "qps": 100,
}
_PRINTED = re.compile(r"^(?:openshift|origin|oc) +(\S+)", re.MULTILINE)
_IMAGE = re.compile(r"""^[\ufeff \t]*(?:export +)?IMAGE_VERSION *= *["']?([^"'\s]*)""", re.MULTILINE)
_CONFIG_MAP = re.compile(r"""^[\ufeff \t]*BOOTSTRAP_CONFIG_NAME *= *["']?([\w.-]+)""", re.MULTILINE)
_SYNCED_SINCE = (3, 10)


@dataclass(frozen=True)
class NodeFacts:
    version: Release  # in the 3.x numbering
    source: str
    config: str = field(repr=False)
    config_map: str | None = None  # the one from which the sync pod writes the config, if it is named

    @property
    def is_synced(self) -> bool:
        return bool(self.config_map) or self.version >= _SYNCED_SINCE


@dataclass(frozen=True)
class NodeEdit:
    edit: FileEdit
    service: Runtime


def openshift_release(text: str) -> Release | None:
    try:
        release = Release.parse(text)
    except Refused:
        return None
    return release._replace(major=3) if release.major == 1 else release  # Origin 1.3 is OpenShift 3.3


def read_node(host: Host, spec: NodeHost) -> NodeFacts:
    """Returns a node's version and config. Raises Refused, and does not guess, if the version is unknown."""
    # On a containerized host /usr/local/bin/openshift runs the image, which is slow: it comes last.
    first = spec.openshift_binary or (None if spec.containerized else "/usr/bin/openshift")
    last = None if spec.openshift_binary else "/usr/local/bin/openshift"
    services = _service_names(spec)
    services += [f"{p}-master{part}" for part in ("-controllers", "-api", "") for p in _PREFIXES]
    sysconfigs = [f"{spec.sysconfig_dir}/{service}" for service in services]
    script = "".join(f"file {quote(path)}\n" for path in (spec.config, *sysconfigs))
    if first:
        script += _ask_version(first)
    answer = Answer(host, script, "read the node's config and version")
    if spec.config not in answer.files:
        raise Refused(f"there is no file {spec.config}", host=host.name, advice="set the node's `config`")

    images = [(path, tags[-1]) for path in sysconfigs if (tags := _IMAGE.findall(answer.files.get(path, "")))]
    found = [(f"{first} version", _printed(answer))] if first else []
    if images:
        path, tag = images[0]
        found.insert(0 if spec.containerized else 1, (f"IMAGE_VERSION in {path}", openshift_release(tag)))
    if last and not any(release for _, release in found):
        found.append((f"{last} version", _printed(Answer(host, _ask_version(last), "ask for the version"))))
    maps = (name for path in sysconfigs for name in _CONFIG_MAP.findall(answer.files.get(path, "")))
    for source, release in found:
        if release:
            return NodeFacts(release, source, answer.files[spec.config], next(maps, None))
    tried = [source for source, _ in found] + ([] if images else [f"IMAGE_VERSION in {sysconfigs[0]}"])
    raise Refused(
        f"cannot tell this node's OpenShift version (tried: {'; '.join(tried)})",
        host=host.name,
        advice="set IMAGE_VERSION to a version such as v3.6.1, or the node's `openshift_binary`",
    )


def _ask_version(binary: str) -> str:
    return f"timeout 60 {quote(binary)} version 2>/dev/null </dev/null | emit version\n"


def _printed(answer: Answer) -> Release | None:
    said = _PRINTED.search(answer["version"])
    return openshift_release(said[1]) if said else None


def node_config(text: str, source: str, version: Release) -> str:
    """Returns the config that a fresh node of this version would have, keeping the operator's values."""
    document = read_yaml(text, source, last_wins=True)
    if not isinstance(document, dict) or document.get("kind", "NodeConfig") != "NodeConfig":
        advice = "set the node's `config` to its node-config.yaml"
        raise BadFile(source, 1, "this is not a node config", advice=advice)
    if version < _OVERRIDES_SINCE:
        return text
    values: dict[KeyPath, object] = {
        ("masterClientConnectionOverrides", key): value for key, value in _OVERRIDES.items()
    }
    return set_values(text, source, values, only_missing=True)


def node_edit(host: Host, spec: NodeHost, facts: NodeFacts) -> NodeEdit | None:
    """Returns the edit that removes the node's drift, unless it has none or the sync pod owns its config."""
    new = node_config(facts.config, f"{host.name}:{spec.config}", facts.version)
    if new == facts.config or facts.is_synced:
        return None
    return NodeEdit(FileEdit(host, spec.config, facts.config, new), node_service(host, spec))


def left_to_sync_pod(host: Host, spec: NodeHost, facts: NodeFacts) -> tuple[str, str] | None:
    """Returns what is left undone and its remedy, if the config lacks what only its ConfigMap can give."""
    source = f"{host.name}:{spec.config}"
    if not facts.is_synced or node_config(facts.config, source, facts.version) == facts.config:
        return None
    named = f"the ConfigMap {facts.config_map}" if facts.config_map else "its node group's ConfigMap"
    return (
        f"{spec.config} is left alone, since the sync pod writes it from {named}",
        f"complete masterClientConnectionOverrides ({', '.join(_OVERRIDES)}) with "
        f"`oc edit configmap {facts.config_map or 'NAME'} -n openshift-node`",
    )


def node_service(host: Host, spec: NodeHost) -> Runtime:
    for name in _service_names(spec):
        if (service := service_on(host, name)).exists():
            return service
    names = " or ".join(_service_names(spec))
    raise Refused(f"there is no service {names}", host=host.name, advice="set the node's `service`")


def _service_names(spec: NodeHost) -> list[str]:
    return [spec.service] if spec.service else [f"{prefix}-node" for prefix in _PREFIXES]
