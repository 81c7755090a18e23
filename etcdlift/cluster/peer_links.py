"""Whether each member can connect to each of the others.

Raft goes on working over a link that only one side can open, so a member can look healthy although the next
restart or election will cost quorum. etcd reports no such thing, so this looks at its process's connections.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from etcdlift.base import LiftError, Transient, Unreachable, attempt_each, each, keep_trying
from etcdlift.cluster.member import Member
from etcdlift.etcd.v3 import Rejected, rpc
from etcdlift.hosts.network import parse_connections

CHECK = "peer-links"
_STREAMS = 2  # a member keeps this many raft streams open to each peer
# The pause leaves out connections that end with their TLS handshake.
_SOCKETS = """ls -l /proc/{pid}/fd | sed -n 's/.*socket:\\[\\([0-9]*\\)\\]$/\\1/p'; sleep 0.3
cat /proc/{pid}/net/tcp /proc/{pid}/net/tcp6; true"""

Endpoint = tuple[str, int]


def registered_peer_urls(members: Sequence[Member]) -> dict[str, list[str]]:
    """Returns, by host, the peer URLs that the first member's list has for each of these running members."""
    listed = {entry.ID: list(entry.peerURLs) for entry in members[0].api.v3.members()} if members else {}
    return dict(each(lambda member: (member.name, listed.get(member.api.v3.status().member_id, [])), members))


def broken_links(members: Sequence[Member], patience: float = 0) -> list[LiftError]:
    """Returns an error for each member that cannot connect to the others. All must be running."""
    if len(members) < 2:
        return []
    urls = registered_peer_urls(members)

    def check(member: Member) -> None:
        peers = {name: own for name, own in urls.items() if name != member.name}
        keep_trying(lambda: _require_links(member, peers), patience)

    advice = f"check the firewall and the peer certificates; if peers use a proxy, add {CHECK} to `waive`"
    return [
        error if isinstance(error, Unreachable) else LiftError(error.what, host=error.host, advice=advice)
        for error in attempt_each(check, members)
        if error
    ]


def lasting_connections(printed: str) -> Counter[Endpoint]:
    """Counts a process's established connections by remote end, from its socket inodes and /proc/net/tcp."""
    rows = [line.split() for line in printed.splitlines()]
    inodes = {row[0] for row in rows if len(row) == 1}
    own = "\n".join(" ".join(row) for row in rows if len(row) > 9 and row[9] in inodes)
    return Counter((c.remote_address, c.remote_port) for c in parse_connections(own, little_endian=True))


def unreached(connections: Mapping[Endpoint, int], peers: Mapping[str, Sequence[str]]) -> list[str]:
    """Returns the peers that raft streams are missing to, or may be where only their names are known.

    `peers` gives each one's peer URLs. Ends are counted, since a name may resolve differently for etcd.
    """
    ends = {
        name: {(url.hostname or "", url.port or 2380) for url in map(urlsplit, urls) if "http" in url.scheme}
        for name, urls in peers.items()
    }
    ends = {name: own for name, own in ends.items() if own}
    ports = {port for own in ends.values() for _, port in own}
    reached = {end for end, count in connections.items() if count >= _STREAMS and end[1] in ports}
    if len(reached) >= len(ends):
        return []
    reached_ports = {port for _, port in reached}
    certain = [name for name, own in ends.items() if not any(port in reached_ports for _, port in own)]
    return certain or [name for name, own in ends.items() if not own & reached]


def _require_links(member: Member, peers: Mapping[str, Sequence[str]]) -> None:
    if not member.launch.pid:
        _require_link_to_leader(member)
        return
    printed = member.host.run(_SOCKETS.format(pid=member.launch.pid), "list etcd's connections").text
    if not (connections := lasting_connections(printed)):
        member.refresh()  # it may have been restarted, under another process id
    if missing := unreached(connections, peers):
        raise Transient(f"its etcd cannot connect to its peer on {' or '.join(missing)}", host=member.name)


def _require_link_to_leader(member: Member) -> None:
    """Checks a member whose process cannot be seen, with a request that followers pass to the leader."""
    try:
        with suppress(Rejected):
            member.api.v3.call("LeaseTimeToLive", rpc.LeaseTimeToLiveRequest(ID=1), 3)
    except Transient:
        raise Transient("its etcd cannot connect to the leader", host=member.name) from None
