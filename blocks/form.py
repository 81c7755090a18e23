"""The cluster block's form in Prefect's UI.

Drawn from the whole schema, it would have a field for every setting of every host. So each section is one
JSON editor, which holds only what was given.
"""

from typing import Any

from etcdlift.spec.cluster import PROFILE_NAMES, ClusterSpec

_SECTIONS = {
    "ssh": ("SSH", '{"user": "admin"}'),
    "etcd": ("etcd", '{"hosts": ["etcd1", "etcd2", "etcd3"]}'),
    "masters": ("Masters", '{"hosts": ["master1"]}'),
    "clients": ("Clients", '{"hosts": ["db1"]}'),
    "applications": ("Applications", '[{"name": "db", "profile": "patroni", "hosts": ["db1"]}]'),
    "nodes": ("Nodes", '{"hosts": ["node1"]}'),
    "migration": ("Migration", '{"prefixes": [{"prefix": "/calico", "policy": "leave"}]}'),
    "backup": ("Backups", '{"keep": 14}'),
    "binaries": ("Binaries", '{"folder": "/srv/etcd-releases"}'),
    "health": ("Health policy", '{"maxAttempts": 2}'),
    "schedules": ("Schedules", '{"health": "5m", "backup": "0 2 * * *"}'),
    "labels": ("Labels", '{"site": "east"}'),
    "hooks": ("Hooks", '{"before_outage": "/usr/local/bin/drain", "after_outage": "/usr/local/bin/undrain"}'),
}
SECTIONS = tuple(_SECTIONS)
LATER_SECTIONS = {"labels", "hooks"}  # a block that lacks just these was saved before they existed
_OTHERS: dict[str, dict[str, Any]] = {
    "profile": {"description": f"The application: {', '.join(PROFILE_NAMES)}, or another package's profile."},
    "waive": {"title": "Waived checks"},
    "state_dir": {"title": "State directory", "type": "string"},
    "lock_timeout": {"title": "Lock timeout", "type": "string", "default": "1m"},
    "overrides": {"default": []},
}
_SERVED = " `etcdlift serve` follows an edit within 10 s. Work pools have schedules of their own."


def empty(section: str) -> object:
    return [] if section == "applications" else {}


def flattened(schema: dict[str, Any]) -> dict[str, Any]:
    """Returns the block's JSON schema with no nested field."""
    for name, field in schema["properties"].items():
        if name in _SECTIONS:
            title, example = _SECTIONS[name]
            own = ClusterSpec.model_fields[name].description
            about = f"{own}{_SERVED if name == 'schedules' else ''} For example: {example}"
            place = field["position"]
            field = {"title": title, "description": about, "default": empty(name), "position": place}
        schema["properties"][name] = {k: v for k, v in field.items() if k != "anyOf"} | _OTHERS.get(name, {})
    return {key: value for key, value in schema.items() if key != "definitions"}
