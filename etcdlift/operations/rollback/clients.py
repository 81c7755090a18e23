"""Compares the clients that a run switched, by the journal, with those that the cluster file lists today."""

from collections.abc import Mapping
from functools import partial

from etcdlift.cluster import Client, Cluster, Findings
from etcdlift.cluster.clients import Services, all_services, check_still_listed
from etcdlift.cluster.state.journal import Migration, RunRecord
from etcdlift.cluster.waves import clients_moved_by, uses_v3
from etcdlift.run.client_api import ApiName, ClientConfig, was_on_v3_already
from etcdlift.run.outage import Outage
from etcdlift.run.swap_data import SwapData

_ADDED = "added-clients"


def check_listed(cluster: Cluster, record: RunRecord, wave: Migration | None, findings: Findings) -> None:
    """Fails for each client that would stay on the wrong API if the run, and its `wave`, were undone."""
    switched: Services = (wave and wave.clients) or {}
    for change in record.all_of(ClientConfig):
        switched = _joined(switched, change.clients or {host: [] for host in change.files})
    check_still_listed(cluster, switched, f"run {record.id}", findings)
    due = _apis_due(cluster, record, wave)
    findings.attempt_each(_ADDED, partial(_check_can_switch, record, due, findings), due)


def include_added(cluster: Cluster, record: RunRecord, wave: Migration | None) -> None:
    """Adds the clients that were listed since to those whose `switch` command the undo runs."""
    for client, api in _apis_due(cluster, record, wave).items():
        change = _switch_from(record, api)
        if change and change.clients is not None:
            change.clients = _joined(change.clients, all_services([client]))


def include_running(record: RunRecord, running: Services) -> None:
    """Has the undo of the run's downtime start these services too, which the rollback is about to stop."""
    for change in record.all_of(Outage):
        change.running = _joined(change.running, running)


def _apis_due(cluster: Cluster, record: RunRecord, wave: Migration | None) -> dict[Client, ApiName]:
    """Returns the listed clients whose keys the undo moves, each with the API that it must then use."""
    if wave:
        latest = cluster.journal.migration
        moved = clients_moved_by(wave, cluster)
        return {client: "v2" for client in moved if not was_on_v3_already(cluster, client, latest)}
    swaps = record.all_of(SwapData)
    if not (record.restoring and swaps and swaps[0].state == "done"):
        return {}
    before = swaps[0].migration
    now = cluster.journal.migration
    due: dict[Client, ApiName] = {}
    for client in cluster.clients:
        if was_on_v3_already(cluster, client, now):
            continue
        was_on_v3 = uses_v3(client, before, now)
        if was_on_v3 != uses_v3(client, now, before):
            due[client] = "v3" if was_on_v3 else "v2"
    return due


def _check_can_switch(
    record: RunRecord, due: Mapping[Client, ApiName], findings: Findings, client: Client
) -> None:
    api = due[client]
    if client.profile.to_v3 and client.config_path:
        edited = {
            path for change in record.all_of(ClientConfig) for path in change.files.get(client.name, ())
        }
        if not edited.isdisjoint([client.config_path, *client.config_parts]):
            return
        named = "v2" if client.v3_edits() else "v3"
        if named != api:
            what = f"{client.config_path} names {named}, and run {record.id} kept no config for {api} of it"
            advice = f"make that file name {api} and restart nothing: the rollback restarts its services"
            findings.fail(_ADDED, what, client.name, advice=advice, waivable=True)
    elif client.spec.switch and not _switch_from(record, api):
        what = f"run {record.id} ran no `switch` command, so undoing it would not move this client to {api}"
        advice = "take its `switch` out of the cluster file: it then stays stopped until you have moved it"
        findings.fail(_ADDED, what, client.name, advice=advice, waivable=True)


def _switch_from(record: RunRecord, api: ApiName) -> ClientConfig | None:
    """Returns the run's change that took clients away from this API."""
    return next((c for c in record.all_of(ClientConfig) if c.switched_to not in (None, api)), None)


def _joined(first: Services, second: Services) -> Services:
    hosts = dict.fromkeys([*first, *second])
    return {host: list(dict.fromkeys([*first.get(host, ()), *second.get(host, ())])) for host in hosts}
