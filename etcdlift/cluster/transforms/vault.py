"""Vault's v2 backend puts `.` before an entry's name and `_` before a lock's, and stores base64."""

import base64

from etcdlift.cluster.transform import Transform


def _key_to_v3(path: str) -> str | None:
    folder, _, name = path.rpartition("/")
    if name.startswith("."):
        return f"{folder}/{name[1:]}"
    if folder.rpartition("/")[2].startswith("_"):
        return None
    raise ValueError("neither an entry nor a lock")


def _key_to_v2(key: str) -> str:
    folder, _, name = key.rpartition("/")
    return f"{folder}/.{name}"


TRANSFORM = Transform(
    key_to_v3=_key_to_v3,
    key_to_v2=_key_to_v2,
    value_to_v3=lambda path, value: base64.b64decode(value, validate=True),
    value_to_v2=lambda path, value: base64.b64encode(value),
    is_lock=lambda key, lease: key.endswith(f"/{lease:x}"),  # in v3, a lock is named after its lease
)
