"""The outage of a migration. Its commit is the cut-over: before that it ends on v2, and after it on v3."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pydantic import Field

from etcdlift.base import LiftError, Transient, each, to_text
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
from etcdlift.run import all_members, hooks
from etcdlift.run.all_members import MinorityMissing, StartEtcd, StopEtcd
from etcdlift.run.client_api import ClientConfig, point_back, point_clients
from etcdlift.run.downtime import Downtime
from etcdlift.run.members import stop_all
from etcdlift.run.outage import Outage
from etcdlift.run.outage_rule import Cause, Facts
from etcdlift.run.run import Change, Run
from etcdlift.run.served import history_begins
from etcdlift.run.stage_data import StageData
from etcdlift.run.swap_data import SwapData
from etcdlift.run.undo import undo_all

_HOW_TO_ROLL_BACK = (
    "the cut-over is done, and the way back to v2 is `etcdlift rollback`, "
    "with --keep-writes or --discard-writes if a client has written to v3"
)


def moving_clients(run: Run) -> list[Client]:
    """Returns the clients of the latest wave. No other client is stopped, reconfigured or started."""
    return clients_of(run.journal.migration, run.clients)


class MigrationOutage(Outage):
    KIND = "downtime"
    WORDS = "the clients' stop"
    can_be_cancelled = True
    state_if_stuck = "the clients could not be brought back"

    stopped_at: float | None = Field(None, validation_alias="from", serialization_alias="from")
    restarted_at: float | None = None  # on v3, once every client has been started and is ready
    unasked: list[str] = Field(default_factory=list)  # the clients that had no readiness check then
    quiet_since: int | None = None  # the raft index after which v2 must stay unwritten
    v2_reads: dict[str, tuple[float, int]] = Field(default_factory=dict)  # as `Readers.totals` had them then

    def downtime(self, run: Run) -> Downtime:
        moving = moving_clients(run)
        clients = [client for client in run.clients if client in moving or client.is_among(self.running)]
        return Downtime(run, self.running, clients, passed=self.passed)

    def commit(self, run: Run) -> None:
        assert run.journal.migration
        with run.change(CutOver()):  # if its first save fails, the clients can still go back to v2
            run.journal.migration.cut_over_at = time.time()
            self.enter("committed")

    def go_forward(self, run: Run) -> None:
        """Starts the clients on v3, waits until they are ready, and records when that was."""
        downtime = self.downtime(run)
        try:
            all_started = downtime.start(api_changed=True)
        finally:
            with suppress(Rejected, Transient):  # the clients come first, and the last step tries again
                marks.put_marks(run.cluster)
        try:
            self.unasked = downtime.wait_until_ready(all_given=True)
        except LiftError as error:
            error.state = error.state or _HOW_TO_ROLL_BACK
            raise
        if all_started:
            self.restarted_at = time.time()

    def go_back(self, run: Run) -> None:
        """Puts back the data and configs, and starts the clients. Raises at the end if a member is down."""
        record = run.record
        configs = record.find(ClientConfig)
        if configs:
            self.stop_again(run)
        parts = [record.find(kind, key=rebuild.KEY) for kind in (StartEtcd, SwapData, StopEtcd, StageData)]
        missed = undo_all(run, [*parts, record.find(CutOver)], tolerated=_TOLERATED)
        if run.journal.migration:
            run.journal.migration.seal = None
        downtime = self.downtime(run)
        downtime.start(first=lambda client: point_back(client, configs) if configs else None)
        downtime.wait_until_ready()
        with suppress(Transient):  # the clients are back, which is what counts; the next run would repeat it
            if configs:
                run.mark_undone(configs)
            if not missed:
                run.mark_undone(self)
        if missed:
            raise missed[0]

    def after_kill(self, run: Run) -> None:
        self.stopped_at = self.stopped_at or self.started  # the kill came before that was saved
        if not self.is_committed and (rebuild.is_swapped_in(run.record) or run.record.find(ClientConfig)):
            self.stop_again(run)
        super().after_kill(run)

    def look(self, run: Run, cause: Cause) -> Facts:
        """Once the data or a config is on v3, a client may be using it."""
        if self.is_committed:
            return Facts()
        rebuilt = rebuild.is_swapped_in(run.record)
        if cause != "kill":
            return Facts(new_has_writes=rebuilt and _rebuilt_data_is_in_use(run.cluster))
        if not rebuilt and run.record.find(ClientConfig):
            return Facts(work_is_complete=_v2_is_as_verified(run.cluster, self.quiet_since))
        return Facts(work_is_complete=rebuilt)

    def complete_work(self, run: Run, cause: Cause) -> None:
        if cause != "kill":  # the rebuilt data is in use, so a majority must do
            with suppress(MinorityMissing):
                all_members.start_all(run)
            rebuild.require_all_keys(run.cluster)
        elif rebuild.is_swapped_in(run.record):
            rebuild.start(run)
        configs = run.record.find(ClientConfig)
        if not (configs and configs.state == "done"):
            rewrite_configs(run)

    def discards(self, run: Run) -> write_counts.Count:
        record = run.journal.run_of(self)
        if not (record.find(ClientConfig) or record.find(CutOver)):
            return 0
        if record.find(SwapData, key=rebuild.KEY) and not has_quorum(run.members):
            return 0  # the swap counts them, from the logs
        return _writes_since(run, record)

    def undo(self, run: Run) -> None:
        later = run.journal.run_of(self).changes[self.number :]
        moved = any(isinstance(other, CutOver) for other in later)
        self.downtime(run).end(api_changed=moved)


class CutOver(Change):
    KIND = "cut-over"
    WORDS = "the cut-over to v3"
    undo_stops_writers = True

    def outage(self, run: Run) -> str:
        unlisted = "No client is listed. Stop yours first, and start them on v2 afterwards."
        return ClientConfig(switched_to="v3").outage(run) or unlisted

    def undo(self, run: Run) -> None:
        fences.take_down(run, run.journal.run_of(self))
        if wave := run.journal.migration:
            if wave.strategy == "online":  # a rebuild's mark goes with its data
                marks.remove_mark(run.cluster, wave.number)
            wave.cut_over_at = None


# The errors of each undo in spite of which the clients are started on v2.
_TOLERATED: dict[type[Change], type[LiftError]] = {
    StartEtcd: LiftError,
    SwapData: MinorityMissing,
    StopEtcd: LiftError,
    StageData: LiftError,
    CutOver: LiftError,
}


@contextmanager
def clients_down(
    run: Run, on_success: Callable[[MigrationOutage], None], on_failure: Callable[[MigrationOutage], None]
) -> Iterator[MigrationOutage]:
    """Journals the outage. `on_success` must call its `finish`, and `on_failure` its `recover`."""
    with hooks.around(run, check=lambda: run.require_window("the clients' downtime")):
        clients = moving_clients(run)
        passed = passing(run.cluster, clients)
        with run.change(MigrationOutage(running=running_services(clients), passed=passed)) as outage:
            with outage.guarded(run, lambda _: on_failure(outage)):
                yield outage
            with run.uninterrupted():
                on_success(outage)


def stop_on_v2(run: Run, outage: MigrationOutage, quiet: QuietPeriod) -> None:
    """Stops the clients, and begins the quiet period."""
    outage.downtime(run).pause()
    outage.stopped_at = outage.stopped_at or time.time()
    outage.stop_clients(run)
    outage.quiet_since = quiet.begin()
    outage.v2_reads = quiet.readers.totals


def rewrite_configs(run: Run) -> list[FileEdit]:
    """Points the moving clients at v3, and returns the edits that this took."""
    clients = moving_clients(run)
    edits = [edit for found in each(lambda client: client.v3_edits(), clients) for edit in found]
    point_clients(run, clients, "v3", edits)
    return edits


def cut_over(run: Run) -> None:
    """Commits this run's outage: v3 is the live store from now on."""
    outage = run.record.find(MigrationOutage)
    assert outage
    outage.commit(run)


def _rebuilt_data_is_in_use(cluster: Cluster) -> bool:
    """Returns whether a client has written to the rebuilt cluster. If none has, the members are stopped."""
    logs = write_counts.LoggedWrites(cluster.members, 0)
    if write_counts.count_logged(logs):
        return True
    with suppress(Transient):  # a host that is out of reach; the others' stop ends the quorum
        stop_all(cluster.members)
    return bool(write_counts.count_logged(logs))


def _v2_is_as_verified(cluster: Cluster, quiet_since: int | None) -> bool:
    """Returns whether the copy was verified, and no migrating key has been written in v2 since."""
    migration = cluster.journal.migration
    if not (migration and migration.seal) or quiet_since is None:
        return False
    scope = migration.scope
    return not write_counts.v2_writes_since(
        cluster, quiet_since, migration.v2_index, lambda path: to_text(path) in scope
    )


def _writes_since(run: Run, record: RunRecord) -> write_counts.Count:
    """Counts the writes that a rollback would discard. Only a rebuild's takes other v3 clients' too."""
    migration = run.journal.migration
    if not migration or not record.policy.migrates:
        return 0
    if not migration.seal:
        unknown = write_counts.Unknown("the journal lacks the cut-over's revision")
        return unknown if migration.cut_over_at else 0
    # Undoing a hop has counted the earlier writes, and has forgotten their history.
    since = max(migration.seal.revision, history_begins(run, record))
    if migration.strategy == "online":
        ownership = Ownership(migration)
        return write_counts.v3_writes_since(run.cluster, since, ownership.may_belong_to_moved_client)
    if not rebuild.is_swapped_in(record):
        return 0
    ledger = Ledger(migration)
    v3 = write_counts.v3_writes_since(run.cluster, since, lambda key: not ledger.is_marker(key))
    return v3 + write_counts.v2_writes_since(run.cluster, 0)
