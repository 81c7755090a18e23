"""The `remove-member` command: takes a member out of the cluster for good, whether it is dead or alive."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from etcdlift.base import LiftError, Refused, attempt_each, some
from etcdlift.cluster import Client, Findings, Member
from etcdlift.cluster.healthy import require_links, require_one_cluster
from etcdlift.cluster.quorum import probe_each, require_ready
from etcdlift.cluster.state.copies import JournalCopies
from etcdlift.cluster.state.lock import IF_MAJORITY_IS_LOST
from etcdlift.cluster.state.policy import Policy
from etcdlift.cluster.topology import VALID_COUNTS, HostFacts, certain_entry
from etcdlift.etcd import member_list
from etcdlift.etcd.member_list import ListedMember
from etcdlift.etcd.v3 import Status
from etcdlift.operations.membership import follow, leave
from etcdlift.operations.membership.client_urls import Departure, UrlEdit
from etcdlift.operations.membership.cluster_file import unlist_host
from etcdlift.operations.membership.connectivity import peer_urls
from etcdlift.operations.membership.install import InstallEtcd
from etcdlift.operations.membership.join import JoinMember
from etcdlift.operations.membership.leave import DropMember, MoveMember, RemoveForReplacement
from etcdlift.operations.membership.members import MembersResult, read_member_list
from etcdlift.operations.operation import Approved, ChangingOperation, Option
from etcdlift.operations.result import diff_of
from etcdlift.operations.upkeep.checks import allow_lack_of_space
from etcdlift.operations.upkeep.defrag_member import Defragment
from etcdlift.operations.upkeep.restart import warnings_of
from etcdlift.report.outcome import Lines, Outcome
from etcdlift.run.member_restart import Restart
from etcdlift.run.run import Change, Run
from etcdlift.spec.load import is_block_name

_HOST_HELP = "The member's host, by its name in the cluster file, or else the member's id."
_LAST_ENDPOINT = "last-endpoint"
_ON_ONE_MEMBER = (Restart, Defragment, InstallEtcd, JoinMember, RemoveForReplacement)


@dataclass
class RemovalPlan:
    name: str
    host: Member | None  # None for a member that is on no listed host
    entry: ListedMember | None  # None once it is off the member list
    size: int  # of the cluster afterwards
    down: list[str]  # other hosts whose members are unhealthy
    findings: Findings
    can_be_stopped: bool = False
    url_edits: list[UrlEdit] = field(default_factory=list)
    by_hand: list[str] = field(default_factory=list)  # clients whose configs etcdlift cannot edit

    @property
    def words(self) -> Outcome:
        changed = [planned for planned in self.url_edits if planned.changes_file]
        steps = ["take a backup"]
        for one in changed:
            when = "and restart" if one.restarts else "for its next start"
            steps.append(f"{one.client.name}: take the member's URL out of {one.edit.path}, {when}")
        if entry := self.entry:
            urls = ", ".join(entry.peer_urls)
            steps.append(f"remove the member {entry.id:x} at {urls}; this cannot be undone")
        if self.can_be_stopped:
            steps.append(f"stop and disable etcd on {self.name}; its data stays there")
        if self.host:
            steps.append(f"take {self.name} out of `etcd.hosts` in the cluster file")
        spare = self.size - len(self.down) - (self.size // 2 + 1)
        summary = f"Remove {self.name}. That leaves a cluster of {self.size}, of which {spare} more may fail."
        diffs = [diff_of(planned.edit) for planned in changed]
        return Outcome(summary, parts=[Lines("Plan", steps, "lead"), *warnings_of(self.findings), *diffs])

    def left_to_operator(self, unlisted: bool) -> list[str]:
        """Returns what must still be done by hand. `unlisted` is what `remove` has returned."""
        todo = [] if unlisted else [f"take {self.name} out of `etcd.hosts`, which could not be edited"]
        if self.by_hand or not self.url_edits:
            urls = ", ".join(self.entry.client_urls if self.entry else ()) or self.name
            whom = ", ".join(self.by_hand) or "its clients"
            todo.append(f"take {urls} out of the etcd endpoints of {whom}")
        todo += [f"{found.host}: {found.advice}" for found in self.findings.all if found.check == "clients"]
        if self.host and not self.can_be_stopped:
            todo.append(f"if {self.name} comes back, disable its etcd")
        for name in self.down:
            todo.append(f"{name} is down too: bring it back, or run `etcdlift remove-member CLUSTER {name}`")
        if self.size not in VALID_COUNTS and not self.down:
            remedy = "list a host under `etcd.new_hosts` and run `etcdlift scale-up`"
            todo.append(f"for an odd number of members, {remedy}")
        return todo


@dataclass(frozen=True)
class RemoveMemberOperation(ChangingOperation[MembersResult]):
    """Takes a member, dead or alive, out of the cluster for good. Run it again to resume."""

    NAME = "remove-member"
    POLICY = Policy(
        starts_beside_open_run=True,
        is_repair=True,
        tolerates_odd_member=True,
        tolerates_unlisted_member=True,
        destroys_no_write=True,
    )

    host: Annotated[str, Option(_HOST_HELP, "HOST", positional=True)]
    approved: Approved = False

    @property
    def target(self) -> dict[str, Any]:
        return {"host": self.host}

    def plan(self, run: Run) -> RemovalPlan | None:
        """Returns None if it has been removed already. Leaves in `run.members` the healthy ones that stay."""
        name = self.host
        if begun := {change.host for change in run.record.all_of(DropMember)} - {name}:
            other = begun.pop()
            advice = f"first finish it with `etcdlift remove-member CLUSTER {other}`"
            raise Refused(f"the removal of {other} is half done", advice=advice)
        known = {member.name: member for member in run.members}  # a retry may lack some of the hosts
        hosts = [known.get(spec.name) or run.cluster.member_on(spec) for spec in run.spec.etcd_hosts]
        host = next((member for member in hosts if member.name == name), None)
        statuses = attempt_each(lambda member: member.api.v3.status(), hosts)
        answers = {m: status for m, status in zip(hosts, statuses, strict=True) if isinstance(status, Status)}
        require_one_cluster({member.name: status for member, status in answers.items()})
        staying = [member for member in hosts if member is not host]
        healthy = _healthy(name, staying, [member for member in staying if member in answers])
        listed = read_member_list(healthy)
        entry = find_entry(name, host, hosts, answers, listed)
        if not (host or entry or run.record.find(DropMember, name)):
            if any(record.find(DropMember, name) for record in run.journal.runs):
                return None
            what = f"there is no etcd host and no member {name!r}"
            raise Refused(what, advice=f"name one of {some(known)}")
        findings = Findings(run.spec.waive)
        if entry:
            leave.require_quorum_after(name, listed, entry, len(healthy))
        if entry and entry.name:  # one that never started holds no data
            leave.check_leaver(run.cluster, name, findings)
        run.members[:] = healthy
        others = [other for other in listed if other != entry]
        down = [member.name for member in staying if member not in healthy]
        plan = RemovalPlan(name, host, entry, len(others), down, findings)
        findings.attempt("peer-links", lambda: require_links(healthy, run.spec.waive))
        is_corrupt = "CORRUPT" in healthy[0].api.v3.alarms()  # the removal may be its cure
        takes_no_writes = is_corrupt or allow_lack_of_space(run, findings)
        if host:
            with suppress(LiftError):
                plan.can_be_stopped = host.service.exists()
        names = list(filter(None, (host.name, host.spec.address))) if host else []
        departure = Departure(names, entry.client_urls if entry else (), others, takes_no_writes)
        if entry and host and host in answers:  # a dead member's clients have lost it already
            _check_last_endpoints(run.clients, departure, findings)
            listed_clients = {client.name for client in run.clients}
            check = partial(follow.check_connected, run.cluster, host, healthy, listed_clients, findings)
            findings.attempt(follow.CONNECTED, check)
        findings.require_none()
        _plan_clients(run, plan, departure)
        return plan


def _healthy(name: str, staying: list[Member], answering: list[Member]) -> list[Member]:
    if not staying:
        raise Refused(f"{name} is the only etcd host", advice="first add others with `etcdlift scale-up`")
    results = probe_each(answering, leave.ONE_ELECTION)
    if healthy := [member for member in answering if isinstance(results[member.name], Status)]:
        return healthy
    raise Refused(
        f"will not remove {name}, since no other member shows quorum",
        advice=f"bring a majority back; {IF_MAJORITY_IS_LOST}",
    )


def find_entry(
    name: str,
    host: Member | None,
    hosts: list[Member],
    answers: dict[Member, Status],
    listed: list[ListedMember],
) -> ListedMember | None:
    """Returns the entry of the member that is to leave, or None if it has none. It refuses to guess."""
    claimed = {status.member_id: member.name for member, status in answers.items() if member is not host}
    if host and host not in answers:
        unclaimed = [entry for entry in listed if entry.id not in claimed]
        with suppress(LiftError):  # its config may still be readable
            if entry := member_list.find(unclaimed, peer_urls(host)):
                return entry
        silent = [HostFacts.of(m.spec) for m in hosts if m not in answers and m is not host]
        return certain_entry(HostFacts.of(host.spec), unclaimed, silent)
    if host:
        found = [entry for entry in listed if entry.id == answers[host].member_id]
    else:
        found = [entry for entry in listed if name and name in (entry.name, f"{entry.id:x}")]
    if len(found) > 1:
        ids = " or ".join(f"{entry.id:x}" for entry in found)
        raise Refused(f"several members are named {name}", advice=f"give its id: {ids}")
    if found and (owner := claimed.get(found[0].id)):
        advice = "list it only once" if host else f"run `etcdlift remove-member CLUSTER {owner}`"
        raise Refused(f"{name} is the member on the host {owner}", advice=advice)
    return found[0] if found else None


def _check_last_endpoints(clients: list[Client], departure: Departure, findings: Findings) -> None:
    """Fails for each client that may know only the leaving member, and whose config etcdlift cannot edit."""

    def look(client: Client) -> list[str]:
        return [] if departure.plan_edit(client) else departure.settings_left_dead(client)

    advice = f"give it the others' URLs ({', '.join(departure.staying_urls)}), and restart it"
    for client, found in zip(clients, attempt_each(look, clients), strict=True):
        if isinstance(found, LiftError):
            what = f"it may know no other member than this one: {found.what}"
            findings.fail(_LAST_ENDPOINT, what, client.name, advice=found.advice, waivable=True)
        elif found:
            what = f"{' and '.join(found)} in its config leads only to this member"
            findings.fail(_LAST_ENDPOINT, what, client.name, advice=advice, waivable=True)


def _plan_clients(run: Run, plan: RemovalPlan, departure: Departure) -> None:
    """A client that cannot be read is left to the operator, since it may have died with the member."""
    found = attempt_each(departure.plan_edit, run.clients)
    for client, planned in zip(list(run.clients), found, strict=True):
        if isinstance(planned, UrlEdit):
            plan.url_edits.append(planned)
            continue
        plan.by_hand.append(client.name)
        if planned:
            advice = "if it is gone for good, take it out of the cluster file's masters, clients and nodes"
            plan.findings.warn("clients", planned.what, client.name, advice)
            run.clients.remove(client)


def remove(run: Run, plan: RemovalPlan, cluster_file: str) -> bool:
    """Removes and stops the member, and returns whether the cluster file is now without its host.

    Its data stays in place: on that data etcd ends at once, while on none it might begin a new cluster.
    """
    for record in run.journal.open_runs:
        if any(move.host == plan.name for move in record.all_of(MoveMember)):
            record.state = "superseded"  # nothing is left for it to move
    with dropping(run, plan.name, plan.host if plan.can_be_stopped else None, plan.entry, run.members):
        if not plan.host:
            return True
        # From now on a majority of the hosts that stay must have the journal.
        staying = [run.cluster.host(spec) for spec in run.spec.etcd_hosts if spec.name != plan.name]
        run.cluster.copies = JournalCopies(staying, run.spec.local_dir)
        run.save()
        return not is_block_name(cluster_file) and unlist_host(Path(cluster_file), plan.name)


@contextmanager
def dropping(
    run: Run, name: str, host: Member | None, entry: ListedMember | None, members: list[Member]
) -> Iterator[None]:
    """Removes, stops and disables a member. The block is the rest of that change. `members` stay."""
    require_ready(members)
    listed = read_member_list(members)
    if entry:
        leave.require_quorum_after(name, listed, entry, len(members))
    leaver_id = entry.id if entry else None
    must_vote = leave.is_needed_to_vote(listed, len(members))
    with run.change(DropMember(host=name)), run.uninterrupted():
        leave.take_out(host, lambda other: other.id == leaver_id, members, must_vote)
        if host:
            host.service.set_enabled(False)
        _forget_open_changes(run, name)
        yield


def _forget_open_changes(run: Run, name: str) -> None:
    """Drops other open runs' changes to this member, which could be neither finished nor undone."""
    for record in run.journal.open_runs:
        for change in record.all_of(Change):
            if isinstance(change, _ON_ONE_MEMBER) and change.host == name:
                run.mark_undone(change)
