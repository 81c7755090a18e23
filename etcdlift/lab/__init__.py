"""A real etcd cluster on loopback, each member behind its own sshd and supervisord."""

from etcdlift.lab.host import LabHost
from etcdlift.lab.lab import Lab
from etcdlift.lab.options import LabOptions

__all__ = ["Lab", "LabHost", "LabOptions"]
