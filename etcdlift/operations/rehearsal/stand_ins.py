"""The clients of a copy. Each has its real config, which is read and rewritten, and never acted on.

A service is only a file that says whether it is stopped, and no command from the cluster file is run.
"""

import dataclasses
import shutil
from pathlib import Path
from shlex import quote
from typing import Any

from etcdlift.cluster.profile import Profile
from etcdlift.cluster.profiles import load_profile
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.backup.take import config_name
from etcdlift.spec.hosts import ClientHost

_WORK_ON_TEXT_ALONE = ("layout", "merge_parts", "to_v3", "to_json", "to_protobuf")


def offline_profile(name: str) -> Profile:
    """Returns the profile without any function that could follow an address in a client's config."""
    profile = load_profile(name)
    fields = (field.name for field in dataclasses.fields(profile) if field.name not in _WORK_ON_TEXT_ALONE)
    dropped: dict[str, Any] = {name: None for name in fields if callable(getattr(profile, name))}
    return dataclasses.replace(profile, **dropped)


def stand_in(real: ClientHost, profile: str, backup: Fetched, root: Path) -> dict[str, Any] | None:
    """Returns a client's entry in the copy's cluster file, or None if the backup lacks its config."""
    root.mkdir(parents=True, exist_ok=True)
    stopped = f"{quote(str(root))}/stopped-{{service}}"
    commands = {"start": f"rm -f {stopped}", "stop": f"touch {stopped}", "status": f"test ! -e {stopped}"}
    entry = {
        "name": real.name,
        "services": real.services,
        "service_manager": {"kind": "commands", **commands},
        "state_dir": str(root / "var/lib/etcdlift"),
        "switch": {"to_v3": "true", "to_v2": "true"} if real.switch else None,
    }
    if not (usual := load_profile(profile).config_paths):
        return entry
    then = backup.manifest.client_configs.get(real.name)
    for path in filter(None, [real.config, then] if real.config else [*usual, then]):
        if (saved := backup.folder / config_name(real.name, path)).exists():
            files = backup.folder / "configs" / real.name
            shutil.copytree(files, root, dirs_exist_ok=True)
            return entry | {"config": str(root / saved.relative_to(files))}
    return None
