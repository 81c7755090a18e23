"""Names the v2 prefixes that no listed client owns, and wants a decision on each."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from etcdlift.base import counted, each, printable
from etcdlift.cluster import Client, Findings
from etcdlift.cluster.clock import ServerClock
from etcdlift.names import covers, spelled_out
from etcdlift.operations.keyspace.policy import Fate
from etcdlift.operations.keyspace.prefixes import Prefixes, telling_names
from etcdlift.operations.keyspace.request_log import HEARTBEAT, LOOK_BACK, RENEWAL_WAIT, SCHEMA, RequestLog
from etcdlift.operations.migration.source import Source
from etcdlift.scratch_db import open_scratch_db

CHECK = "unowned"
_MOST_NAMED = 200  # in --json
_MOST_SHOWN = 8
_TAKEN: tuple[Fate, ...] = ("move", "skip", "directory")
_CHOICES = {
    "leave": "its client stays on v2",
    "copy": "you stop its client before the upgrade, and start it on v3 after",
    "skip": "its keys are not wanted in v3",
}


@dataclass
class Unowned:
    prefix: str
    keys: int
    application: str | None  # a guess from its layout
    policy: str
    written: bool  # while we watched, and the cluster file has no policy for that

    def __str__(self) -> str:
        facts = [f"{self.keys} {'key' if self.keys == 1 else 'keys'}", self.policy]
        likely = [f"likely {self.application}"] if self.application else []
        return f"{printable(self.prefix)} ({', '.join(likely + facts)})"


def check_unowned(source: Source, findings: Findings) -> None:
    """The mirror must have been filled once. Its listing of v2 counts as part of the watch."""
    cluster, mirror = source.cluster, source.mirror
    findings.checked.append(CHECK)
    own = each(lambda client: _owned_by(client, source), cluster.clients)
    owned = {prefix for prefixes in own for prefix in prefixes}
    decided = {entry.prefix for entry in cluster.spec.migration.prefixes}
    decided |= {prefix for application in cluster.applications for prefix in application.spec.prefixes}
    unowned = (path for path in mirror.all_paths() if not _under(owned, path))
    prefixes = Prefixes(telling_names(unowned), owned | decided)

    counts = Counter[str]()
    undecided: set[str] = set()
    for path, fate in mirror.key_fates():
        if _under(owned, path) or (fate == "leave" and not _under(decided, path)):
            continue
        prefix = prefixes.of(path)
        if not _under(decided, path) and len(undecided) < _MOST_NAMED:
            undecided.add(prefix)
        counts[prefix if prefix in counts or len(counts) < _MOST_NAMED else ""] += 1
    further = counts.pop("", 0)

    # Where a listed client's keys may lie anywhere, or none is listed, a write shows no stranger.
    owners_are_known = bool(own) and all(own)
    watch = _Watch(source, prefixes, owned | decided)
    written = watch.written(wait=bool(undecided)) if owners_are_known else set()
    found = [
        Unowned(
            spelled_out(prefix),
            counts[prefix],
            prefixes.application(prefix),
            source.policies.policy(prefix).policy,
            prefix in written,
        )
        for prefix in sorted({*counts, *sorted(written)[:_MOST_NAMED]})
    ]
    findings.details["unowned_prefixes"] = list(map(asdict, found))
    open_prefixes = set(map(spelled_out, undecided))
    refused = [one for one in found if one.written or (owners_are_known and one.prefix in open_prefixes)]
    if named := [one for one in found if one not in refused]:
        what = "no listed client owns" if all(own) else "the cluster file does not say who owns"
        findings.warn(CHECK, f"{what} these v2 prefixes: {_rolled_up(named, further)}")
    refused.sort(key=lambda one: not one.written)
    for one in refused[:_MOST_SHOWN]:
        state = "is being written" if one.written else "has no policy"
        findings.fail(
            CHECK, f"{one} {state}, and no listed client owns it", advice=lines_to_paste(one.prefix)
        )
    if rest := refused[_MOST_SHOWN:]:
        what = f"these prefixes need a policy too: {_rolled_up(rest, further)}"
        advice = "one line for a directory above them decides for all, and --json names them"
        findings.fail(CHECK, what, advice=advice)


def _rolled_up(found: list[Unowned], further: int) -> str:
    """Names the first prefixes, and counts the keys of the others with `further` more."""
    keys = further + sum(one.keys for one in found[_MOST_SHOWN:])
    names = ", ".join(map(str, found[:_MOST_SHOWN]))
    return f"{names}, and others with {counted(keys, 'key')}" if keys else names


def lines_to_paste(prefix: str) -> str:
    text = (
        prefix
        if re.fullmatch(r"[\w/.-]+", prefix)
        else json.dumps(prefix, ensure_ascii=not prefix.isprintable())
    )
    lines = [f"`- {{prefix: {text}, policy: {policy}}}` if {when}" for policy, when in _CHOICES.items()]
    return f"list its client, or add one line under `migration.prefixes`: {'; '.join(lines)}"


def _owned_by(client: Client, source: Source) -> list[str]:
    """Returns nothing if the prefixes are only the profile's guess, and v2 has no key there."""
    prefixes = client.owned_prefixes()
    guessed = not (client.config_path or client.application.prefixes)
    return (
        []
        if guessed and not any(_under(prefixes, path) for path, _ in source.mirror.key_fates())
        else prefixes
    )


def _under(prefixes: Iterable[str], path: str) -> bool:
    return any(covers(prefix, path) for prefix in prefixes)


class _Watch:
    """Watches the log for writes outside the `known` prefixes."""

    def __init__(self, source: Source, prefixes: Prefixes, known: set[str]) -> None:
        self._source, self._prefixes, self._known = source, prefixes, known

    def written(self, *, wait: bool) -> set[str]:
        """With `wait`, watches for the quiet period, and longer for a prefix that has been renewed lately."""
        source = self._source
        suspects = self._suspects() if wait else set()
        least = min(RENEWAL_WAIT, source.cluster.spec.migration.quiet_period) if wait else 0
        while True:
            watched = time.monotonic() - source.opened
            source.record.mark()
            written = self._strangers(source.record.since(source.mirror.mark) or ())
            if watched >= (RENEWAL_WAIT if suspects - written else least):
                return written
            source.cluster.safe_points.sleep(0.25)

    def _suspects(self) -> set[str]:
        """Returns the prefixes with a key that was renewed in the last minute, or must be in the next."""
        mirror, member = self._source.mirror, self._source.record.member
        now, status = ServerClock(member.host).now(), member.api.v3.settled_status()
        log = RequestLog(open_scratch_db(SCHEMA), member, status.raft_index - LOOK_BACK)
        log.read_through(status)
        nodes = (node for fate in _TAKEN for node in mirror.stored(fate, math.inf))
        ending = (node.path for node in nodes if node.expires and node.expires < now + HEARTBEAT)
        return self._strangers(ending) | self._strangers(log.renewed(log.index_at(now - HEARTBEAT)))

    def _strangers(self, paths: Iterable[str]) -> set[str]:
        policy = self._source.policies.policy
        unknown = (p for p in paths if not _under(self._known, p) and policy(p).policy != "leave")
        # A write to a directory above a known prefix, as when a client makes its namespace, is nobody's.
        return {prefix for prefix in map(self._prefixes.of, unknown) if not self._prefixes.is_divided(prefix)}
