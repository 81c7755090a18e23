"""Moves the stopped clients between etcd's v2 and v3 APIs, by their configs or their `switch` commands."""

from collections import defaultdict
from collections.abc import Sequence
from threading import Lock
from typing import Literal

from etcdlift.base import LiftError, each
from etcdlift.cluster import Client, Cluster, FileEdit
from etcdlift.cluster.clients import Services, all_services
from etcdlift.cluster.state.journal import Migration
from etcdlift.cluster.waves import wave_of
from etcdlift.hosts.runtime.commands import masked_failure
from etcdlift.names import covers
from etcdlift.run.edit_files import EditsFiles, apply_edit, describe, revert_edits
from etcdlift.run.run import Run

ApiName = Literal["v2", "v3"]
# By host, since two clients on one host would put back the same files at once.
_REVERTING = defaultdict[str, Lock](Lock)


class ClientConfig(EditsFiles):
    KIND = "client-config"
    WORDS = "the change of the clients' configs"
    undo_stops_writers = True

    switched_to: ApiName | None = None
    clients: Services | None = None  # those that were switched; an older journal means all

    def undo(self, run: Run) -> None:
        each(lambda client: point_back(client, self), run.clients)

    def outage(self, run: Run) -> str:
        has_waves = run.journal.migration and run.journal.migration.previous
        who = "The clients that this run moved" if has_waves else "The listed clients"
        if not run.clients:
            return ""
        stop = f"{who} stop, and start again on their old configs."
        if not self.switched_to:
            return stop
        back = "v2" if self.switched_to == "v3" else "v3"
        return f"{stop} Those that the run moved to {self.switched_to} go back to {back}."


def was_on_v3_already(cluster: Cluster, client: Client, latest: Migration | None) -> bool:
    """Returns whether the client used v3 before its wave. No way back takes it or its keys to v2.

    Its config then needed no edit, v3 had keys where its own lie, and the wave moved none there.
    """
    if not (latest and client.profile.to_v3) or client.spec.switch:  # every undo runs a switch command
        return False
    wave = wave_of(client, latest)
    if not (wave and wave.shared and client.is_among(wave.clients or {})):
        return False
    changes = (change for record in cluster.journal.runs for change in record.all_of(ClientConfig))
    edited = {path for change in changes for path in change.files.get(client.name, ())}
    if not edited.isdisjoint([client.config_path, *client.config_parts]):
        return False
    try:
        prefixes = client.owned_prefixes()
    except LiftError:  # its host is down, which the caller's own look at it reports
        return False
    if any(covers(root, prefix) or covers(prefix, root) for root in wave.roots for prefix in prefixes):
        return False
    return any(covers(top, prefix) for top in wave.shared for prefix in prefixes)


def point_clients(
    run: Run, clients: Sequence[Client], api: ApiName, edits: Sequence[FileEdit], key: str = ""
) -> None:
    """Applies the edits and runs each client's switch command, as one journalled change."""
    if edits or any(client.spec.switch for client in clients) or run.unfinished(ClientConfig, key=key):
        new = ClientConfig(key=key, files=describe(edits), switched_to=api, clients=all_services(clients))
        with run.change(new) as change:
            each(lambda edit: apply_edit(edit, change), edits)
            each(lambda client: _switch(client, api), clients)


def point_back(client: Client, change: ClientConfig) -> None:
    """Undoes `point_clients` for one stopped client."""
    with _REVERTING[client.name]:
        revert_edits(client.host, change)
    if (api := change.switched_to) and (change.clients is None or client.is_among(change.clients)):
        _switch(client, "v2" if api == "v3" else "v3")


def _switch(client: Client, api: ApiName) -> None:
    if switch := client.spec.switch:
        what = f"switch the client to {api}"
        result = client.host.change(switch.to_v3 if api == "v3" else switch.to_v2, what, check=False)
        if not result.ok:
            raise LiftError(f"could not {what}: {masked_failure(result)}", host=client.name)
