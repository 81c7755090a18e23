"""The hosts that `recover` has left behind. Together they may still be a majority of the former cluster."""

import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

from etcdlift.base import LiftError, Refused, some
from etcdlift.cluster.cluster import Cluster
from etcdlift.cluster.member import Member
from etcdlift.cluster.state.journal import LostHost
from etcdlift.etcd.api import Api
from etcdlift.etcd.route import Route, TlsFiles
from etcdlift.etcd.urls import host_of, port_of
from etcdlift.hosts import files
from etcdlift.hosts.host import LINK_ERRORS
from etcdlift.spec.credentials import EtcdSecrets

_WAIT = 4  # seconds; a host that is off may never refuse the connection


def require_none_listed(cluster: Cluster) -> None:
    """Raises Refused if the cluster file lists one of them as a member, and it has not joined again."""
    changes = (change for record in cluster.journal.open_runs for change in record.changes)
    joined = {change.host for change in changes if change.kind == "join-member" and change.state == "done"}
    lost = {host.name for host in cluster.journal.lost} - joined
    if listed := [member.name for member in cluster.members if member.name in lost]:
        raise Refused(
            f"the cluster was recovered without {some(listed)}, which the cluster file still lists",
            advice=f"take {some(listed)} out of `etcd.hosts`, and see that no etcd runs there"
            + _or_recover(cluster),
        )


def returned_problems(cluster: Cluster) -> list[str]:
    """Returns a sentence for each of them whose etcd runs again."""
    lost = cluster.journal.lost
    members = [member for member in cluster.members if member.name in cluster.journal.members]
    return [
        f"{host.name} was left behind by `etcdlift recover`, and its etcd runs again on the former data: "
        f"whatever a client writes there is lost (stop and disable it{_or_recover(cluster)})"
        for host in answering(members, lost)
    ]


def _or_recover(cluster: Cluster) -> str:
    survivor, *joined = cluster.journal.members
    return "" if joined else f"; `etcdlift recover CLUSTER --from {survivor}` does that on listed hosts"


def answering(
    members: Sequence[Member], hosts: Sequence[LostHost], *, or_open: bool = False
) -> list[LostHost]:
    """Returns the hosts whose peer ports answer one of the members, and still know their old member.

    It needs no SSH to those hosts, and etcd serves that port without quorum too. With `or_open`, an open
    port counts as well if TLS keeps us from asking, as with peer-auto-tls or a certificate that has expired.
    """
    found: list[LostHost] = []

    def ask(member: Member, host: LostHost, url: str) -> None:
        has_tls = url.startswith("https")
        try:
            tls = peer_tls(member) if has_tls else None
            with closing(Api(Route(member.host, url, tls, EtcdSecrets()))) as api:
                is_there = any(entry["id"] == host.member_id for entry in api.v2.get_json("/members"))
        except (LiftError, LookupError, TypeError):  # nothing answers, or something else than etcd
            is_there = or_open and has_tls and _is_open(member, url)
        if is_there:
            found.append(host)

    questions = [(member, host, url) for member in members for host in hosts for url in host.peer_urls]
    threads = [threading.Thread(target=ask, args=question, daemon=True) for question in questions]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + _WAIT
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return [host for host in hosts if host in found]


def _is_open(member: Member, url: str) -> bool:
    with suppress(LiftError, *LINK_ERRORS):
        member.host.dial(host_of(url), port_of(url) or 2380).close()
        return True
    return False


def peer_tls(member: Member) -> TlsFiles | None:
    """Returns the files with which the member dials its peers, if it has any."""
    launch = member.launch
    read = partial(files.read, member.host)
    has_own = launch.installed >= (3, 5) and "peer-client-cert-file" in launch.settings
    role = "peer-client" if has_own else "peer"
    cas = list(filter(None, map(launch.path, ("peer-trusted-ca-file", "peer-ca-file"))))
    cert = launch.path(f"{role}-cert-file")
    key = launch.path(f"{role}-key-file")
    return TlsFiles(b"\n".join(map(read, cas)), read(cert), read(key)) if cas and cert and key else None
