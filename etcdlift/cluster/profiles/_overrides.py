"""An API server's --etcd-servers-overrides, which keeps some resources, often events, in another etcd."""

import re
from collections.abc import Callable, Iterable

from etcdlift.base import some
from etcdlift.cluster import Findings, pick
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.profile import ClusterView

CHECK = "etcd-overrides"
# Gives the flag's values, and the URLs that the API server uses for all other resources.
Read = Callable[[ConfigFile], tuple[list[str], list[str]]]


def check_overrides(read: Read, cluster: ClusterView, findings: Findings) -> None:
    """Fails for an override to another cluster, which is switched to v3 too although nothing is copied."""
    for client, config in findings.attempt_each(CHECK, lambda one: one.config(), cluster.clients).items():
        overrides, servers = read(config) if config else ([], [])
        if not overrides:
            continue
        members = pick(cluster.members, leader=True).api.v3.members()
        if other := elsewhere(overrides, [*servers, *(url for m in members for url in m.clientURLs)]):
            what = f"etcd-servers-overrides keeps {some(other)}, which is not an address of this cluster"
            what += "; after the cut-over the API server would look for them in that etcd's v3 store"
            advice = "waive this if that data can be lost, as events can, or you move it in the same downtime"
            findings.fail(CHECK, what, client.name, advice=advice, waivable=True)


def elsewhere(overrides: Iterable[str], ours: Iterable[str]) -> list[str]:
    """Returns "RESOURCE in SERVERS" for each override, written like /events#URL;URL, to servers not ours."""
    known, found = set(map(_endpoint, ours)), []
    for override in filter(None, ",".join(overrides).split(",")):
        resource, _, urls = override.partition("#")
        servers = {_endpoint(url) for url in urls.split(";") if url}
        if not servers or servers - known:
            found.append(
                f"{resource} in {' and '.join(sorted(servers - known)) or 'a server not written out'}"
            )
    return found


def _endpoint(url: str) -> str:
    """Returns the host and port, without any password."""
    return re.sub(r"^\w+://", "", url.strip()).rpartition("@")[2].rstrip("/").lower()
