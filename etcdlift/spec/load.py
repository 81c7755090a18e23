"""Reads a cluster file, and tells whether a cluster is given by a file or by a block."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from etcdlift.base import BadFile
from etcdlift.spec.binaries import BinarySource
from etcdlift.spec.cluster import BackupSpec, ClusterSpec
from etcdlift.spec.extends import Layer, layer_of, merged, read_layers
from etcdlift.spec.formats.yaml_model import Location, validate_value
from etcdlift.spec.formats.yaml_text import Node
from etcdlift.spec.hooks import Hooks
from etcdlift.spec.hosts import HostSpec, Ssh
from etcdlift.spec.schedules import UpgradeWindow

FORMAT = 2
_CONTROL_MACHINE_PATHS: dict[type[BaseModel], tuple[str, ...]] = {
    ClusterSpec: ("state_dir",),
    Ssh: ("identity_file", "config_file", "known_hosts"),
    BackupSpec: ("url",),
    BinarySource: ("folder",),
    Hooks: ("folder",),
    UpgradeWindow: ("plan",),
}
M = TypeVar("M", bound=BaseModel)


def load_cluster(path: Path) -> ClusterSpec:
    """Reads and validates a cluster file of any format so far. Raises BadFile with each fault's line."""
    layers = read_layers(path)
    for layer in layers:
        _migrate(layer.root, str(layer.path))

    def file_of(location: Location) -> tuple[str, Node]:
        layer = layer_of(layers, location)
        return str(layer.path), layer.root

    spec = validate_value(ClusterSpec, merged(layers), file_of)
    if spec.hooks.listed and not spec.hooks.folder:
        spec = spec.model_copy(update={"hooks": spec.hooks.model_copy(update={"folder": "."})})
    return _with_absolute_paths(spec, layers, ())


def _migrate(root: Node, source: str) -> None:
    """Brings the file's values to the current format. No other code knows of an older one."""
    if "format" not in root.pairs:
        return
    _, node = root.pairs["format"]
    if isinstance(node.value, float) and node.value > FORMAT:
        cause = f"this file has format {node.text}, and this etcdlift reads format {FORMAT}"
        raise BadFile(source, node.line, cause, advice="install a newer etcdlift")
    if node.value in (1, "1", FORMAT, str(FORMAT)):
        root.value["format"] = FORMAT  # format 2 only added keys


def _with_absolute_paths(section: M, layers: list[Layer], location: Location) -> M:
    """Makes the control machine's paths absolute, each from the file that gives it."""
    changes: dict[str, Any] = {}
    for name in section.model_fields_set:
        value = getattr(section, name)
        here = (*location, name)
        if isinstance(value, BaseModel):
            changes[name] = _with_absolute_paths(value, layers, here)
        elif isinstance(value, list):
            changes[name] = [
                _with_absolute_paths(v, layers, (*here, 0)) if isinstance(v, BaseModel) else v for v in value
            ]
        elif name in _CONTROL_MACHINE_PATHS.get(type(section), ()) and value and "://" not in str(value):
            folder = layer_of(layers, here).path.absolute().parent
            changes[name] = type(value)(os.path.normpath(folder / os.path.expanduser(value)))
    return section.model_copy(update=changes)


def is_block_name(cluster: str) -> bool:
    """Returns whether CLUSTER names a block. A file wins over a block of the same name."""
    return bool(re.fullmatch(r"[a-z0-9-]+", cluster)) and not Path(cluster).is_file()


def slug(text: str) -> str:
    """Returns the text in the only characters that Prefect allows in the name of a block or an artifact."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def ssh_blocks(spec: ClusterSpec) -> set[str]:
    """Returns the names of the SSH credentials blocks that the cluster or one of its hosts uses."""
    hosts: list[HostSpec] = [*spec.etcd_hosts, *spec.new_etcd_hosts, *spec.client_hosts, *spec.node_hosts]
    return {name for ssh in (spec.ssh, *(host.ssh for host in hosts)) if (name := ssh.credentials)}


def uses_blocks(spec: ClusterSpec) -> bool:
    """Returns whether the cluster file refers to a saved block, which only Prefect can load."""
    return bool(ssh_blocks(spec) or spec.etcd.credentials or spec.backup.store)
