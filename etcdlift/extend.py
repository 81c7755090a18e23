"""Every name that a profile or a transform in another package needs. docs/python.md describes them."""

from etcdlift.cluster.addresses import Endpoints, Probe, TlsPaths
from etcdlift.cluster.client import Client, ConfigFile, Layout, Rule
from etcdlift.cluster.findings import Findings
from etcdlift.cluster.member import Member
from etcdlift.cluster.profile import ClusterView, Profile
from etcdlift.cluster.transform import Transform
from etcdlift.errors import BadFile, Refused, Transient
from etcdlift.hosts.web import Reply
from etcdlift.release import Release
from etcdlift.spec.migration import PrefixPolicy, TtlRule

__all__ = [
    "BadFile",
    "Client",
    "ClusterView",
    "ConfigFile",
    "Endpoints",
    "Findings",
    "Layout",
    "Member",
    "PrefixPolicy",
    "Probe",
    "Profile",
    "Refused",
    "Release",
    "Reply",
    "Rule",
    "TlsPaths",
    "Transform",
    "Transient",
    "TtlRule",
]
