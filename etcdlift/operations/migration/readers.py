"""Finds clients that only read or watch v2. After the cut-over they would act on stale data for ever."""

from collections.abc import Callable
from typing import TypeVar

from etcdlift.base import LiftError, Refused, Transient, attempt_each, some
from etcdlift.cluster import Cluster, Findings, Member
from etcdlift.cluster.findings import Finding
from etcdlift.cluster.v2_traffic import Caller, Counters, callers, open_watches, read_counters
from etcdlift.keyspace.change_record import ChangeRecord
from etcdlift.keyspace.policy import Policies

R = TypeVar("R")
CHECK = "v2-readers"
_REMEDY = "move that client to v3 and list it, or stop it, or give its prefix the policy `leave`"


class Readers:
    def __init__(self, cluster: Cluster, record: ChangeRecord, policies: Policies) -> None:
        self.tolerated: Finding | None = None  # what was found and did not refuse
        self._cluster, self._record, self._policies = cluster, record, policies
        self._raft_index = 0
        self._before: dict[Member, Counters] = {}
        self._after: dict[Member, Counters] = {}

    def begin(self, raft_index: int) -> None:
        """Call this once the listed clients have stopped."""
        self._raft_index, self._before = raft_index, _ask_each(self._cluster, read_counters)

    def count(self) -> None:
        self._after = _ask_each(self._cluster, read_counters)

    def require_none(self) -> None:
        """Raises Refused if anyone read or watched v2 from `begin` to `count`. The record must be as new."""
        cluster, policies = self._cluster, self._policies
        paths = {path for path in self._record.read_since(self._raft_index) if not policies.holds_left(path)}
        if not (signs := [*self._counted(), *([f"reads of {some(paths)}"] if paths else [])]):
            return
        findings = Findings(cluster.spec.waive)
        what = f"v2 is still read or watched, although the listed clients are stopped: {', '.join(signs)}"
        what += _connected(_callers(cluster))
        if paths or not _any_stays(cluster):
            findings.fail(CHECK, what, advice=_REMEDY, waivable=True)
        else:
            advice = "etcd does not say on what: each should be a client of a prefix that is left on v2"
            findings.warn(CHECK, what, advice=advice)
        (finding,) = findings.all
        if findings.errors:
            error = Refused(f"[{CHECK}] {what}", advice=finding.advice)
            error.details = findings.to_json()
            raise error
        self.tolerated = finding
        cluster.observer.say(str(finding))

    def _counted(self) -> list[str]:
        signs = []
        for member, now in self._after.items():
            before = self._before.get(member, now)
            watches = now.watches or now.watches_begun - before.watches_begun
            for count, one, many in (
                (watches, "watch", "watches"),
                (now.reads - before.reads, "read", "reads"),
            ):
                if count > 0:
                    signs.append(f"{count} {one if count == 1 else many} on {member.name}")
        return signs


def warn_of_watchers(cluster: Cluster, findings: Findings) -> None:
    """Warns while the clients run, if an open watch may well be an unlisted client's."""
    if _any_stays(cluster) or not (watches := sum(_ask_each(cluster, open_watches).values())):
        return
    suspects = [caller for caller in _callers(cluster) if not (cluster.clients and caller.hosts)]
    if suspects:
        what = f"v2 has {watches} open {'watch' if watches == 1 else 'watches'}{_connected(suspects)}"
        findings.warn(CHECK, what, advice=f"one that is still open at the cut-over refuses it; {_REMEDY}")


def _any_stays(cluster: Cluster) -> bool:
    return any(entry.policy == "leave" for entry in cluster.spec.migration.prefixes)


def _callers(cluster: Cluster) -> list[Caller]:
    found = _ask_each(cluster, lambda member: callers(member, cluster.spec))
    return [caller for own in found.values() for caller in own]


def _connected(found: list[Caller]) -> str:
    names = {f"{caller.address} ({some(caller.hosts) or 'not listed'})" for caller in found}
    return f"; connected to etcd: {some(names)}" if names else ""


def _ask_each(cluster: Cluster, look: Callable[[Member], R]) -> dict[Member, R]:
    """Leaves out a member that does not answer, and says so. Its clients turn to the others."""
    answers = {}
    for member, answer in zip(cluster.members, attempt_each(look, cluster.members), strict=True):
        if isinstance(answer, Transient):
            cluster.observer.say(f"A member's v2 readers cannot be seen: {answer.headline}")
        elif isinstance(answer, LiftError):
            raise answer
        else:
            answers[member] = answer
    return answers
