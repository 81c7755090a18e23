"""Whether each listed client is on the API that the journal says, and is ready."""

from dataclasses import dataclass

from etcdlift.base import LiftError, Refused, attempt_each, each
from etcdlift.cluster import Client, Cluster, Findings, pick, readiness, serves_v2
from etcdlift.cluster.clients import has_service_in, log_of, running_services
from etcdlift.cluster.waves import uses_v3
from etcdlift.path_set import PathSet
from etcdlift.run.client_api import ClientConfig
from etcdlift.run.client_restart import RestartsClient
from etcdlift.run.run import Run

CHECK = "client-api"


def wrong_api(cluster: Cluster, client: Client, *, if_started: bool = False) -> Refused | None:
    """Returns the fault if the client's config names the API that does not hold its data.

    A client that is set to v3 too early counts only while it runs, or with `if_started`.
    """
    if not client.profile.to_v3:
        return None
    if uses_v3(client, cluster.journal.migration):
        if not (edits := client.v3_edits()):
            return None
        return Refused(
            f"{edits[0].path} does not name v3, although its keys have moved there and v2 is stale",
            host=client.name,
            advice="set it to v3 as the profile does (docs/applications.md), and restart the client",
        )
    if not _journal_keeps_on_v2(cluster, client) or client.v3_edits():
        return None
    if not (if_started or has_service_in(client, running_services([client]))):
        return None
    member = pick(cluster.members, leader=True)
    if not (serves_v2(member) and any(map(member.api.v2.has, client.owned_prefixes()))):
        return None
    return Refused(
        f"{client.config_path} names v3, although its keys are in v2",
        host=client.name,
        advice="set it back to v2, and restart the client; `etcdlift upgrade` moves it with its keys",
    )


def _journal_keeps_on_v2(cluster: Cluster, client: Client) -> bool:
    """Judges a client that is not cut over. With no migration, only one that we once switched was on v2."""
    journal = cluster.journal
    if journal.migration:
        return (~PathSet(journal.migration.skipped)).reaches(client.owned_prefixes())
    hosts = {other.name for other in cluster.clients if other.application is client.application}
    switches = [
        (record, change)
        for record in journal.runs
        for change in record.changes
        if isinstance(change, ClientConfig) and hosts & change.files.keys()
    ]
    if not switches:
        return False
    # A restore, or its undo, can lead to data from after a cut-over whose journal is lost.
    record, last = switches[-1]
    is_on_v3 = last.switched_to == ("v2" if last.state == "undone" else "v3")
    return not (record.policy.restores_backup and is_on_v3)


def api_faults(cluster: Cluster) -> list[LiftError]:
    """Returns an error for each client that is on the wrong API, or whose config cannot be read."""
    if CHECK in cluster.spec.waive:
        return []
    return list(filter(None, attempt_each(lambda client: wrong_api(cluster, client), cluster.clients)))


def in_one_line(fault: LiftError) -> str:
    """Returns the fault with its host and its remedy."""
    return f"{fault.headline} ({fault.advice})" if fault.advice else fault.headline


def check_client_apis(cluster: Cluster, findings: Findings) -> None:
    """Fails for each client that is on the wrong API."""
    faults = findings.attempt_each(CHECK, lambda client: wrong_api(cluster, client), cluster.clients)
    for fault in filter(None, faults.values()):
        findings.fail(CHECK, fault.what, fault.host, advice=fault.advice, waivable=True)


@dataclass(frozen=True)
class ClientBefore:
    """How a run found a client."""

    running: list[str]  # its services that ran
    on_wrong_api: bool
    unready: bool


ClientsBefore = dict[Client, ClientBefore | LiftError]  # an error where the client could not be looked at


def look_at_clients(cluster: Cluster) -> ClientsBefore:
    """Notes how the clients are before a run changes anything. It refuses nothing."""

    def look(client: Client) -> ClientBefore:
        running = [service.name for service in client.services if service.is_running()]
        unready = False
        if running and readiness.CHECK not in cluster.spec.waive:
            unready = bool(readiness.problem_now(client))
        return ClientBefore(running, bool(_unwaived_fault(cluster, client)), unready)

    return dict(zip(cluster.clients, attempt_each(look, cluster.clients), strict=True))


def require_clients_healthy(run: Run, before: ClientsBefore) -> list[str]:
    """Raises unless each client is on the API that the journal says, and is ready.

    A fault that the run found, in a client that it left alone, stops no repair of etcd.
    A sentence on each such fault is returned.
    """

    def check(client: Client) -> list[str]:
        found = before.get(client)
        if isinstance(found, ClientBefore):
            return _check(run, client, found)
        if client.is_among(run.expected_services):
            return _check(run, client, ClientBefore([], on_wrong_api=False, unready=False))
        return [f"{client.name} could not be looked at: {found.what}"] if found else []

    return [note for notes in each(check, run.clients) for note in notes]


def _check(run: Run, client: Client, before: ClientBefore) -> list[str]:
    notes = []
    if fault := _unwaived_fault(run.cluster, client):
        if client.is_among(run.expected_services) or not before.on_wrong_api:
            raise fault
        notes.append(in_one_line(fault))
    restarts = [change for change in run.record.all_of(RestartsClient) if change.has_restarted(client)]
    must_run = {name for change in restarts for name in change.running}
    if not before.unready:
        must_run.update(before.running)
    down = [service.name for service in client.services if not service.runs_or_restarts()]
    if ended := [name for name in down if name in must_run]:
        what = f"{' and '.join(ended)} ran before, and is not running{log_of(client)}"
        raise LiftError(what, host=client.name, advice="fix it and start it")
    if len(down) < len(client.services):
        readiness.wait_for_clients(run.cluster, [client], {})
    if down:
        return [*notes, f"{client.name}: {' and '.join(down)} is not running, as before"]
    was_unhealthy = before.unready or any(change.was_unwell for change in restarts)
    if not was_unhealthy or readiness.CHECK in run.spec.waive:
        return notes
    if problem := readiness.problem_now(client):
        if restarts:
            what = f"it is not ready after its restart ({problem.why}){log_of(client)}"
            raise LiftError(what, host=client.name, advice=f"fix the client; {readiness.IF_CHECK_IS_WRONG}")
        notes.append(f"{client.name} is not seen to be ready, as before ({problem.why})")
    return notes


def _unwaived_fault(cluster: Cluster, client: Client) -> Refused | None:
    return None if CHECK in cluster.spec.waive else wrong_api(cluster, client)
