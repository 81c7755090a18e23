"""One module or package for each application, named in `spec.cluster.PROFILE_NAMES`. It declares `PROFILE`.

A module whose name starts with an underscore is a helper.
"""

import importlib

from etcdlift.cluster.profile import Profile


def load_profile(name: str) -> Profile:
    profile: Profile = importlib.import_module(f"{__name__}.{name}").PROFILE
    return profile
