"""A cluster file together with the shared files that it extends."""

import os
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

from etcdlift.base import BadFile
from etcdlift.spec.formats.yaml_model import Location, read_tree, require_mapping
from etcdlift.spec.formats.yaml_text import Node

MOST_SHARED = 5
# These are true of one cluster only, and some commands edit them in the cluster's own file.
_OWN = (("name",), ("etcd", "hosts"), ("etcd", "new_hosts"), ("migration", "no_clients"))
_STANDS_ALONE = {"kind", "command"}  # a mapping with such a key takes nothing from the shared one


@dataclass(frozen=True)
class Layer:
    path: Path
    root: Node

    @classmethod
    def read(cls, path: Path) -> Self:
        root = read_tree(path)
        require_mapping(root, str(path))
        return cls(path, root)

    @property
    def extended(self) -> Path | None:
        """The file that this one extends."""
        line, node = self.root.entries().get("extends", (0, None))
        if not node or node.value is None:
            return None
        if not (isinstance(node.value, str) and node.value and node.value.isprintable()):
            raise BadFile(str(self.path), line, "extends: must be the path of one file")
        return self.path.parent / os.path.expanduser(node.value)

    def depth_of(self, location: Location) -> int:
        """Returns for how many of the location's keys this file has a value. A list counts as one value."""
        value = self.root.value
        depth = 0
        for key in takewhile(lambda step: isinstance(step, str), location):
            if not isinstance(value, dict) or value.get(key) is None:
                break
            value = value[key]
            depth += 1
        return depth


def read_layers(path: Path) -> list[Layer]:
    """Returns the file itself, then the one that it extends, and so on."""
    layers = [Layer.read(path)]
    while shared := layers[-1].extended:
        source = str(layers[-1].path)
        if any(os.path.realpath(shared) == os.path.realpath(layer.path) for layer in layers):
            raise BadFile(source, None, f"it extends {shared}, which leads back to it")
        if len(layers) > MOST_SHARED:
            raise BadFile(source, None, f"`extends` leads through more than the limit of {MOST_SHARED} files")
        layers.append(Layer.read(shared))
        for keys in _OWN:
            if layers[-1].depth_of(keys) == len(keys):
                cause = f"a shared file cannot give `{'.'.join(keys)}`"
                raise BadFile(str(shared), None, cause, advice=f"move it to {path}")
    return layers


def merged(layers: list[Layer]) -> Any:
    """Returns the settings. Mappings are merged key by key, and a list replaces the shared one."""
    value = layers[-1].root.value
    for layer in reversed(layers[:-1]):
        value = _over(layer.root, value)
    return value


def _over(own: Node, shared: Any, key: str = "") -> Any:
    if own.value is None and not own.text:  # a key with nothing after it counts as left out
        return shared
    if not (isinstance(own.value, dict) and isinstance(shared, dict)):
        return own.value
    if _STANDS_ALONE & set(own.value) and key != "labels":
        return own.value
    return shared | {name: _over(node, shared.get(name), name) for name, (_, node) in own.entries().items()}


def layer_of(layers: list[Layer], location: Location) -> Layer:
    """Returns the file that gives this setting, or the nearest one above it."""
    return max(layers, key=lambda layer: layer.depth_of(location))
