"""A Patroni config that is a directory, whose files each change what the earlier ones say."""

import json
from typing import Any

from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.profiles._config import YamlConfig


def merge(parts: list[ConfigFile]) -> str:
    """Returns the settings that Patroni ends up with, as JSON."""
    merged: dict[str, Any] = {}
    for part in parts:
        merged = _overlaid(merged, YamlConfig(part).get().value)
    return json.dumps(merged, ensure_ascii=False)


def _overlaid(earlier: Any, later: Any) -> Any:
    """Mappings are merged key by key, a null removes its key, and any other value replaces the earlier."""
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    merged = earlier | {name: _overlaid(earlier.get(name), value) for name, value in later.items()}
    return {name: value for name, value in merged.items() if value is not None}
