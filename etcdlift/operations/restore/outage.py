"""The outage of a restore: the clients and all members stop, and start again on the staged data."""

from etcdlift.base import Refused
from etcdlift.cluster.clients import Services, all_services, running_services
from etcdlift.cluster.readiness import passing
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.operations.backup.restore import Fetched
from etcdlift.operations.restore.clients import apis_to_return_to, client_edits
from etcdlift.run import hooks
from etcdlift.run.client_api import point_clients
from etcdlift.run.outage import Outage
from etcdlift.run.run import Change, Run
from etcdlift.run.stop_writers import Undo
from etcdlift.run.swap_data import is_swapping, start_on_staged


class RestoreOutage(Outage):
    """The outage of a restore. Its entry is done once the clients have stopped, and its phase goes on."""

    KIND = "stop-clients"
    WORDS = "the clients' stop for a restore"
    is_resumed_by_its_flow = True  # the present data may be broken, so it never goes back unasked

    api_changed: bool = False
    switched: Services | None = None  # the clients whose API changes; an older journal means all
    paused: bool = False

    def commit(self, run: Run) -> None:
        """No other open run can be resumed from now on. The journal learns that as the members stop."""
        for record in run.journal.open_runs:
            if record is not run.record:
                record.state = "superseded"
        self.enter("committed")

    def go_forward(self, run: Run) -> None:
        """Starts every listed service, since after an outage those that had given up are wanted too."""
        self._start(run, all_services(run.clients), paused=self.paused)

    def undo(self, run: Run) -> None:
        # The clients are paused if the restore paused them, or if this rollback found them running.
        undos = (own for own in run.record.changes if isinstance(own, Undo))
        paused = self.paused or any(any(own.running.values()) for own in undos)
        self._start(run, self.running, paused=paused)

    def keeps_clients_down(self, record: RunRecord) -> bool:
        started = record.find(StartAfterRestore)
        return not (started and started.state == "done")

    def _start(self, run: Run, services: Services, *, paused: bool) -> None:
        downtime = self.downtime(run)
        downtime.services = services
        downtime.switching = [c for c in run.clients if self.switched is None or c.is_among(self.switched)]
        downtime.end_on_other_data(paused=paused, api_changed=self.api_changed)


class StartAfterRestore(Change):
    KIND = "start-clients"
    WORDS = "the clients' start after a restore"


def put_backup_in(run: Run, backup: Fetched) -> None:
    """Stops the clients and all members, and starts the members on the staged backup."""
    if not is_swapping(run, backup.manifest.id):
        _stop_clients(run, backup)
    start_on_staged(run, backup.manifest.id, backup.manifest.migration)


def _stop_clients(run: Run, backup: Fetched) -> None:
    """Stops the clients, points them at the API that goes with the backup, and commits."""
    hooks.before(run)
    apis = apis_to_return_to(run.cluster, backup)
    moves = {api: [client for client in apis if apis[client] == api] for api in sorted(set(apis.values()))}
    edits = {api: client_edits(run.cluster, backup, dict.fromkeys(own, api)) for api, own in moves.items()}
    new = RestoreOutage(
        running=running_services(run.clients),
        switched=all_services(list(apis)),
        passed=passing(run.cluster, run.clients),
        api_changed=bool(apis),
    )
    with run.change(new) as outage:
        try:
            outage.paused = outage.downtime(run).pause_for_repair() or outage.paused
        except Refused:
            if outage is new:  # nothing has stopped, so no other command need wait for this one
                run.mark_undone(outage)
            raise
        run.save()
        outage.stop_clients(run)
    for api, clients in moves.items():
        point_clients(run, clients, api, edits[api], key=api if len(moves) > 1 else "")
    outage.commit(run)


def start_clients(run: Run) -> None:
    outage = run.record.find(RestoreOutage) or RestoreOutage()
    with run.change(StartAfterRestore()):
        outage.finish(run)
    hooks.after(run)
