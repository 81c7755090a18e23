"""CoreDNS with its etcd plugin. Records keep their remaining life."""

import json

from etcdlift.base import some
from etcdlift.cluster import Findings, pick
from etcdlift.cluster.client import Layout
from etcdlift.cluster.profile import ClusterView, Profile
from etcdlift.spec.migration import PrefixPolicy

_PREFIX = "/skydns"


def _check(cluster: ClusterView, findings: Findings) -> None:
    """Fails for expiring records with no `ttl` field, whose DNS TTL would be the id of their v3 lease."""
    nodes = pick(cluster.members, leader=False).api.v2.walk(_PREFIX.encode())
    if lacking := [node.path for node in nodes if node.expires and node.value and _lacks_ttl(node.value)]:
        findings.fail(
            "coredns-ttl",
            f"the expiring records {some(lacking)} have no `ttl` field. In v3, many CoreDNS releases "
            "answer for those with the lease's id as the DNS TTL, and resolvers keep them for that long",
            advice="have whatever registers them write a `ttl` field",
            waivable=True,
        )


def _lacks_ttl(value: str) -> bool:
    try:
        record = json.loads(value)
    except (ValueError, RecursionError):
        return False
    # Go matches a field's name in any case.
    return isinstance(record, dict) and not any(record[name] for name in record if name.lower() == "ttl")


PROFILE = Profile(
    layout=lambda _: Layout((PrefixPolicy(prefix=_PREFIX, policy="copy"),)),
    services=(("coredns",),),
    check=_check,
    advice="CoreDNS has no setting for the API: from the cut-over on, run 1.2 or later, which uses v3, "
    "and move whatever registers records to v3 as well.",
)
