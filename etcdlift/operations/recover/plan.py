"""Whether a survivor may go on alone, and which hosts it then leaves behind."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from etcdlift.base import Refused, Transient, attempt_each, keep_trying, some
from etcdlift.cluster import Client, Findings, Member
from etcdlift.cluster.lost import answering
from etcdlift.cluster.quorum import probe_each
from etcdlift.cluster.state.journal import LostHost
from etcdlift.cluster.state.lock import Holder, live_holder
from etcdlift.cluster.stored_members import members_in_files
from etcdlift.cluster.survivors import Log, Remains, furthest_ahead, look_at, survivors_table
from etcdlift.cluster.topology import HostFacts, match_hosts
from etcdlift.errors import Locked
from etcdlift.etcd.member_list import ListedMember
from etcdlift.etcd.route import Denied
from etcdlift.etcd.v3 import Status
from etcdlift.operations.backup.age_identity import check_identity
from etcdlift.operations.backup.catalogue import read_catalogue
from etcdlift.operations.membership.leave import ONE_ELECTION
from etcdlift.report.outcome import Lines, Outcome, Table
from etcdlift.run.run import Run
from etcdlift.run.stage_data import require_fit

BEHIND = "behind"  # a check that can be waived
_STEPS_DOWN = 12  # seconds for which a member may still name a leader that is gone


@dataclass(frozen=True)
class RecoveryPlan:
    survivor: str
    cluster_id: str  # of its data
    lost: list[LostHost]
    running: list[str]  # the hosts on which this cluster's etcd runs, and is to be stopped
    unreached: list[str]  # those of the lost that only the operator can keep off
    clients: list[Client]  # those that can be reached
    missing_clients: list[str]
    open_runs: list[str]
    table: Table
    findings: Findings

    @property
    def words(self) -> Outcome:
        survivor = self.survivor
        effects = [
            "the clients and all members stop at once",
            f"the data of {survivor} is saved as a backup, with all of its log, also writes that timed out",
            f"{survivor} starts alone on that data, under a new cluster id; its old data is set aside",
            "the v2 index and the v3 revision move ahead, so that watchers list again",
            "the clients start again, without the other members' URLs where their configs can be edited",
        ]
        if reached := [host.name for host in self.lost if host.name not in self.unreached]:
            effects.append(f"on {some(reached)}, etcd is disabled and its data is set aside")
        effects.append("the cluster file keeps only this member under `etcd.hosts`; this cannot be undone")
        effects += [f"the unfinished {flow} is interrupted for good" for flow in self.open_runs]
        if self.missing_clients:
            effects.append(
                f"the clients on {some(self.missing_clients)} are out of reach, and keep their configs"
            )
        stakes = "The clients and etcd will stop."
        if self.unreached:
            stakes = (
                f"{some(self.unreached)} cannot be reached, and MUST BE OFF AND STAY OFF: they could form "
                "the former cluster again, and what a client wrote there would be lost. "
                f"Writes that only they have are lost. {stakes}"
            )
        parts = [self.table, Lines("What happens", [*effects, stakes], "lead"), *self.findings.parts]
        return Outcome(f"Recover the cluster from {survivor}.", parts=parts, stakes=stakes)


def other_hosts(run: Run) -> list[Member]:
    """Returns all listed etcd hosts but the survivor. A new one may have joined in an interrupted run."""
    listed = (*run.spec.etcd_hosts, *run.spec.new_etcd_hosts)
    return [run.cluster.member_on(host) for host in listed if host.name != run.members[0].name]


def make_plan(run: Run) -> RecoveryPlan:
    """Raises Refused, with nothing changed, unless the cluster has no leader and this survivor will do."""
    survivor = run.members[0]
    hosts = [survivor, *other_hosts(run)]
    found = dict(zip(hosts, look_at(hosts), strict=True))
    log = _require_data(run, found[survivor], list(found.values()))
    listed = {host.name for host in run.spec.etcd_hosts}
    found = {m: one for m, one in found.items() if m.name in listed or _is_of(one, log.cluster_id)}
    remains = list(found.values())
    reached = [member for member, one in found.items() if one.reachable]
    require_no_other_run(run, reached[1:])
    entries = members_in_files(survivor)
    _require_no_leader(reached, len(entries))
    lost = lost_hosts([_facts_of(member, one) for member, one in found.items()], entries)
    unreached = [host for host in lost if host.name not in [member.name for member in reached]]
    if alive := [host.name for host in answering([survivor], unreached, or_open=True)]:
        raise Refused(
            f"etcd still runs on {some(alive)}, where etcdlift cannot look at it or stop it",
            advice="list each under `etcd.hosts` and mend its SSH, or turn it off",
        )
    _find_identity(run, log)
    findings = Findings(run.spec.waive)
    check_furthest(remains, run.journal.cluster_ids, findings)
    findings.attempt("etcd", lambda: require_fit(survivor))
    check_identity(run.cluster, findings)
    if len([one for one in remains if _is_of(one, log.cluster_id)]) > max(1, len(entries) // 2):
        advice = "if they are only stopped, start them instead"
        findings.warn("members", "a majority of the members still has its data", advice=advice)
    findings.require_none()
    clients = reachable(run.clients)
    return RecoveryPlan(
        survivor=survivor.name,
        cluster_id=log.cluster_id,
        lost=lost,
        running=[one.host for one in remains if one.running and (not one.log or _is_of(one, log.cluster_id))],
        unreached=[host.name for host in unreached],
        clients=clients,
        missing_clients=[client.name for client in run.clients if client not in clients],
        open_runs=[record.resumed_by for record in run.journal.open_runs if record is not run.record],
        table=survivors_table(remains, run.journal.cluster_ids),
        findings=findings,
    )


def reachable(clients: Sequence[Client]) -> list[Client]:
    """Returns the clients whose services can be asked. The others may have died with the members."""
    answers = attempt_each(lambda client: [service.is_running() for service in client.services], clients)
    return [client for client, answer in zip(clients, answers, strict=True) if isinstance(answer, list)]


def check_furthest(found: Sequence[Remains], cluster_ids: Sequence[str], findings: Findings) -> None:
    """Fails if another survivor may have writes that the first lacks."""
    own, *others = found
    assert own.log
    findings.checked.append(BEHIND)
    ahead = furthest_ahead(found, cluster_ids)
    if own.host not in ahead:
        what = f"{some(ahead)} is further ahead than {own.host}, and may have writes that it lacks"
        advice = f"run `etcdlift recover CLUSTER --from {ahead[0]}`"
        findings.fail(BEHIND, what, advice=advice, waivable=True)
        return
    for other in others:
        if other.log and other.log.cluster_id not in (own.log.cluster_id, *cluster_ids):
            what = f"its data is of cluster {other.log.cluster_id}, and cannot be compared with {own.host}'s"
            advice = "if it is another cluster's host, take it out of `etcd.hosts`"
            findings.fail(BEHIND, what, other.host, advice=advice, waivable=True)


def lost_hosts(hosts: Sequence[HostFacts], entries: Sequence[ListedMember]) -> list[LostHost]:
    """Returns each listed host but the first, and each member that is on no listed host."""
    # A host is given no member by a mere guess, since its URLs will be written to the cluster file.
    matched = match_hosts([replace(host, etcd_name=host.etcd_name or host.host) for host in hosts], entries)
    pairs = [(host.host, matched.get(host.host)) for host in hosts[1:]]
    taken = [host.host for host in hosts]
    for entry in entries:
        if entry not in matched.values():
            pairs.append((entry.name if entry.name and entry.name not in taken else f"{entry.id:x}", entry))
    return [
        LostHost(name=name, member_id=e.id, peer_urls=list(e.peer_urls), client_urls=list(e.client_urls))
        if e
        else LostHost(name=name)
        for name, e in pairs
    ]


def require_no_other_run(run: Run, others: Sequence[Member]) -> None:
    """Raises Locked if another run holds the lock on one of these hosts. Ours needed only the survivor."""
    own = live_holder(run.members[0].host)
    for holder in attempt_each(lambda member: live_holder(member.host), others):
        if isinstance(holder, Holder) and holder != own:
            raise Locked(f"the cluster is locked: {holder}", advice="wait for that run")


def _is_of(one: Remains, cluster_id: str) -> bool:
    return bool(one.log and one.log.cluster_id == cluster_id)


def _facts_of(member: Member, one: Remains) -> HostFacts:
    return replace(HostFacts.of(member.spec), member_id=one.log.member_id if one.log else None)


def _require_data(run: Run, own: Remains, found: Sequence[Remains]) -> Log:
    if own.host in [host.name for host in run.journal.lost] and BEHIND not in run.spec.waive:
        raise Refused(
            f"[{BEHIND}] an earlier recovery has left {own.host} behind, so it lacks every write since",
            advice=f"name one of {some(run.journal.members)}; if those are lost, add {BEHIND} to `waive`",
        )
    if own.log:
        return own.log
    ahead = furthest_ahead(found, run.journal.cluster_ids)
    advice = f"run `etcdlift recover CLUSTER --from {ahead[0]}`" if ahead else "use `etcdlift restore`"
    raise Refused(f"its data cannot be used: {own.problem}", host=own.host, advice=advice)


def _require_no_leader(members: Sequence[Member], size: int) -> None:
    def led() -> list[Member]:
        """Returns the members that answer. Raises Transient while one of them names a leader."""
        answers = dict(zip(members, attempt_each(lambda m: m.api.v3.status(), members), strict=True))
        if denied := next((answer for answer in answers.values() if isinstance(answer, Denied)), None):
            raise denied
        statuses = {member: answer for member, answer in answers.items() if isinstance(answer, Status)}
        if names := [member.name for member, status in statuses.items() if status.leader_id]:
            raise Transient(some(names))
        return list(statuses)

    try:
        answered = keep_trying(led, _STEPS_DOWN)
        if len(answered) > size // 2:  # they may be in the middle of an election
            probe_each(answered, ONE_ELECTION)
            led()
    except Transient as error:
        raise Refused(
            f"the member on {error.what} still has a leader, so the cluster has not lost its quorum",
            advice="see `etcdlift status`: `etcdlift replace-member` repairs a member, and "
            "`etcdlift remove-member` takes a lost one out; "
            "if that host has begun a cluster of its own, stop its etcd",
        ) from None


def _find_identity(run: Run, log: Log) -> None:
    """Gives a journal that was lost with the other hosts the identity that owns this cluster's backups."""
    journal = run.journal
    if not journal.identity:
        own = [manifest for manifest in read_catalogue(run.cluster).good.values() if manifest.identity]
        if own and log.cluster_id in (own[-1].cluster_id, *own[-1].cluster_ids):
            own[-1].give_identity_to(journal)
    journal.cluster_ids = journal.cluster_ids or [log.cluster_id]
