"""kube-apiserver."""

from etcdlift.migration.client_config import Setting
from etcdlift.migration.profile import Profile, Rule
from etcdlift.spec.migration import TtlRule


def expiring(prefix: str, event_ttl: Setting) -> tuple[Rule, ...]:
    """The keys that any API server gives a TTL."""
    return (
        event_ttl.rule(f"{prefix}/events", absent=3600),
        Rule(TtlRule(prefix=f"{prefix}/masterleases", ttl=10), "defaulted: no setting controls it", None),
    )


PROFILE = Profile()
