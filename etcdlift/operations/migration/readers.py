"""Finds clients that only read or watch v2. After the cut-over they would act on stale data for ever."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from etcdlift.base import Refused, Transient, counted, some
from etcdlift.cluster import Client, Cluster, Findings, Member
from etcdlift.cluster.findings import Finding
from etcdlift.cluster.v2_traffic import Caller, Counters, callers, open_watches, read_counters
from etcdlift.cluster.waves import clients_of
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.policy import Policies, read_policies
from etcdlift.operations.usage import rules
from etcdlift.operations.usage.activity import ask_each

R = TypeVar("R")
CHECK = "v2-readers"
_REMEDY = "move that client to v3 and list it, or stop it, or give its prefix the policy `leave`"


class Readers:
    """Watches for v2 readers from `begin` to `count`, in the members' counters and in the raft log."""

    def __init__(self, cluster: Cluster, record: ChangeRecord, policies: Policies) -> None:
        self.tolerated: Finding | None = None  # what was found and did not refuse
        self._cluster = cluster
        self._record = record
        self._policies = policies
        # At `begin`, by member: when it started, and how many reads it had served.
        self.totals: dict[str, tuple[float, int]] = {}
        self._raft_index = 0
        self._before: dict[Member, Counters] = {}
        self._after: dict[Member, Counters] = {}

    def begin(self, raft_index: int) -> None:
        """Call this once the listed clients have stopped."""
        self._raft_index = raft_index
        self._before = _ask_each(self._cluster, read_counters)
        for member, counters in self._before.items():
            self.totals[member.name] = (counters.started, counters.reads + member.api.v2.reads)

    def count(self) -> None:
        self._after = _ask_each(self._cluster, read_counters)

    def require_none(self) -> None:
        """Raises Refused if anyone read or watched v2 from `begin` to `count`. The record must be as new."""
        cluster = self._cluster
        findings = Findings(cluster.spec.waive)
        what = "v2 is still read or watched, although the listed clients are stopped"
        self.judge(findings, CHECK, what, stopped=clients_of(cluster.journal.migration, cluster.clients))
        for finding in findings.errors:
            error = Refused(f"[{CHECK}] {finding.message}", advice=finding.advice)
            error.details = findings.to_json()
            raise error
        for finding in findings.all:
            self.tolerated = finding
            cluster.observer.say(str(finding))

    def judge(
        self,
        findings: Findings,
        check: str,
        what: str,
        *,
        stopped: Sequence[Client] = (),
        watches: bool = True,
    ) -> None:
        """Adds a finding if anyone read or watched v2 from `begin` to `count`."""
        cluster = self._cluster
        read = self._record.read_since(self._raft_index)
        paths = {path for path in read if not self._policies.holds_left(path)}
        signs = []
        for member, now in self._after.items():
            traffic = now.since(self._before.get(member, now))
            signs += rules.signs_of_readers(member.name, traffic, with_watches=watches)
        if paths:
            signs.append(f"reads of {some(paths)}")
            what = f"{what}: {', '.join(signs)}{_connected(_callers(cluster))}"
            findings.fail(check, what, advice=_REMEDY, waivable=True)
        elif signs:
            judge_unseen(cluster, findings, check, f"{what}: {', '.join(signs)}", stopped)


def judge_unseen(
    cluster: Cluster, findings: Findings, check: str, what: str, stopped: Sequence[Client] = ()
) -> None:
    """Adds a finding for watches or plain reads, of which etcd does not say what they are for.

    They pass only if a prefix stays on v2, and all who are connected are known to have a right to be.
    """
    found = _callers(cluster)
    what += _connected(found)
    if not any_prefix_stays(cluster):
        findings.fail(check, what, advice=_REMEDY, waivable=True)
        return
    running = [client for client in cluster.clients if client not in stopped]
    accepted = rules.waived_addresses(CHECK, cluster.spec.waive)
    strangers = rules.strangers(found, {client.name for client in running}, accepted)
    left = read_policies(cluster).with_policy("leave")
    one_stays = any(left.reaches(client.owned_prefixes()) for client in running)
    if strangers or not (accepted or one_stays):
        findings.fail(check, what, advice=_by_address(strangers), waivable=True)
    else:
        findings.warn(check, what, advice="each is a listed client that keeps running, or is waived")


def check_watchers(cluster: Cluster, findings: Findings) -> None:
    """Looks, while the clients run, for an open watch that may be an unlisted client's."""
    if not (watches := sum(_ask_each(cluster, open_watches).values())):
        return
    found = _callers(cluster)
    what = f"v2 has {counted(watches, 'open watch', 'open watches')}"
    if any_prefix_stays(cluster):
        accepted = rules.waived_addresses(CHECK, cluster.spec.waive)
        if strangers := rules.strangers(found, {client.name for client in cluster.clients}, accepted):
            findings.fail(CHECK, what + _connected(strangers), advice=_by_address(strangers), waivable=True)
    elif suspects := [caller for caller in found if not (cluster.clients and caller.hosts)]:
        advice = f"one that is still open at the cut-over refuses it; {_REMEDY}"
        findings.warn(CHECK, what + _connected(suspects), advice=advice)


def _by_address(strangers: list[Caller]) -> str:
    waivers = rules.waivers_for(CHECK, {caller.address for caller in strangers} or ["ADDRESS"])
    return (
        "etcd does not say for which keys, so stop that client or move it to v3; if it uses only v3 or "
        f"prefixes that stay on v2, list it under `applications`, or add {waivers} to `waive`"
    )


def any_prefix_stays(cluster: Cluster) -> bool:
    return any(entry.policy == "leave" for entry in cluster.spec.migration.prefixes)


def _callers(cluster: Cluster) -> list[Caller]:
    found = _ask_each(cluster, lambda member: callers(member, cluster.spec))
    return [caller for own in found.values() for caller in own]


def _connected(found: list[Caller]) -> str:
    names = {f"{caller.address} ({some(caller.hosts) or 'not listed'})" for caller in found}
    return f"; connected to etcd: {some(names)}" if names else ""


def _ask_each(cluster: Cluster, look: Callable[[Member], R]) -> dict[Member, R]:
    """Leaves out a member that does not answer, and says so. Its clients go to the others."""
    answers, errors = ask_each(look, cluster.members)
    for error in errors:
        if not isinstance(error, Transient):
            raise error
        cluster.observer.say(f"A member's v2 readers cannot be seen: {error.headline}")
    return answers
