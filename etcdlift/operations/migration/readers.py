"""Finds clients that only read or watch v2. After the cut-over they would act on stale data for ever."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from etcdlift.base import LiftError, Refused, Transient, attempt_each, some
from etcdlift.cluster import Client, Cluster, Findings, Member
from etcdlift.cluster.findings import Finding
from etcdlift.cluster.v2_traffic import Caller, Counters, callers, open_watches, read_counters
from etcdlift.cluster.waves import clients_of
from etcdlift.operations.keyspace.change_record import ChangeRecord
from etcdlift.operations.keyspace.policy import Policies, read_policies

R = TypeVar("R")
CHECK = "v2-readers"
_REMEDY = "move that client to v3 and list it, or stop it, or give its prefix the policy `leave`"


class Readers:
    def __init__(self, cluster: Cluster, record: ChangeRecord, policies: Policies) -> None:
        self.tolerated: Finding | None = None  # what was found and did not refuse
        self._cluster, self._record, self._policies = cluster, record, policies
        # At `begin`, by member: when it started, and how many reads it had served.
        self.totals: dict[str, tuple[float, int]] = {}
        self._raft_index = 0
        self._before: dict[Member, Counters] = {}
        self._after: dict[Member, Counters] = {}

    def begin(self, raft_index: int) -> None:
        """Call this once the listed clients have stopped."""
        self._raft_index, self._before = raft_index, _ask_each(self._cluster, read_counters)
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
        signs = self._counted(with_watches=watches)
        if paths:
            signs.append(f"reads of {some(paths)}")
            what = f"{what}: {', '.join(signs)}{_connected(_callers(cluster))}"
            findings.fail(check, what, advice=_REMEDY, waivable=True)
        elif signs:
            judge_unseen(cluster, findings, check, f"{what}: {', '.join(signs)}", stopped)

    def _counted(self, *, with_watches: bool) -> list[str]:
        signs = []
        for member, now in self._after.items():
            before = self._before.get(member, now)
            watches = now.watches or now.watches_begun - before.watches_begun
            for count, one, many in (
                (watches if with_watches else 0, "watch", "watches"),
                (now.reads - before.reads, "read", "reads"),
            ):
                if count > 0:
                    signs.append(f"{count} {one if count == 1 else many} on {member.name}")
        return signs


def judge_unseen(
    cluster: Cluster, findings: Findings, check: str, what: str, stopped: Sequence[Client] = ()
) -> None:
    """Adds a finding for watches or plain reads, of which etcd does not say what they are for.

    They pass only if a prefix stays on v2, and all who are connected are known to have a right to be.
    """
    found = _callers(cluster)
    what += _connected(found)
    if not _any_stays(cluster):
        findings.fail(check, what, advice=_REMEDY, waivable=True)
        return
    running = [client for client in cluster.clients if client not in stopped]
    accepted = _waived_addresses(cluster)
    strangers = _strangers(found, running, accepted)
    left = read_policies(cluster).with_policy("leave")
    one_stays = any(left.reaches(client.owned_prefixes()) for client in running)
    if strangers or not (accepted or one_stays):
        findings.fail(check, what, advice=_by_address(strangers), waivable=True)
    else:
        findings.warn(check, what, advice="each is a listed client that keeps running, or is waived")


def check_watchers(cluster: Cluster, findings: Findings) -> None:
    """Looks, while the clients run, for an open watch that may well be an unlisted client's."""
    if not (watches := sum(_ask_each(cluster, open_watches).values())):
        return
    found = _callers(cluster)
    what = f"v2 has {watches} open {'watch' if watches == 1 else 'watches'}"
    if _any_stays(cluster):
        if strangers := _strangers(found, cluster.clients, _waived_addresses(cluster)):
            findings.fail(CHECK, what + _connected(strangers), advice=_by_address(strangers), waivable=True)
    elif suspects := [caller for caller in found if not (cluster.clients and caller.hosts)]:
        advice = f"one that is still open at the cut-over refuses it; {_REMEDY}"
        findings.warn(CHECK, what + _connected(suspects), advice=advice)


def _strangers(found: list[Caller], known: Sequence[Client], accepted: Collection[str]) -> list[Caller]:
    hosts = {client.name for client in known}
    return [caller for caller in found if hosts.isdisjoint(caller.hosts) and caller.address not in accepted]


def _waived_addresses(cluster: Cluster) -> set[str]:
    start = f"{CHECK}:"
    return {waiver.removeprefix(start) for waiver in cluster.spec.waive if waiver.startswith(start)}


def _by_address(strangers: list[Caller]) -> str:
    addresses = sorted({caller.address for caller in strangers}) or ["ADDRESS"]
    waivers = ", ".join(f'"{CHECK}:{address}"' for address in addresses)
    return (
        "etcd does not say for which keys, so stop that client or move it to v3; if it uses only v3 or "
        f"prefixes that stay on v2, list it under `applications`, or add {waivers} to `waive`"
    )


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
