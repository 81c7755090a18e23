"""The rules that tell from v2's activity whether a client still uses it. They ask etcd nothing."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from etcdlift.base import counted
from etcdlift.cluster.v2_traffic import Caller, Counters
from etcdlift.names import covers
from etcdlift.operations.keyspace.mirror import Stored

RENEWAL_WAIT = 12  # seconds, in which a client that writes every 10 s shows itself
HEARTBEAT = 60  # seconds; a key with no more life than this may be one that a client keeps alive
_LONGEST_WATCH = HEARTBEAT + 5
ReadTotals = Mapping[str, tuple[float, int]]  # by member: when it started, and how many reads it has served


def use_of(node: Stored, cut_over: float, began: int) -> Literal["busy", "expiring", "written"] | None:
    """Judges a node that a purge would delete, by the v2 indexes at the cut-over and at the purge's start.

    busy: a client writes or renews it. expiring: one may yet renew it. written: v3 lacks a later write.
    """
    if node.modified > began or (node.expires and node.modified > cut_over):
        return "busy"
    if node.expires and (node.handling == "skip" or node.is_directory):
        return "expiring"
    if node.handling == "skip" and node.modified > cut_over and not node.is_directory:
        return "written"
    return None


def reads_since(then: ReadTotals, now: ReadTotals) -> int:
    """Returns how many reads the members have served since then. One that has restarted counts from 0."""
    reads = 0
    for host, (started, count) in now.items():
        started_then, count_then = then.get(host, (0, 0))
        reads += count - count_then if started == started_then else count
    return reads


def time_to_watch(reads: int, seconds: float) -> float:
    """Returns the seconds to watch for, given how many reads etcd has had in the seconds since the cut-over.

    It is longer where they are enough for a client that polls once a minute.
    """
    if reads * _LONGEST_WATCH < seconds:
        return RENEWAL_WAIT
    return min(_LONGEST_WATCH, max(RENEWAL_WAIT, seconds / 5))


def signs_of_readers(host: str, traffic: Counters, *, with_watches: bool) -> list[str]:
    """Lists the watches and plain reads that a member has served in a stretch of time."""
    signs = []
    watches = traffic.watches or traffic.watches_begun
    if with_watches and watches > 0:
        signs.append(f"{counted(watches, 'watch', 'watches')} on {host}")
    if traffic.reads > 0:
        signs.append(f"{counted(traffic.reads, 'read')} on {host}")
    return signs


def strangers(callers: Iterable[Caller], hosts: Collection[str], waived: Collection[str]) -> list[Caller]:
    """Returns the callers that are on none of these hosts, and at none of the waived addresses."""
    return [one for one in callers if set(one.hosts).isdisjoint(hosts) and one.address not in waived]


def waived_addresses(check: str, waivers: Iterable[str]) -> set[str]:
    """Returns the addresses in waivers of the form CHECK:ADDRESS."""
    return {waiver.removeprefix(f"{check}:") for waiver in waivers if waiver.startswith(f"{check}:")}


def waivers_for(check: str, addresses: Iterable[str]) -> str:
    return ", ".join(f'"{check}:{address}"' for address in sorted(addresses))


def is_under(prefixes: Iterable[str], path: str) -> bool:
    return any(covers(prefix, path) for prefix in prefixes)
