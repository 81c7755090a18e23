"""What a member says of its v2 clients: its counters, its open watches, and who is connected to it."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from ipaddress import ip_address

from etcdlift.base import LiftError
from etcdlift.cluster.member import Member, emulates_v2
from etcdlift.etcd.launch.launch import client_ports
from etcdlift.hosts.network import Connection, look_up, parse_connections
from etcdlift.spec.cluster import ClusterSpec

_SAMPLE = re.compile(r"^((?:etcd_http|etcd_debugging|process)_\S+) (\S+)$", re.MULTILINE)
# etcdlift's connections are those of the sshd process that runs this script, which also has its tunnels.
_SOCKETS = r"""printf '\1\0' | od -An -tu2
sockets() {{ ls -l "/proc/$2/fd" 2>/dev/null | sed -n "s/.*socket:\[\([0-9]*\)\]$/$1 \1/p"; }}
sockets etcd {pid}
p=$$
while test "${{p:-0}}" -gt 1; do
  case $(cat "/proc/$p/comm") in sshd* | dropbear*) sockets ours "$p"; break;; esac
  p=$(sed -n 's/^PPid:[[:space:]]*//p' "/proc/$p/status")
done
grep -hsE ':({ports}) ' /proc/{pid}/net/tcp /proc/{pid}/net/tcp6 /proc/self/net/tcp /proc/self/net/tcp6
true"""


@dataclass(frozen=True)
class Counters:
    """A member's requests for v2 keys since it started, less this run's. Health probes are not among them."""

    started: float
    reads: int  # without quorum=true, unless v2 is a view of v3: the log has those, and their paths
    writes: int
    watches_begun: int
    watches: int | None  # open now; None where they cannot be told from v3's

    def since(self, before: "Counters") -> "Counters":
        """Returns the requests between the two readings, with the watches that are open now."""
        reads = self.reads - before.reads
        writes = self.writes - before.writes
        return Counters(self.started, reads, writes, self.watches_begun - before.watches_begun, self.watches)


@dataclass(frozen=True)
class Caller:
    """An address that holds connections to a member's client port, for either API."""

    member: str
    address: str
    connections: int
    hosts: list[str]  # the listed hosts that have this address


def open_watches(member: Member) -> int:
    return int(member.api.v2.get_json("/v2/stats/store")["watchers"])


def read_counters(member: Member) -> Counters:
    """Reads from /metrics how many v2 requests the member has received."""
    metrics = {name: float(value) for name, value in _SAMPLE.findall(member.api.v2.get_text("/metrics"))}
    if not metrics:
        raise LiftError("etcd's /metrics has none of its counters", host=member.name)

    def received(*methods: str) -> int:
        return int(sum(metrics.get(f'etcd_http_received_total{{method="{name}"}}', 0) for name in methods))

    reads = received("GET", "HEAD") - member.api.v2.reads
    watches = None
    if not emulates_v2(member):
        watches = open_watches(member)
    else:
        reads += received("QGET")
        if metrics.get("etcd_debugging_mvcc_watcher_total") == 0:
            watches = 0
    started = metrics.get("process_start_time_seconds", 0)
    begun = int(metrics.get("etcd_debugging_store_watch_requests_total", 0))
    return Counters(started, reads, received("PUT", "POST", "DELETE"), begun, watches)


def callers(member: Member, spec: ClusterSpec) -> list[Caller]:
    """Returns who is connected to the member, apart from this run."""
    pid = member.launch.pid
    ports = client_ports(member.launch)
    script = _SOCKETS.format(pid=pid or "none", ports="|".join(f"{port:04X}" for port in ports))
    found = accepted(member.host.run(script, "list etcd's connections").text, ports)
    if not found:
        return []
    listed = {name: host.address or name for name, host in spec.listed_hosts.items()}
    names = {name for name in listed.values() if not _addresses(name)}
    lookups = look_up(member.host, pid, names)
    addresses = {host: _addresses(name) | lookups.addresses_of(name) for host, name in listed.items()}
    addresses[member.name] |= {"127.0.0.1", "::1"}
    return [
        Caller(member.name, address, count, [host for host, own in addresses.items() if address in own])
        for address, count in sorted(found.items())
    ]


def accepted(printed: str, ports: Collection[int]) -> Counter[str]:
    """Counts connections to these ports by address, less etcdlift's and those of etcd's JSON gateway.

    `printed` has the number 1 in the host's byte order, the inodes of etcd's sockets and etcdlift's, and the
    rows of /proc/net/tcp.
    """
    one, *lines = printed.splitlines()
    etcd, ours = (set(re.findall(rf"^{whose} (\d+)$", printed, re.MULTILINE)) for whose in ("etcd", "ours"))

    def held(inodes: set[str] | None) -> set[Connection]:
        rows = (line for line in lines if inodes is None or inodes.intersection(line.split()[9:10]))
        return set(parse_connections("\n".join(rows), little_endian=one.strip() == "1"))

    dialled = {(c.local_address, c.local_port) for c in held(etcd | ours) if c.remote_port in ports}
    return Counter(
        c.remote_address
        for c in held(etcd or None)
        if c.local_port in ports and (c.remote_address, c.remote_port) not in dialled
    )


def _addresses(name: str) -> set[str]:
    """Returns the address that this spells, or none if it is a host name."""
    try:
        return {str(ip_address(name))}
    except ValueError:
        return set()
