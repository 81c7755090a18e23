"""Application profiles. Each module here declares one, as `PROFILE`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from etcdlift.migration.profile import Profile


def profile_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def load_profile(name: str) -> "Profile":
    profile: Profile = importlib.import_module(f"{__name__}.{name}").PROFILE
    return profile
