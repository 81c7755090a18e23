"""Keeps what hosts and groups override through a saved block.

A block that an earlier release saved has every field, so a stored default does not show that somebody chose
it. Such a block therefore lists what was chosen, as paths such as `etcd/hosts/etcd3/ssh/sudo`.
"""

from collections.abc import Collection, Iterator
from typing import Any

from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.hosts import HOST_LISTS, HostSettings, given

_GROUPS = ("etcd", "masters", "clients", "nodes")


def list_overrides(spec: ClusterSpec) -> list[str]:
    """Returns the path of each setting that a host gives, and of each SSH setting that a group gives."""
    paths = []
    for name, group in _groups(spec).items():
        paths += [f"{name}/ssh/{key}" for key in given(group.ssh)]
        for kind, host in _hosts(group):
            for key, value in given(host).items():
                place = f"{name}/{kind}/{host.name}/{key}"
                if isinstance(value, dict):
                    paths += [f"{place}/{inner}" for inner in value]
                elif key not in ("name", "address"):
                    paths.append(place)
    return paths


def groups_as_given(spec: ClusterSpec, overrides: Collection[str]) -> dict[str, object]:
    """Returns the fields that hold groups, in which a default that was only filled in counts as left out."""
    groups: dict[str, object] = {}
    for name, group in _groups(spec).items():
        fields = _as_given(group, name, overrides)
        for kind, host in _hosts(group):
            fields.setdefault(kind, []).append(_as_given(host, f"{name}/{kind}/{host.name}", overrides))
        groups[name] = type(group).model_validate(fields)
    applications = [groups.pop(name) for name in list(groups) if name not in _GROUPS]
    return groups | {"applications": applications}


def looks_filled_in(spec: ClusterSpec) -> bool:
    """Returns whether a host or a group gives so much that it needs the list."""
    groups = _groups(spec).values()
    return any(map(_is_filled_in, [*groups, *(host for group in groups for _, host in _hosts(group))]))


def _groups(spec: ClusterSpec) -> dict[str, HostSettings]:
    applications = {f"applications/{application.name}": application for application in spec.applications}
    return {name: getattr(spec, name) for name in _GROUPS} | applications


def _hosts(group: HostSettings) -> Iterator[tuple[str, Any]]:
    return ((kind, host) for kind in HOST_LISTS for host in getattr(group, kind, ()))


def _as_given(section: HostSettings, place: str, overrides: Collection[str]) -> dict[str, Any]:
    if not _is_filled_in(section):
        return given(section)
    fields = section.model_dump(exclude_defaults=True, exclude=set(HOST_LISTS))
    for key, value in given(section).items():
        if not isinstance(value, dict):
            fields |= {key: value} if f"{place}/{key}" in overrides else {}
        elif listed := {inner: value[inner] for inner in value if f"{place}/{key}/{inner}" in overrides}:
            fields[key] = fields.get(key, {}) | listed
        elif key == "service_manager" and key in fields:
            fields[key]["kind"] = value["kind"]  # in a block with no list, it has always replaced the group's
    return fields


def _is_filled_in(section: HostSettings) -> bool:
    """Returns whether Prefect has filled in the defaults: nobody types out all of these."""
    return (
        "state_dir" in section.model_fields_set
        and {"connect_timeout", "command_timeout"} <= section.ssh.model_fields_set
        and {"kind", "supervisorctl"} <= section.service_manager.model_fields_set
    )
