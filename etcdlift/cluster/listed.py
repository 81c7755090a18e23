"""Compares the cluster file's etcd hosts with etcd's member list or, if none answers, with the journal."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from etcdlift.base import LiftError, Transient, attempt_each, counted, each, some
from etcdlift.cluster.cluster import Cluster
from etcdlift.cluster.findings import Findings
from etcdlift.cluster.healthy import require_one_cluster
from etcdlift.cluster.lost import answering, require_none_listed
from etcdlift.cluster.member import Member
from etcdlift.cluster.state.journal import Journal, LostHost
from etcdlift.cluster.stored_members import members_in_files
from etcdlift.cluster.topology import DO_THAT, HostFacts, match_hosts, stray_problems, unlisted_problem
from etcdlift.etcd import member_list
from etcdlift.etcd.member_list import ListedMember
from etcdlift.etcd.urls import items_in
from etcdlift.etcd.v3 import Status

CHECK = "members"
_UNLISTED = "unlisted-members"
_OR_OFF = (
    "list every member under `etcd.hosts`; if the others are gone for good, see that they stay off, and run "
    "`etcdlift recover CLUSTER --from HOST`, which keeps the survivor's writes, while a restore discards them"
)


class Listing:
    """What the listed hosts say of their cluster. With `joiners`, `etcd.new_hosts` count as listed."""

    def __init__(self, cluster: Cluster, *, joiners: bool = False) -> None:
        self._cluster = cluster
        known = [member.name for member in cluster.members]
        new = [host for host in cluster.spec.new_etcd_hosts if joiners and host.name not in known]
        hosts = [*cluster.members, *map(cluster.member_on, new)]
        answers = zip(hosts, attempt_each(lambda member: member.api.v3.status(), hosts), strict=True)
        self._statuses = {member: answer for member, answer in answers if isinstance(answer, Status)}
        facts = each(lambda member: _facts_of(member, self._statuses.get(member)), hosts)
        self._facts = [replace(one, is_new=one.host not in known) for one in facts]
        self._lists: dict[str, list[ListedMember]] = {}  # by cluster id
        self._led: set[str] = set()  # the ids of the clusters that have a leader
        for member in sorted(cluster.members, key=self._lacks_leader):  # whose list may be stale
            status = self._statuses.get(member)
            if status and status.cluster_id not in self._lists:
                with suppress(LiftError):  # a learner gives no list
                    self._lists[status.cluster_id] = member_list.read(member.api.v3)
            if status and status.leader_id:
                self._led.add(status.cluster_id)

    def check_all(self, findings: Findings) -> None:
        """Refuses every mismatch between the listed hosts and the members."""
        with suppress(Transient):  # the journal is out of reach, which the look at the hosts explains
            if self._cluster.journal.lost:
                findings.attempt(CHECK, lambda: require_none_listed(self._cluster))
        self.check_one_cluster(findings)
        self.check_unlisted(findings, never_started=True)
        self.check_strays(findings)

    def check_one_cluster(self, findings: Findings) -> None:
        listed = {m.name: status for m, status in self._statuses.items() if m in self._cluster.members}
        findings.attempt(CHECK, lambda: require_one_cluster(listed))

    def check_unlisted(self, findings: Findings, *, never_started: bool = False) -> None:
        """Refuses members that are on no listed host. One that never started holds no data."""
        for cluster_id, entries in self._lists.items():
            matched = match_hosts(self._facts, entries).values()
            for entry in entries:
                if entry in matched or not (entry.name or never_started):
                    continue
                if cluster_id in self._led:
                    findings.fail(CHECK, unlisted_problem(entry), advice=DO_THAT)
                else:
                    findings.fail(_UNLISTED, unlisted_problem(entry), advice=_OR_OFF, waivable=True)
        if not self._lists:
            self._check_without_etcd(findings)

    def check_strays(self, findings: Findings) -> None:
        """Refuses listed hosts that are no members. Only one cluster with a leader can show that."""
        if len(self._lists) == 1 and self._led == set(self._lists):
            (entries,) = self._lists.values()
            matched = match_hosts(self._facts, entries)
            for problem in stray_problems(self._facts[: len(self._cluster.members)], matched):
                findings.fail(CHECK, problem, advice=DO_THAT)

    def _lacks_leader(self, member: Member) -> bool:
        return not (member in self._statuses and self._statuses[member].leader_id)

    def _check_without_etcd(self, findings: Findings) -> None:
        """Goes by the journal's hosts, or else by those that a member's config or data names."""
        hosts = {facts.host for facts in self._facts}
        for old, new in moved_hosts(self._cluster.journal).items():
            if old in hosts and new not in {member.name for member in self._statuses}:
                what = f"no member answers, and the journal says that the member on {old} has moved to {new}"
                advice = f"list {new} in the place of {old} under `etcd.hosts`"
                findings.fail(_UNLISTED, what, advice=advice, waivable=True)
        stored = dict(zip(self._cluster.members, each(_stored_members, self._cluster.members), strict=True))
        if running := self._running_elsewhere(stored):
            what = f"no listed member answers, but etcd runs on {some(running)}, which their data names"
            findings.fail(_UNLISTED, what, advice=_OR_OFF, waivable=True)
        source = "the journal"
        names = self._cluster.journal.members
        if not names:
            source = "a member's initial-cluster"
            names = max(each(_initial_members, self._cluster.members), key=len)
        # The cluster may have grown since. A recovery that was called off has journalled only its survivor.
        if len(names) <= len(self._facts) and (source != "the journal" or len(self._facts) == 1):
            source = "a member's data"
            names = [entry.name for entry in max(stored.values(), key=len)]
        if len(names) > len(self._facts):
            listed = counted(len(self._facts), "host")
            what = f"no member answers; the cluster file lists {listed}, and {source} has {some(names)}"
            findings.fail(_UNLISTED, what, advice=_OR_OFF, waivable=True)

    def _running_elsewhere(self, stored: Mapping[Member, list[ListedMember]]) -> list[str]:
        """Returns the members that the listed hosts' data names, and that run on other hosts."""
        urls = {url for facts in self._facts for url in facts.peer_urls}
        names = {name for facts in self._facts for name in (facts.host, facts.etcd_name)}
        others = {
            entry.id: LostHost(name=entry.name, member_id=entry.id, peer_urls=list(entry.peer_urls))
            for entry in chain.from_iterable(stored.values())
            if entry.name not in names and urls.isdisjoint(entry.peer_urls)
        }
        asking = [member for member, entries in stored.items() if entries]
        return sorted(host.name for host in answering(asking, list(others.values()), or_open=True))


def moved_hosts(journal: Journal) -> dict[str, str]:
    """Returns the host that each member has moved to, by the host that it has left for good."""
    moved: dict[str, str] = {}
    for record in journal.runs:
        dropped = {change.host for change in record.standing if change.kind == "drop-member"}
        for change in record.standing:
            if change.kind == "move-member" and change.host in dropped:
                moved[str(change.host)] = change.key
            elif change.kind == "join-member":
                moved.pop(str(change.host), None)
    return moved


def require_listed(cluster: Cluster, *, joiners: bool = True) -> None:
    """Raises Refused if a member is on no listed host, so that whatever is looked at would leave it out."""
    findings = Findings(cluster.spec.waive)
    if cluster.members:
        Listing(cluster, joiners=joiners).check_unlisted(findings)
    findings.require_none()


def listing_problems(cluster: Cluster) -> list[str]:
    """Returns a sentence for each mismatch between the listed hosts and the members."""
    findings = Findings(cluster.spec.waive)
    findings.attempt(CHECK, lambda: Listing(cluster).check_all(findings))
    return [finding.message for finding in findings.errors]


def _facts_of(member: Member, status: Status | None) -> HostFacts:
    facts = replace(HostFacts.of(member.spec), member_id=status.member_id if status else None)
    with suppress(LiftError):  # the host is down, or has lost etcd
        urls = items_in(member.launch.configured, "initial-advertise-peer-urls")
        return replace(facts, etcd_name=member.launch.name, peer_urls=urls)
    return facts


def _stored_members(member: Member) -> list[ListedMember]:
    with suppress(LiftError):
        return [entry for entry in members_in_files(member) if entry.name]
    return []


def _initial_members(member: Member) -> list[str]:
    with suppress(LiftError):
        return sorted(
            {pair.partition("=")[0] for pair in items_in(member.launch.configured, "initial-cluster")}
        )
    return []
