"""Looks at every member and at v2 itself, for one stretch of time."""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from etcdlift.base import LiftError, Refused, attempt_each
from etcdlift.cluster import Client, Cluster, Member, pick, serves_v2
from etcdlift.cluster.listed import require_listed
from etcdlift.cluster.member import emulates_v2
from etcdlift.cluster.v2_traffic import Caller, Counters, callers, read_counters
from etcdlift.names import covers
from etcdlift.operations.keyspace.policy import Policies, first_layout
from etcdlift.operations.usage.census import Census, PrefixUse
from etcdlift.spec.base import parse_duration

R = TypeVar("R")
Api = Literal["on", "off", "view"]  # view: of a prefix in v3
MOST_PREFIXES = 200


@dataclass(frozen=True)
class MemberUse:
    """Other clients' v2 requests to one member, while we watched."""

    host: str
    v2: Api
    reads: int = 0
    writes: int = 0
    watches_begun: int = 0
    watches: int | None = 0  # the most that were open; None where they cannot be told from v3's


@dataclass
class Totals:
    """Sums over all prefixes, shown or not."""

    prefixes: int = 0
    in_use: int = 0  # prefixes
    keys: int = 0
    bytes: int = 0
    left: int = 0
    unmoved: int = 0
    quorum_reads: int = 0

    def adding(self, prefixes: Iterable[PrefixUse]) -> Iterator[PrefixUse]:
        for use in prefixes:
            self.prefixes += 1
            self.in_use += use.in_use
            self.keys += use.keys
            self.bytes += use.bytes
            self.left += use.left
            self.unmoved += use.unmoved
            self.quorum_reads += use.quorum_reads
            yield use


@dataclass
class Usage:
    seconds: float = 0  # how long we watched
    members: list[MemberUse] = field(default_factory=list)
    callers: list[Caller] = field(default_factory=list)
    prefixes: list[PrefixUse] = field(default_factory=list)  # those in use first, then the largest
    totals: Totals = field(default_factory=Totals)
    log_entries: int = 0
    recent_seconds: float = 0
    unseen: list[str] = field(default_factory=list)  # why a member could not be watched
    unread_clients: list[str] = field(default_factory=list)  # why a client's prefixes are not known

    @property
    def in_use(self) -> bool:
        # Where v2 is a real store, the log has the writes, and can tell ours from others'.
        asked = (
            m.reads or m.watches or m.watches_begun or (m.v2 == "view" and m.writes) for m in self.members
        )
        return bool(self.totals.in_use) or any(asked)

    @property
    def can_switch_off(self) -> bool:
        unknown = self.unseen or any(member.watches is None for member in self.members)
        return not (self.in_use or unknown or self.totals.left or self.totals.unmoved)


def watch_seconds(watch: str | None) -> float:
    try:
        seconds = parse_duration(watch or 0)
    except ValueError as error:
        raise Refused(f"--watch: {error}", advice="write it like 30s or 10m") from None
    if seconds < 0:
        raise Refused(f"--watch: {watch!r} is negative", advice="write it like 30s or 10m")
    return seconds


def survey_usage(cluster: Cluster, seconds: float) -> Usage:
    """Watches for that long, and then for as long as it takes to read v2."""
    cluster.require_hosts()
    require_listed(cluster)
    usage = Usage()

    def on_each(look: Callable[[Member], R], members: Iterable[Member]) -> dict[Member, R]:
        asked = list(members)
        answers = dict(zip(asked, attempt_each(look, asked), strict=True))
        errors = [answer for answer in answers.values() if isinstance(answer, LiftError)]
        if errors and len(usage.unseen) + len(errors) == len(cluster.members):
            raise errors[0]
        usage.unseen += [error.headline for error in errors]
        return {member: answer for member, answer in answers.items() if not isinstance(answer, LiftError)}

    connected = on_each(lambda member: callers(member, cluster.spec), cluster.members)
    usage.callers = [caller for own in connected.values() for caller in own]
    apis = on_each(_api, connected)
    usage.members = [MemberUse(member.name, api) for member, api in apis.items() if api == "off"]
    before = on_each(read_counters, (member for member, api in apis.items() if api != "off"))
    began = time.monotonic()
    if serving := [member for member in before if apis[member] == "on"]:
        _count_prefixes(cluster, pick(serving, leader=False), began + seconds, usage)
    if before:
        cluster.safe_points.sleep(began + seconds - time.monotonic())
    usage.seconds = time.monotonic() - began
    usage.members += on_each(lambda member: _since(member, apis[member], before[member]), before).values()
    return usage


def _api(member: Member) -> Api:
    return "view" if emulates_v2(member) and member.api.v2.enabled() else "on" if serves_v2(member) else "off"


def _since(member: Member, api: Api, before: Counters) -> MemberUse:
    now = read_counters(member)
    reads, writes = now.reads - before.reads, now.writes - before.writes
    if abs(now.started - before.started) > 1 or min(reads, writes) < 0:
        raise LiftError("its counters began again, as after a restart", host=member.name)
    watches = None if now.watches is None or before.watches is None else max(now.watches, before.watches)
    return MemberUse(member.name, api, reads, writes, now.watches_begun - before.watches_begun, watches)


def _count_prefixes(cluster: Cluster, member: Member, until: float, usage: Usage) -> None:
    spec, clients = cluster.spec.migration, cluster.clients
    census = Census(cluster, member, Policies(first_layout(cluster.applications), spec))
    owned: dict[Client, list[str]] = {}
    for client, own in zip(clients, attempt_each(Client.owned_prefixes, clients), strict=True):
        if isinstance(own, LiftError):
            usage.unread_clients.append(own.headline)
        owned[client] = [] if isinstance(own, LiftError) else own
    census.watch(until)
    census.count()
    prefixes = census.prefixes(
        [*(p.prefix for p in spec.prefixes), *(p for own in owned.values() for p in own)]
    )
    sums = usage.totals.adding(census.sums(prefixes))
    usage.prefixes = heapq.nlargest(MOST_PREFIXES, sums, key=lambda use: (use.in_use, use.bytes))
    usage.log_entries, usage.recent_seconds = census.entries, census.recent_seconds
    for use in usage.prefixes:
        use.application = prefixes.application(use.prefix)
        owners = [client.name for client, own in owned.items() if any(covers(p, use.prefix) for p in own)]
        use.owners = owners if owners or all(owned.values()) else None
        if use.last_write:
            use.last_write_age = census.age_of(use.last_write)
