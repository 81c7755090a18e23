"""Has the API servers store protobuf once v2 is purged. Until then they store JSON, for a rollback."""

from collections.abc import Sequence

from etcdlift.base import each, some
from etcdlift.cluster import Client, Cluster, FileEdit
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.state.journal import Migration
from etcdlift.cluster.waves import wave_of
from etcdlift.run.client_api import ClientConfig
from etcdlift.run.client_restart import RestartsClient, restart_client
from etcdlift.run.edit_files import follow_up
from etcdlift.run.run import Run


class StoreProtobuf(RestartsClient):
    KIND = "store-protobuf"
    WORDS = "the API server's restart to store protobuf"
    can_be_undone = False

    def after_kill(self, run: Run) -> None:
        """Goes back to JSON, since the API server may not have been restarted. The run then switches it."""
        self.undo(run)
        run.mark_undone(self)

    def require_listed(self, run: Run) -> None:
        if self.state == "started":
            super().require_listed(run)

    def undo(self, run: Run) -> None:
        """Once it is done, the edit counts as the cut-over's, and a return to v2 takes both back."""
        if self.state == "started":
            super().undo(run)


def may_switch(cluster: Cluster, clients: Sequence[Client]) -> list[Client]:
    """Returns the API servers among these clients, unless the cluster file chooses what they store."""
    if cluster.spec.migration.keep_json is not None:
        return []
    return [client for client in clients if client.profile.to_protobuf]


def due_edits(cluster: Cluster, waves: Sequence[Migration]) -> dict[Client, FileEdit]:
    """Returns an edit for each API server that etcdlift moved in these waves, and that still stores JSON."""
    latest = cluster.journal.migration
    numbers = [wave.number for wave in waves if wave.strategy != "other tool"]

    def edit_of(client: Client) -> FileEdit | None:
        wave = wave_of(client, latest) if latest else None
        if not wave or wave.number not in numbers or client.v3_edits():
            return None
        config = client.config()
        if not (config and client.config_path and client.profile.to_protobuf):
            return None
        new = client.profile.to_protobuf(config)
        return FileEdit(client.host, client.config_path, config.text, new) if new != config.text else None

    clients = may_switch(cluster, cluster.clients)
    return {client: edit for client, edit in zip(clients, each(edit_of, clients), strict=True) if edit}


def protobuf_restarts(hosts: Sequence[str]) -> str:
    """Returns the plan's sentence on the restarts."""
    return (
        f"After the purge, the API servers on {some(hosts)} restart one at a time, to store protobuf. "
        "v2 cannot hold that, so set `migration.keep_json: true` if you may yet go back."
    )


def switch(run: Run, client: Client, edit: FileEdit) -> None:
    """Restarts one API server on its new config. If it does not become ready, it gets the old one back."""
    run.require_window(f"the restart of {client.name}")
    _tell_the_cut_over(run, client, edit.path)
    restart_client(run, client, StoreProtobuf, [edit])


def _tell_the_cut_over(run: Run, client: Client, path: str) -> None:
    """Lets the undo of the cut-over know this edit, which it would otherwise take for the operator's."""

    def to_protobuf(text: str) -> str:
        assert client.profile.to_protobuf
        return client.profile.to_protobuf(ConfigFile(text, f"{client.name}:{path}"))

    for record in run.journal.runs:
        for change in record.all_of(ClientConfig):
            if change.switched_to != "v2":
                follow_up(client.host, path, change, to_protobuf)
