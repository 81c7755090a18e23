"""Any application that keeps its key layout on v3."""

from etcdlift.cluster.profile import Profile

PROFILE = Profile(advice="etcdlift rewrites no client config here: move each client to the v3 API yourself.")
