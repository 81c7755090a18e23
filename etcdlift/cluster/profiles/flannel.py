"""flannel. A subnet keeps its remaining life, and one without a TTL is a reservation, so there is no rule."""

from etcdlift.cluster.client import Layout
from etcdlift.cluster.profile import Profile
from etcdlift.spec.migration import PrefixPolicy

PROFILE = Profile(
    layout=lambda _: Layout((PrefixPolicy(prefix="/coreos.com/network", policy="copy"),)),
    services=(("flanneld",), ("flannel",)),
    advice="flannel has no setting for the API: from the cut-over on, run 0.18 or later, which uses v3.",
)
