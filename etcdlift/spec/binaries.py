"""Where new etcd binaries come from."""

from etcdlift.spec.base import Section


class BinarySource(Section):
    """Where new etcd binaries come from."""
