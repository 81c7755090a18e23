"""Looks at every member and at v2 itself, for one stretch of time."""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeVar

from pydantic import Field

from etcdlift.base import LiftError, Refused, attempt_each
from etcdlift.cluster import Client, Cluster, Member, pick, serves_v2
from etcdlift.cluster.listed import require_listed
from etcdlift.cluster.member import emulates_v2
from etcdlift.cluster.v2_traffic import Caller, Counters, callers, read_counters
from etcdlift.names import spelled_out
from etcdlift.operations.keyspace.policy import Policies, first_layout
from etcdlift.operations.usage.activity import ask_each
from etcdlift.operations.usage.census import Census, PrefixUse
from etcdlift.operations.usage.rules import is_under
from etcdlift.report.result import Result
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

    @property
    def is_asked(self) -> bool:
        # Where v2 is a real store, the log has the writes, and can tell etcdlift's from others'.
        return bool(self.reads or self.watches or self.watches_begun or (self.v2 == "view" and self.writes))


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
            if use.in_use:
                self.in_use += 1
            self.keys += use.keys
            self.bytes += use.bytes
            self.left += use.left
            self.unmoved += use.unmoved
            self.quorum_reads += use.quorum_reads
            yield use


class Usage(Result):
    """Who uses v2. It is `ok` if v2 can be switched off."""

    can_switch_off: bool = False
    in_use: bool = False
    watched_seconds: float = 0
    recent_seconds: float = 0  # how far back each prefix's `recent_writes` goes
    log_entries: int = 0
    prefixes: list[PrefixUse] = Field(default_factory=list)  # those in use first, then the largest
    totals: Totals = Field(default_factory=Totals)
    members: list[MemberUse] = Field(default_factory=list)
    connections: list[Caller] = Field(default_factory=list)
    unseen: list[str] = Field(default_factory=list)  # why a member could not be watched
    unread_clients: list[str] = Field(default_factory=list, exclude=True)  # why their prefixes are not known

    def judge(self) -> None:
        """Sets the verdict from what was seen."""
        self.in_use = bool(self.totals.in_use) or any(member.is_asked for member in self.members)
        unknown = self.unseen or any(member.watches is None for member in self.members)
        self.can_switch_off = not (self.in_use or unknown or self.totals.left or self.totals.unmoved)
        self.ok = self.can_switch_off


def watch_seconds(watch: str | None) -> float:
    """Parses --watch. Raises Refused if it is no duration."""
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
        answers, errors = ask_each(look, members)
        if errors and len(usage.unseen) + len(errors) == len(cluster.members):
            raise errors[0]
        usage.unseen += [error.headline for error in errors]
        return answers

    connected = on_each(lambda member: callers(member, cluster.spec), cluster.members)
    usage.connections = [caller for own in connected.values() for caller in own]
    apis = on_each(_api, connected)
    usage.members = [MemberUse(member.name, api) for member, api in apis.items() if api == "off"]
    before = on_each(read_counters, (member for member, api in apis.items() if api != "off"))
    began = time.monotonic()
    if serving := [member for member in before if apis[member] == "on"]:
        _count_prefixes(cluster, pick(serving, leader=False), began + seconds, usage)
    if before:
        cluster.safe_points.sleep(began + seconds - time.monotonic())
    usage.watched_seconds = round(time.monotonic() - began, 1)
    usage.members += on_each(lambda member: _since(member, apis[member], before[member]), before).values()
    usage.judge()
    return usage


def _api(member: Member) -> Api:
    if emulates_v2(member) and member.api.v2.enabled():
        return "view"
    return "on" if serves_v2(member) else "off"


def _since(member: Member, api: Api, before: Counters) -> MemberUse:
    now = read_counters(member)
    traffic = now.since(before)
    if abs(now.started - before.started) > 1 or min(traffic.reads, traffic.writes) < 0:
        raise LiftError("its counters began again, as after a restart", host=member.name)
    watches = None if now.watches is None or before.watches is None else max(now.watches, before.watches)
    return MemberUse(member.name, api, traffic.reads, traffic.writes, traffic.watches_begun, watches)


def _count_prefixes(cluster: Cluster, member: Member, until: float, usage: Usage) -> None:
    spec = cluster.spec.migration
    clients = cluster.clients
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
    usage.log_entries = census.entries
    usage.recent_seconds = round(census.recent_seconds, 1)
    for use in usage.prefixes:
        use.application = prefixes.application(use.prefix)
        owners = [client.name for client, own in owned.items() if is_under(own, use.prefix)]
        use.owners = owners if owners or all(owned.values()) else None
        if use.last_write:
            use.last_write_age = census.age_of(use.last_write)
        use.prefix = spelled_out(use.prefix)
