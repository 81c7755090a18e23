"""One module or package for each application, named in `spec.cluster.PROFILE_NAMES`. It declares `PROFILE`.

A module whose name starts with an underscore is a helper.
"""

from etcdlift.cluster.profile import Profile
from etcdlift.cluster.profiles._guard import guarded
from etcdlift.spec.cluster import PROFILES


def load_profile(name: str) -> Profile:
    """Returns our profile of that name, or another package's."""
    offer = PROFILES.find(name)
    profile = PROFILES.load(name, Profile)
    return guarded(profile, f"the profile {name!r} of {offer.origin}") if offer.package else profile
