"""When a host counts as unhealthy."""

from etcdlift.spec.base import Duration, Section


class HealthPolicy(Section):
    """When a host counts as unhealthy."""

    nodeStartupTimeout: Duration = 600
    """How long a service may take to come up. 0 means no limit."""
