"""Rebuilds every member from a backup."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

from etcdlift.base import Refused, some
from etcdlift.cluster import Client, Cluster, FileEdit, Findings
from etcdlift.cluster.client import ConfigFile
from etcdlift.cluster.clients import Services, all_services, running_services
from etcdlift.cluster.readiness import passing
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.cluster.state.policy import Policy
from etcdlift.cluster.waves import uses_v3
from etcdlift.operations.backup.catalogue import OWNER_WORDS, Owner, read_catalogue
from etcdlift.operations.backup.checks import check_marks
from etcdlift.operations.backup.restore import Fetched, fetch, member_record
from etcdlift.operations.backup.take import config_name
from etcdlift.operations.operation import Approved, Operation, Option
from etcdlift.operations.restore import access as restore_access
from etcdlift.operations.result import RunResult, diff_of
from etcdlift.report.outcome import Lines, Outcome, Part
from etcdlift.run import served
from etcdlift.run.client_api import ApiName, ClientConfig, point_clients, was_on_v3_already
from etcdlift.run.downtime import check_stop_for_repair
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


@dataclass(frozen=True)
class RestorePlan:
    backup: Fetched
    owner: Owner
    half_done: bool  # an earlier attempt began to swap this backup in
    client_edits: list[FileEdit] = field(default_factory=list)
    client_apis: Mapping[Client, ApiName] = field(default_factory=dict)  # for those that may have to change
    access_changes: list[str] = field(default_factory=list)

    @property
    def words(self) -> Outcome:
        manifest = self.backup.manifest
        if self.half_done:
            return Outcome(f"Finish the restore of {manifest.id}. Its data is not put in a second time.")
        effects = [
            "the clients and all members stop at once",
            "the present data is set aside, with every later write",
            "the v2 index and the v3 revision move ahead, so that watchers list again",
        ]
        for api, verb in (("v2", "go back to v2"), ("v3", "go to v3")):
            if names := sorted({client.name for client, own in self.client_apis.items() if own == api}):
                effects.append(f"the clients on {some(names)} {verb}, where the backup has their keys")
        if self.owner != "this":
            effects += [
                f"the backup is {OWNER_WORDS[self.owner]}: it was {manifest.origin}",
                "these hosts get its data, but stay a cluster of their own, with their own backups",
            ]
        summary = f"Restore {manifest.id}, taken {manifest.when} on etcd {manifest.release}."
        parts: list[Part] = [Lines("What happens", effects, "lead")]
        if self.access_changes:
            parts.append(Lines("Who has access", self.access_changes, "lead"))
        parts += map(diff_of, self.client_edits)
        stakes = "The clients and etcd will stop, and later writes be lost."
        return Outcome(summary, parts=parts, stakes=stakes)


class RestoreResult(RunResult):
    restored: str | None = None  # the backup's id
    revision_bumped: bool | None = None


@dataclass(frozen=True)
class RestoreOperation(Operation[RestoreResult]):
    """Rebuilds every member from a backup, also when quorum or all data is gone. Run it again to resume."""

    NAME = "restore"
    POLICY = Policy(
        starts_beside_open_run=True, restores_backup=True, tolerates_odd_member=True, checks_store_later=True
    )

    backup: Annotated[
        str, Option("The id of a backup, `latest`, or a backup's folder or URL.", "BACKUP", positional=True)
    ] = "latest"
    approved: Approved = False

    def plan(self, run: Run) -> RestorePlan:
        """Fetches the backup and ties the run to it. Raises unless every host can take it."""
        cluster = run.cluster
        findings = Findings(run.spec.waive)
        # `latest` must not come to mean another backup half-way.
        resumed = run.record.restoring if self.backup == "latest" and run.record.standing else None
        backup = fetch(cluster, resumed or self.backup, any_owner=True)
        manifest = backup.manifest
        owner = read_catalogue(cluster, [manifest]).owner(manifest)
        if owner == "this" and not run.journal.identity:  # the hosts have lost their journal
            manifest.give_identity_to(run.journal)
        _tie_run_to(run, manifest.id)
        half_done = is_swapping(run, manifest.id)
        if not half_done:
            check_marks(manifest, findings)
        findings.attempt_each("etcd", lambda member: member_record(run, member, backup), run.members)
        findings.attempt_each("clients", lambda client: client.services, run.clients)
        check_stop_for_repair(cluster, run.clients, findings)
        findings.require_none()
        if half_done and resumed and (newest := read_catalogue(cluster).latest()) != manifest.id:
            raise Refused(
                f"the restore of {manifest.id} was never finished, and {newest} has been taken since",
                advice="name the first to finish that restore, or the second to go back to it",
            )
        if half_done:
            return RestorePlan(backup, owner, half_done)
        apis = apis_to_return_to(cluster, backup)
        edits = client_edits(cluster, backup, apis)
        served.note_at_opening(run)  # the run may be a new one by now
        changes = restore_access.check(run, backup, findings)
        findings.require_none()
        return RestorePlan(backup, owner, half_done, edits, apis, changes)


def _tie_run_to(run: Run, backup: str) -> None:
    """Records the backup in the run. An open restore of another backup is superseded by a new run."""
    if not run.recorded:  # the journal that it came from may have turned out to be another cluster's
        run.record = RunRecord(flow="restore")
    if run.record.restoring not in (None, backup):
        run.record.state = "superseded"
        run.record = RunRecord(flow="restore")
    run.record.restoring = backup


def apis_to_return_to(cluster: Cluster, backup: Fetched) -> dict[Client, ApiName]:
    """Returns the API that goes with the backup's data, for each client that may not be on it already."""
    then = backup.manifest.migration
    now = cluster.journal.migration
    unended = (record for record in cluster.journal.runs if record.state not in ("done", "rolled-back"))
    unsure = [change.clients for record in unended for change in record.all_of(ClientConfig)]
    apis: dict[Client, ApiName] = {}
    for client in cluster.clients:
        if was_on_v3_already(cluster, client, now) and _named_v3_then(client, backup):
            continue
        was_on_v3 = uses_v3(client, then, now)
        if was_on_v3 != uses_v3(client, now, then) or any(s is None or client.is_among(s) for s in unsure):
            apis[client] = "v3" if was_on_v3 else "v2"
    return apis


def _named_v3_then(client: Client, backup: Fetched) -> bool:
    """Returns whether the backup holds the client's config, and that names v3."""
    to_v3 = client.profile.to_v3
    assert to_v3
    is_part = bool(client.config_parts)
    configs = []
    for path in client.config_parts or [client.config_path or "/"]:
        if (saved := backup.folder / config_name(client.name, path)).is_file():
            configs.append(ConfigFile(saved.read_bytes().decode(), f"{client.name}:{path}", is_part=is_part))
    return bool(configs) and all(to_v3(config) == config.text for config in configs)


def client_edits(cluster: Cluster, backup: Fetched, apis: Mapping[Client, ApiName]) -> list[FileEdit]:
    """Returns the edits that give these clients the configs that go with the backup."""
    edits = []
    for client, api in apis.items():
        if not client.profile.to_v3:
            continue
        config = client.config()
        path = client.config_path
        saved = backup.folder / config_name(client.name, path or "/")
        if not saved.is_file() and [other.name for other in cluster.clients].count(client.name) == 1:
            then = backup.manifest.client_configs.get(client.name, "/")  # the config may have moved since
            saved = backup.folder / config_name(client.name, then)
        if api == "v3":
            edits += client.v3_edits()
        elif client.config_parts:
            if not client.v3_edits():
                edits += _parts_of_then(client, backup)
        elif config and path and not client.v3_edits():
            # A backup from an interrupted downtime may hold a config that names v3 already.
            text = saved.read_bytes().decode() if saved.is_file() else ""
            if not text or client.profile.to_v3(replace(config, text=text)) == text:
                what = "the backup is from before the cut-over, and lacks this host's config for v2"
                raise Refused(what, host=client.name, advice=f"point {path} at v2 yourself")
            edits.append(FileEdit(client.host, path, config.text, text))
    return edits


def _parts_of_then(client: Client, backup: Fetched) -> list[FileEdit]:
    """Returns the edits that put back those files of a config directory that named v2 in the backup."""
    edits = []
    for path in client.config_parts:
        if client.profile.to_v3 and (saved := backup.folder / config_name(client.name, path)).is_file():
            now = client.config_part(path)
            then = replace(now, text=saved.read_bytes().decode())
            if then.text != client.profile.to_v3(then):
                edits.append(FileEdit(client.host, path, now.text, then.text))
    if not edits:
        what = "the backup is from before the cut-over, and lacks this host's config of then"
        raise Refused(what, host=client.name, advice=f"point {client.config_path} at v2 yourself")
    return edits


def put_backup_in(run: Run, backup: Fetched) -> None:
    """Stops the clients and all members, and starts the members on the staged backup."""
    if not is_swapping(run, backup.manifest.id):
        _stop_clients(run, backup)
    start_on_staged(run, backup.manifest.id, backup.manifest.migration)


def _stop_clients(run: Run, backup: Fetched) -> None:
    """Stops the clients, points them at the API that goes with the backup, and commits."""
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
