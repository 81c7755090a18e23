"""Lists the v2 prefixes that no listed client owns, and wants a decision on each."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from etcdlift.base import counted, each, printable
from etcdlift.cluster import Client, Findings
from etcdlift.cluster.check_details import MOST_UNOWNED_SHOWN, UnownedPrefix
from etcdlift.cluster.clock import ServerClock
from etcdlift.names import spelled_out
from etcdlift.operations.keyspace.policy import Handling
from etcdlift.operations.migration.source import Source
from etcdlift.operations.usage.activity import LOOK_BACK, Activity
from etcdlift.operations.usage.prefixes import Prefixes, telling_names
from etcdlift.operations.usage.rules import HEARTBEAT, RENEWAL_WAIT, is_under

CHECK = "unowned"
_MOST_NAMED = 200  # in --json
_TAKEN: tuple[Handling, ...] = ("move", "skip", "directory")
_CHOICES = {
    "leave": "its client stays on v2",
    "copy": "you stop its client before the upgrade, and start it on v3 after",
    "skip": "its keys are not wanted in v3",
}


def check_unowned(source: Source, findings: Findings) -> None:
    """The mirror must have been filled once. Its listing of v2 counts as part of the watch."""
    cluster = source.cluster
    mirror = source.mirror
    findings.checked.append(CHECK)
    own = each(lambda client: _owned_by(client, source), cluster.clients)
    owned = {prefix for prefixes in own for prefix in prefixes}
    decided = {entry.prefix for entry in cluster.spec.migration.prefixes}
    decided |= {prefix for application in cluster.applications for prefix in application.spec.prefixes}
    unowned = (path for path in mirror.all_paths() if not is_under(owned, path))
    prefixes = Prefixes(telling_names(unowned), owned | decided)

    counts = Counter[str]()
    undecided: set[str] = set()
    for path, kind in mirror.key_handlings():
        if is_under(owned, path) or (kind == "leave" and not is_under(decided, path)):
            continue
        prefix = prefixes.of(path)
        if not is_under(decided, path) and len(undecided) < _MOST_NAMED:
            undecided.add(prefix)
        counts[prefix if prefix in counts or len(counts) < _MOST_NAMED else ""] += 1
    further = counts.pop("", 0)

    # Where a listed client's keys may lie anywhere, or none is listed, a write shows no stranger.
    owners_are_known = bool(own) and all(own)
    written = set()
    if owners_are_known:
        written = _written_prefixes(source, prefixes, owned | decided, wait=bool(undecided))
    found = [
        UnownedPrefix(
            spelled_out(prefix),
            counts[prefix],
            prefixes.application(prefix),
            source.policies.policy(prefix).policy,
            prefix in written,
        )
        for prefix in sorted({*counts, *sorted(written)[:_MOST_NAMED]})
    ]
    findings.details.unowned_prefixes = found
    open_prefixes = set(map(spelled_out, undecided))
    refused = [one for one in found if one.written or (owners_are_known and one.prefix in open_prefixes)]
    if named := [one for one in found if one not in refused]:
        what = "no listed client owns" if all(own) else "the cluster file does not say who owns"
        findings.warn(CHECK, f"{what} these v2 prefixes: {_rolled_up(named, further)}")
    refused.sort(key=lambda one: not one.written)
    for one in refused[:MOST_UNOWNED_SHOWN]:
        state = "is being written" if one.written else "has no policy"
        what = f"{_described(one)} {state}, and no listed client owns it"
        findings.fail(CHECK, what, advice=lines_to_paste(one.prefix))
    if rest := refused[MOST_UNOWNED_SHOWN:]:
        what = f"these prefixes need a policy too: {_rolled_up(rest, further)}"
        advice = "one line for a directory above them decides for all, and --json names them"
        findings.fail(CHECK, what, advice=advice)


def _described(one: UnownedPrefix) -> str:
    likely = f"likely {one.application}, " if one.application else ""
    return f"{printable(one.prefix)} ({likely}{counted(one.keys, 'key')}, {one.policy})"


def _rolled_up(found: list[UnownedPrefix], further: int) -> str:
    """Lists the first prefixes, and counts the keys of the others with `further` more."""
    keys = further + sum(one.keys for one in found[MOST_UNOWNED_SHOWN:])
    names = ", ".join(map(_described, found[:MOST_UNOWNED_SHOWN]))
    return f"{names}, and others with {counted(keys, 'key')}" if keys else names


def lines_to_paste(prefix: str) -> str:
    """Returns the advice on a prefix, with a line of the cluster file for each choice."""
    is_plain = re.fullmatch(r"[\w/.-]+", prefix)
    text = prefix if is_plain else json.dumps(prefix, ensure_ascii=not prefix.isprintable())
    lines = [f"`- {{prefix: {text}, policy: {policy}}}` if {when}" for policy, when in _CHOICES.items()]
    return f"list its client, or add one line under `migration.prefixes`: {'; '.join(lines)}"


def _owned_by(client: Client, source: Source) -> list[str]:
    """Returns nothing if the prefixes are only the profile's guess, and v2 has no key there."""
    prefixes = client.owned_prefixes()
    guessed = not (client.config_path or client.application.prefixes)
    if guessed and not any(is_under(prefixes, path) for path, _ in source.mirror.key_handlings()):
        return []
    return prefixes


def _written_prefixes(source: Source, prefixes: Prefixes, known: set[str], *, wait: bool) -> set[str]:
    """Watches the log for writes outside the `known` prefixes.

    With `wait`, it watches for the quiet period, and longer for a prefix that has been renewed lately.
    """

    def unknown_prefixes(paths: Iterable[str]) -> set[str]:
        policy = source.policies.policy
        unknown = (path for path in paths if not is_under(known, path) and policy(path).policy != "leave")
        # A write to a directory above a known prefix, as when a client makes its namespace, is nobody's.
        return {prefix for prefix in map(prefixes.of, unknown) if not prefixes.is_divided(prefix)}

    suspects = unknown_prefixes(_maybe_kept_alive(source)) if wait else set()
    least = min(RENEWAL_WAIT, source.cluster.spec.migration.quiet_period) if wait else 0
    while True:
        watched = time.monotonic() - source.opened
        source.record.mark()
        written = unknown_prefixes(source.record.since(source.mirror.mark) or ())
        if watched >= (RENEWAL_WAIT if suspects - written else least):
            return written
        source.cluster.safe_points.sleep(0.25)


def _maybe_kept_alive(source: Source) -> Iterator[str]:
    """Yields the paths that were renewed in the last minute, or must be in the next."""
    member = source.record.member
    now = ServerClock(member.host).now()
    status = member.api.v3.settled_status()
    activity = Activity(member, status.raft_index - LOOK_BACK)
    activity.read_through(status)
    nodes = (node for kind in _TAKEN for node in source.mirror.stored(kind, math.inf))
    yield from (node.path for node in nodes if node.expires and node.expires < now + HEARTBEAT)
    yield from activity.renewed(activity.index_at(now - HEARTBEAT))
