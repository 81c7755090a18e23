"""When served flows run by themselves."""

from etcdlift.spec.base import Section


class Schedules(Section):
    """When served flows run by themselves."""
