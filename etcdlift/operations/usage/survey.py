"""The `v2-usage` command: it watches every member and v2 itself for a while, and says what it saw."""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

from pydantic import Field

from etcdlift.base import LiftError, attempt_each, some
from etcdlift.cluster import Client, Cluster, Member, pick, serves_v2
from etcdlift.cluster.listed import require_listed
from etcdlift.cluster.member import V2V3, emulates_v2
from etcdlift.cluster.v2_traffic import Caller, Counters, callers, read_counters
from etcdlift.names import spelled_out
from etcdlift.operations.keyspace.policy import Policies, first_layout
from etcdlift.operations.operation import Operation, Option, seconds_of
from etcdlift.operations.usage.activity import ask_each
from etcdlift.operations.usage.census import Census, PrefixUse
from etcdlift.operations.usage.rules import is_under
from etcdlift.report.outcome import Lines, Table
from etcdlift.report.result import Result

R = TypeVar("R")
Api = Literal["on", "off", "view"]  # view: of a prefix in v3
MOST_PREFIXES = 200
_FIRST_PREFIXES = 20  # a terminal shows the others only with --verbose
_PREFIX_COLUMNS = (
    "Prefix",
    "Keys",
    "Bytes",
    "Expiring",
    "Last write",
    "Writes",
    "Likely",
    "Listed client",
    "Use",
)
_MEMBER_COLUMNS = ("Host", "v2", "Reads", "Writes", "Open watches", "Watches begun")
_CALLER_COLUMNS = ("Address", "Listed as", "To", "Connections")
_MOST_CALLERS = 200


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


@dataclass(frozen=True)
class V2UsageOperation(Operation[Usage]):
    """Shows who still uses v2, and fails unless it can be switched off. It changes nothing."""

    NAME = "v2-usage"
    ALWAYS_LOOKS = True
    LOOK_TITLE = "Find who uses v2"

    watch: Annotated[
        str | None,
        Option(
            "Watch for v2 clients for this long, such as 10m. By default only while v2 is read.",
            "DURATION",
        ),
    ] = None

    def check(self) -> None:
        seconds_of("--watch", self.watch)

    def look(self, cluster: Cluster) -> Usage:
        return with_words(survey_usage(cluster, seconds_of("--watch", self.watch)))


def with_words(usage: Usage) -> Usage:
    """Adds the verdict's sentence and the tables."""
    usage.summary = _verdict(usage)
    parts = usage.parts
    if usage.prefixes:
        parts += _prefix_tables(usage)
    rows = [
        [m.host, m.v2, m.reads, m.writes, "not known" if m.watches is None else m.watches, m.watches_begun]
        for m in usage.members
    ]
    title = f"Others' v2 requests in the {_span(usage.watched_seconds)} watched"
    parts.append(Table(title, _MEMBER_COLUMNS, rows))
    if callers := sorted(usage.connections, key=lambda caller: bool(caller.hosts))[:_MOST_CALLERS]:
        rows = [[c.address, some(c.hosts) or "NOT LISTED", c.member, c.connections] for c in callers]
        title = "Connected when this began"
        if len(callers) < len(usage.connections):
            title += f" ({len(callers)} of {len(usage.connections)})"
        parts.append(Table(title, _CALLER_COLUMNS, rows))
    parts.append(Lines("What this cannot tell", _limits(usage)))
    return usage


def _prefix_tables(usage: Usage) -> list[Table]:
    """Returns the first prefixes with one row for all others, and those others as a detail."""
    totals = usage.totals
    first = usage.prefixes[:_FIRST_PREFIXES]
    rows = [_prefix_row(use, usage) for use in first]
    if len(first) == totals.prefixes:
        return [Table("Prefixes", _PREFIX_COLUMNS, rows)]
    keys = totals.keys - sum(use.keys for use in first)
    size = totals.bytes - sum(use.bytes for use in first)
    in_use = totals.in_use - len([use for use in first if use.in_use])
    others = _count(totals.prefixes - len(first), "other")
    rows.append([f"({others})", keys, f"{size:,}", None, None, None, None, None, f"{in_use:,} in use"])
    title = f"{len(first)} of {totals.prefixes} prefixes: those in use, then the largest"
    further = [_prefix_row(use, usage) for use in usage.prefixes[_FIRST_PREFIXES:]]
    return [
        Table(title, _PREFIX_COLUMNS, rows),
        Table(_count(len(further), "further prefix", "further prefixes"), _PREFIX_COLUMNS, further, "detail"),
    ]


def _prefix_row(use: PrefixUse, usage: Usage) -> list[object]:
    keys = f"{use.keys} ({use.hidden} hidden)" if use.hidden else use.keys
    writes = f"{use.recent_writes} in {_span(usage.recent_seconds)}"
    if use.logged_writes > use.recent_writes:
        writes += f", {use.logged_writes} in the log"
    owners = "not known" if use.owners is None else some(use.owners) or "NONE"
    sizes = [use.prefix, keys, f"{use.bytes:,}", use.expiring]
    return [*sizes, _last_write(use), writes, use.application, owners, _use(use)]


def _last_write(use: PrefixUse) -> str:
    if not use.last_write_age:
        return "not in the log"
    least, most = use.last_write_age
    if most is None:
        return f"over {_span(least)} ago"
    low = _span(least)
    high = _span(most)
    return f"{high} ago" if low == high or most - least < 2 else f"{low} to {high} ago"


def _use(use: PrefixUse) -> str:
    signs = {
        "being written": use.watched_writes,
        "being read": use.quorum_reads,
        "kept alive": use.kept_alive,
        "written since the cut-over": use.newer,
        "used lately": use.recent_requests,
    }
    seen = next((sign for sign, count in signs.items() if count), "no writer seen" if use.keys else "fenced")
    if use.left:
        return f"{seen}; left on v2"
    return f"{seen}; not moved" if use.unmoved else seen


def _limits(usage: Usage) -> list[str]:
    apis = {member.v2 for member in usage.members}
    lines = [f"A member was not watched. {why}" for why in usage.unseen]
    lines += [f"A client's prefixes are not known. {why}" for why in usage.unread_clients]
    if "on" in apis:
        lines += [
            "Which prefix a watch or a plain read is for, or which address any request came from.",
            f"What was written before the last {usage.log_entries:,} log entries. Failed writes count too.",
            "When a write was made, unless we were watching or v2 had an expiring key at the time.",
        ]
    if any(use.owners is None for use in usage.prefixes) and not usage.unread_clients:
        lines.append("Which prefixes the listed clients own: their profile names none.")
    if "view" in apis:
        lines.append(
            f"Prefixes, or v2 watches from v3 ones: v2 is a view of v3 ({V2V3}), which has its data."
        )
    if apis == {"off"}:
        lines.append(
            "Whether a client still tries v2. `etcdlift preflight` names stored v2 keys that v3 lacks."
        )
    lines.append("Which API a connection uses, who is behind a proxy, or who connects only for a request.")
    if any(not caller.hosts for caller in usage.connections):
        lines.append("Whether an address that is not listed is a further address of a listed host.")
    return lines


def _verdict(usage: Usage) -> str:
    members = usage.members
    totals = usage.totals
    watched = _span(usage.watched_seconds)
    if usage.can_switch_off:
        if all(member.v2 == "off" for member in members):
            return "v2 is switched off already, on every member."
        return (
            f"v2 can be switched off: nothing used it in the {watched} watched. --watch finds a rarer reader."
        )
    busy = [use.prefix for use in usage.prefixes if use.in_use]
    reads = sum(member.reads for member in members) + totals.quorum_reads
    writes = sum(member.writes for member in members if member.v2 == "view")
    watches = sum(member.watches or 0 for member in members)
    begun = 0 if watches else sum(member.watches_begun for member in members)
    reasons = {
        f"clients use {some(busy, totals.in_use)}": busy,
        f"{_count(reads, 'read')} in {watched}": reads,
        f"{_count(writes, 'write')} in {watched}": writes,
        _count(watches, "open watch", "open watches"): watches,
        f"{_count(begun, 'watch', 'watches')} in {watched}": begun,
        f"{_count(totals.left, 'key')} with the policy `leave`": totals.left,
        f"{_count(totals.unmoved, 'key')} that `etcdlift upgrade` has not moved": totals.unmoved,
        f"{_count(len(usage.unseen), 'member')} not watched": usage.unseen,
        "watches that may be v2's": any(member.watches is None for member in members),
    }
    said = "; ".join(reason for reason, holds in reasons.items() if holds)
    if usage.in_use:
        return f"v2 cannot be switched off: {said}."
    return f"v2 cannot be switched off yet, though no client was seen in {watched}: {said}."


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def _span(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
