"""A live cluster as one run sees it: its members, its clients, its journal and its lock."""

from etcdlift.cluster.agreement import differences
from etcdlift.cluster.client import Client
from etcdlift.cluster.cluster import Cluster
from etcdlift.cluster.findings import Findings
from etcdlift.cluster.member import Member, serves_v2
from etcdlift.cluster.quorum import has_quorum, pick, probe
from etcdlift.hosts.files import FileEdit
