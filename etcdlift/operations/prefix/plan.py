"""Plans a restore by prefix: a step for each key that differs, and the counts that the operator approves."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from etcdlift.base import Refused, printable, some, to_text
from etcdlift.cluster import Findings, pick
from etcdlift.cluster.clock import ServerClock
from etcdlift.names import is_utf8
from etcdlift.operations.keyspace.pacing import in_batches
from etcdlift.operations.keyspace.policy import Policies, clamp, first_layout
from etcdlift.operations.prefix.checks import check_source, check_steps
from etcdlift.operations.prefix.comparison import Comparison, compare
from etcdlift.operations.prefix.pair import Pair, Store
from etcdlift.operations.prefix.past import Past
from etcdlift.operations.prefix.selection import Selection
from etcdlift.operations.prefix.since import Point, Since
from etcdlift.operations.prefix.steps import Step, Steps
from etcdlift.operations.prefix.verdicts import Facts, Lease, Verdict, decide
from etcdlift.run.run import Run
from etcdlift.spec.migration import MigrationSpec

Kind = Verdict | Literal["late", "unreadable"]
_EXAMPLES = 10


@dataclass
class Tally:
    """The keys by what becomes of them. Directories are not counted."""

    counts: dict[tuple[str, Store], Counter[Kind]] = field(default_factory=lambda: defaultdict(Counter))
    examples: dict[Kind, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    found: set[str] = field(default_factory=set)  # the prefixes under which the past has anything

    def add(self, selection: Selection, pair: Pair, kind: Kind) -> None:
        prefixes = [prefix.text for prefix in selection.prefixes if prefix.match(pair.key)]
        if pair.old:
            self.found.update(prefixes)
        if not pair.is_directory:
            self.counts[prefixes[0], pair.store][kind] += 1
            if len(self.examples[kind]) < _EXAMPLES:
                self.examples[kind].append(pair.key)

    def total(self, kind: Kind) -> int:
        return sum(counts[kind] for counts in self.counts.values())

    def names(self, kind: Kind) -> str:
        return some(self.examples[kind], self.total(kind))


@dataclass(frozen=True)
class PrefixPlan:
    prefixes: list[str]
    source: str  # in words
    argument: str
    point: Point
    steps: Steps
    tally: Tally
    findings: Findings


def make_plan(run: Run, prefixes: Sequence[str], past: Past, earlier: Point | None) -> PrefixPlan:
    """Raises Refused unless the keys can be restored.

    `earlier` is where the plan of an interrupted attempt began. What clients have written since then stays.
    """
    cluster = run.cluster
    selection = Selection(prefixes)
    point = Point.now(cluster)
    if earlier and (earlier.cluster_id, earlier.cut_overs) == (point.cluster_id, point.cut_overs):
        point = earlier
    comparison = compare(cluster, past, selection)
    findings = Findings(run.spec.waive)
    check_source(past, comparison, findings)
    findings.require_none()
    planner = _Planner(run, comparison, past.moment, point)
    steps = Steps.of(planner.steps())
    tally = planner.tally
    if not tally.found:
        raise Refused(
            f"{past.words} has no key at or under {some(prefixes)}",
            advice="a prefix takes whole segments, so end it with * to take the start of a name; "
            "`etcdlift backup CLUSTER --show latest` shows a backup's prefixes",
        )
    for prefix in prefixes:
        if prefix not in tally.found:
            findings.warn("prefix-empty", f"there was no key at or under {printable(prefix)} then")
    if tally.total("unreadable"):
        what = f"these v2 keys have bytes that are not known, so they stay: {tally.names('unreadable')}"
        findings.fail("prefix-bytes", what, advice="choose prefixes without them", waivable=True)
    check_steps(cluster, steps, findings)
    findings.require_none()
    return PrefixPlan(list(prefixes), past.words, past.argument, point, steps, tally, findings)


class _Planner:
    def __init__(self, run: Run, comparison: Comparison, then: float, point: Point) -> None:
        self.tally = Tally()
        self._cluster = run.cluster
        self._comparison = comparison
        self._then = then
        self._point = point
        self._leader = pick(run.members, leader=True)
        self._clock = ServerClock(self._leader.host)
        layout = first_layout(run.cluster.applications)
        self._profiles = Policies(layout, MigrationSpec())  # a profile skips only its application's locks
        self._rules = Policies(layout, run.spec.migration)
        self._since = Since(run.cluster, self._leader, point, comparison.selection)
        self._has_lost_bytes = comparison.has_lost_bytes()
        self._expiring: set[bytes] = set()  # the v2 directories that will have a TTL, their own or a parent's

    def steps(self) -> Iterator[Step]:
        self._since.catch_up("v3")
        if self._point.v2_index:
            self._since.catch_up("v2")
        for pairs in in_batches(self._comparison.pairs(), 50):
            leases = self._leases(pairs)
            for pair in pairs:
                kind, step = self._step(pair, leases.get(pair.old.lease) if pair.old else None)
                self.tally.add(self._comparison.selection, pair, kind)
                if step:
                    yield step
            self._cluster.tick()

    def _leases(self, pairs: list[Pair]) -> dict[int, Lease]:
        ids = list({pair.old.lease for pair in pairs if pair.old and pair.status != "same"} - {0})
        now = self._clock.now()
        replies = zip(ids, self._leader.api.v3.leases_left(ids), strict=True)
        return {lease: Lease(r.grantedTTL, now + r.TTL) for lease, r in replies if r and r.TTL >= 0}

    def _step(self, pair: Pair, lease: Lease | None) -> tuple[Kind, Step | None]:
        path = to_text(pair.key)
        rule = self._rules.rule(path) if pair.store == "v3" else None
        is_lock = self._profiles.policy(path).policy == "skip"
        rule_ttl = clamp(rule.spec) if rule and rule.spec.must_expire else None
        verdict, wanted = decide(pair, Facts(self._then, self._clock.now(), lease, is_lock, rule_ttl))
        is_written = verdict in ("put back", "change", "delete")
        after = wanted if is_written else pair.live
        if pair.is_directory and after and after.expires:
            self._expiring.add(pair.key)
        if not is_written:
            return verdict, None
        if self._is_unreadable(pair):
            return "unreadable", None
        if wanted and wanted.inherits and _parent(pair.key) in self._expiring:
            wanted = wanted._replace(expires=None)  # so that it lives on if the directory's TTL is renewed
        is_late = self._is_late(pair)
        return "late" if is_late else verdict, Step(pair.store, pair.key, pair.live, wanted, is_late)

    def _is_unreadable(self, pair: Pair) -> bool:
        if any(state and state.lost for state in (pair.old, pair.live)):
            return True
        return (
            self._has_lost_bytes and not pair.old and not is_utf8(to_text(pair.key))
        )  # it may be such a one

    def _is_late(self, pair: Pair) -> bool:
        if pair.live:
            return pair.live.modified > self._point.of(pair.store)
        return self._since.was_deleted(
            pair.store, pair.key.removesuffix(b"/") if pair.is_directory else pair.key
        )


def _parent(key: bytes) -> bytes:
    return key.removesuffix(b"/").rpartition(b"/")[0] + b"/"
