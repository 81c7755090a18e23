"""The `v2-usage` command, and what it shows."""

from dataclasses import dataclass
from typing import Annotated

from etcdlift.base import some
from etcdlift.cluster import Cluster
from etcdlift.cluster.member import V2V3
from etcdlift.operations.operation import Operation, Option
from etcdlift.operations.usage.census import PrefixUse
from etcdlift.operations.usage.survey import Usage, survey_usage, watch_seconds
from etcdlift.report.outcome import Lines, Table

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
        watch_seconds(self.watch)

    def look(self, cluster: Cluster) -> Usage:
        return with_words(survey_usage(cluster, watch_seconds(self.watch)))


def with_words(usage: Usage) -> Usage:
    """Adds the verdict's sentence and the tables."""
    usage.summary = _verdict(usage)
    parts = usage.parts
    if usage.prefixes:
        shown = len(usage.prefixes)
        title = "Prefixes"
        if shown != usage.totals.prefixes:
            title = f"{shown} of {usage.totals.prefixes} prefixes: those in use, then the largest"
        parts.append(Table(title, _PREFIX_COLUMNS, [_prefix_row(use, usage) for use in usage.prefixes]))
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
