"""The clients' downtime in a migration: how it ends on v3, and how it ends back on v2."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pydantic import Field

from etcdlift.base import LiftError, Stopped, Transient, each, to_text
from etcdlift.cluster import Client, Cluster, FileEdit, has_quorum, write_counts
from etcdlift.cluster.clients import running_services
from etcdlift.cluster.readiness import passing
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.cluster.waves import clients_of
from etcdlift.etcd.v3 import Rejected
from etcdlift.operations.keyspace.ledger import Ledger
from etcdlift.operations.keyspace.ownership import Ownership
from etcdlift.operations.migration import fences, marks, rebuild
from etcdlift.operations.migration.source import QuietPeriod
from etcdlift.run import all_members
from etcdlift.run.all_members import MinorityMissing, StartEtcd, StopEtcd
from etcdlift.run.client_api import ClientConfig, point_back, point_clients
from etcdlift.run.downtime import ClientsDown, Downtime
from etcdlift.run.members import stop_all
from etcdlift.run.run import Change, Run
from etcdlift.run.served import history_begins
from etcdlift.run.stage_data import StageData
from etcdlift.run.swap_data import SwapData

_WAY_BACK = (
    "the cut-over is done, and the way back to v2 is `etcdlift rollback`, "
    "with --keep-writes or --discard-writes if a client has written to v3"
)


def moving_clients(run: Run) -> list[Client]:
    """Returns the clients of the latest wave. No other client is stopped, reconfigured or started."""
    return clients_of(run.journal.migration, run.clients)


class MigrationDowntime(ClientsDown):
    KIND = "downtime"
    WORDS = "the clients' stop"

    stopped_at: float | None = Field(None, validation_alias="from", serialization_alias="from")
    restarted_at: float | None = None  # on v3, once every client has been started and is ready
    unasked: list[str] = Field(default_factory=list)  # the clients that had no readiness check then
    quiet_since: int | None = None  # the raft index after which v2 must stay unwritten
    v2_reads: dict[str, tuple[float, int]] = Field(default_factory=dict)  # as `Readers.totals` had them then

    def downtime(self, run: Run) -> Downtime:
        moving = moving_clients(run)
        clients = [client for client in run.clients if client in moving or client.is_among(self.running)]
        return Downtime(run, self.running, clients, passed=self.passed)

    def keeps_clients_down(self, record: RunRecord) -> bool:
        return self.state == "started"

    def discards(self, run: Run) -> write_counts.Count:
        record = run.journal.run_of(self)
        if not (record.find(ClientConfig) or record.find(CutOver)):
            return 0
        if record.find(SwapData, key=rebuild.KEY) and not has_quorum(run.members):
            return 0  # the swap counts them, from the logs
        return _writes_since(run, record)

    def settle(self, run: Run) -> None:
        """Ends the downtime after a kill: forward once data or configs are on v3, which may be in use."""
        rebuilt = rebuild.is_swapped_in(run.record)
        if not run.journal.cut_over and (rebuilt or run.record.find(ClientConfig)):
            with suppress(Transient):
                self.downtime(run).stop()
            try:
                if rebuilt:
                    rebuild.start(run)
                if rebuilt or _v2_is_as_verified(run.cluster, self.quiet_since):
                    _finish_cut_over(run)
            except Stopped:
                raise
            except LiftError:
                bring_clients_back(run, self)
                raise
        bring_clients_back(run, self)

    def undo(self, run: Run) -> None:
        later = run.journal.run_of(self).changes[self.number :]
        moved = any(isinstance(other, CutOver) for other in later)
        self.downtime(run).end(api_changed=moved)


class CutOver(Change):
    KIND = "cut-over"
    WORDS = "the cut-over to v3"
    undo_stops_writers = True

    def outage(self, run: Run) -> str:
        return ClientConfig().outage(run)

    def undo(self, run: Run) -> None:
        fences.take_down(run, run.journal.run_of(self))
        if wave := run.journal.migration:
            if wave.strategy == "online":  # a rebuild's mark goes with its data
                marks.remove_mark(run.cluster, wave.number)
            wave.cut_over_at = None


@contextmanager
def clients_down(
    run: Run, on_success: Callable[[MigrationDowntime], None], on_failure: Callable[[MigrationDowntime], None]
) -> Iterator[MigrationDowntime]:
    """Journals the downtime, and ends it with one of the two functions, which no signal interrupts."""
    run.require_window("the clients' downtime")
    clients = moving_clients(run)
    passed = passing(run.cluster, clients)
    with run.change(MigrationDowntime(running=running_services(clients), passed=passed)) as change:
        try:
            yield change
        except Exception as error:
            try:
                with run.uninterrupted():
                    on_failure(change)
            except LiftError as second:
                if not isinstance(error, LiftError):
                    raise
                error.state = f"the clients could not be brought back: {second.headline}"
            raise
        with run.uninterrupted():
            on_success(change)


def stop_on_v2(run: Run, change: MigrationDowntime, quiet: QuietPeriod) -> None:
    """Stops the clients, and begins the quiet period."""
    downtime = change.downtime(run)
    downtime.pause()
    change.stopped_at = change.stopped_at or time.time()
    downtime.stop()
    change.quiet_since = quiet.begin()
    change.v2_reads = quiet.readers.totals


def rewrite_configs(run: Run) -> list[FileEdit]:
    clients = moving_clients(run)
    edits = [edit for found in each(lambda client: client.v3_edits(), clients) for edit in found]
    point_clients(run, clients, "v3", edits)
    return edits


def cut_over(run: Run) -> None:
    assert run.journal.migration
    with run.change(CutOver()):  # if its first save fails, the clients can still go back to v2
        run.journal.migration.cut_over_at = time.time()


def start_on_v3(run: Run, change: MigrationDowntime) -> None:
    """Starts the clients after the cut-over, waits until they are ready, and records when that was."""
    downtime = change.downtime(run)
    try:
        all_started = downtime.start(api_changed=True)
    finally:
        with suppress(Rejected, Transient):  # the clients come first, and the run's last step tries again
            marks.put_marks(run.cluster)
    try:
        change.unasked = downtime.wait_until_ready(all_given=True)
    except LiftError as error:
        error.state = error.state or _WAY_BACK
        raise
    if all_started:
        change.restarted_at = time.time()


def bring_clients_back(run: Run, change: MigrationDowntime) -> None:
    """Ends the downtime after a failure: on v2, unless going back would lose writes."""
    half_way = not run.journal.cut_over and rebuild.is_swapped_in(run.record)
    if half_way and _rebuilt_data_is_in_use(run.cluster):
        with suppress(MinorityMissing):
            all_members.start_all(run)
        rebuild.require_all_keys(run.cluster)
        _finish_cut_over(run)
    if run.journal.cut_over:
        run.save()  # a majority must know of the cut-over, even if the attempt to record it failed
        start_on_v3(run, change)
        run.mark_done(change)
    else:
        _return_to_v2(run, change)


def _rebuilt_data_is_in_use(cluster: Cluster) -> bool:
    """Returns whether a client has written to the rebuilt cluster. If none has, the members are stopped."""
    logs = write_counts.LoggedWrites(cluster.members, 0)
    if write_counts.count_logged(logs):
        return True
    with suppress(Transient):  # a host that is out of reach; the others' stop ends the quorum
        stop_all(cluster.members)
    return bool(write_counts.count_logged(logs))


def _finish_cut_over(run: Run) -> None:
    configs = run.record.find(ClientConfig)
    if not (configs and configs.state == "done"):
        rewrite_configs(run)
    cut_over(run)


def _return_to_v2(run: Run, change: MigrationDowntime) -> None:
    """Puts back the data and configs, and starts the clients. Raises at the end if a member stays down."""
    record, downtime = run.record, change.downtime(run)
    if configs := record.find(ClientConfig):  # a reboot may have started a client on its new config
        with suppress(Transient):
            downtime.stop()
    missed: list[LiftError] = []
    for done, tolerated in (
        (record.find(StartEtcd, key=rebuild.KEY), LiftError),
        (record.find(SwapData, key=rebuild.KEY), MinorityMissing),
        (record.find(StopEtcd, key=rebuild.KEY), LiftError),
        (record.find(StageData, key=rebuild.KEY), LiftError),
        (record.find(CutOver), LiftError),
    ):
        if done:
            try:
                done.undo(run)
                if not missed:
                    run.mark_undone(done)
            except Stopped:
                raise
            except tolerated as error:
                missed.append(error)
    if run.journal.migration:
        run.journal.migration.seal = None
    downtime.start(first=lambda client: point_back(client, configs) if configs else None)
    downtime.wait_until_ready()
    with suppress(Transient):  # the clients are back, which is what counts; the next run would do it again
        if configs:
            run.mark_undone(configs)
        if not missed:
            run.mark_undone(change)
    if missed:
        raise missed[0]


def _v2_is_as_verified(cluster: Cluster, quiet_since: int | None) -> bool:
    """Returns whether the copy was verified, and no migrating key has been written in v2 since."""
    migration = cluster.journal.migration
    if not (migration and migration.seal) or quiet_since is None:
        return False
    scope, index = migration.scope, migration.v2_index
    return not write_counts.v2_writes_since(cluster, quiet_since, index, lambda path: to_text(path) in scope)


def _writes_since(run: Run, record: RunRecord) -> write_counts.Count:
    """Counts the writes that a rollback would discard. Only a rebuild's takes other v3 clients' too."""
    migration = run.journal.migration
    if not migration or record.flow != "upgrade":
        return 0
    if not migration.seal:
        return (
            write_counts.Unknown("the journal lacks the cut-over's revision") if migration.cut_over_at else 0
        )
    # Undoing a hop has counted the earlier writes, and has forgotten their history.
    since = max(migration.seal.revision, history_begins(run, record))
    if migration.strategy == "online":
        ownership = Ownership(migration)
        return write_counts.v3_writes_since(run.cluster, since, ownership.may_be_migrated_clients)
    if not rebuild.is_swapped_in(record):
        return 0
    ledger = Ledger(migration)
    v3 = write_counts.v3_writes_since(run.cluster, since, lambda key: not ledger.is_marker(key))
    return v3 + write_counts.v2_writes_since(run.cluster, 0)
