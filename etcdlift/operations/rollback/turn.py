"""The clients' downtime on the way back: how it ends on v2, and how it ends on v3 again.

The turn is to this what the cut-over is to a migration: the journalled moment from which v2 is live.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy

from pydantic import Field

from etcdlift.base import LiftError, Transient, each, to_text
from etcdlift.cluster import Client, Cluster
from etcdlift.cluster.clients import Services, all_services, running_services
from etcdlift.cluster.readiness import passing
from etcdlift.cluster.state.journal import Migration, RunRecord
from etcdlift.cluster.write_counts import v2_writes_since, v3_writes_since
from etcdlift.operations.migration import fences
from etcdlift.operations.migration.cutover import MigrationDowntime
from etcdlift.operations.migration.undo import Copy
from etcdlift.operations.rollback.carry import Carry
from etcdlift.path_set import PathSet
from etcdlift.run.client_api import ClientConfig, point_back, point_clients
from etcdlift.run.downtime import ClientsDown, Downtime
from etcdlift.run.run import Change, Run


class Turn(Change):
    """It takes the wave out of the journal. As for the others here, its key names the run that is undone."""

    KIND = "turn-back"
    WORDS = "the turn back to v2"

    before: Migration  # the journal's latest wave until then
    wave_number: int
    clients: Services = Field(default_factory=dict)
    revision: int  # v2 was verified against v3 at this one

    @property
    def wave(self) -> Migration:
        return self.before.waves[self.wave_number - 1]

    def clients_in(self, cluster: Cluster) -> list[Client]:
        return [client for client in cluster.clients if client.is_among(self.clients)]


class PointBack(Change):
    KIND = "point-back"
    WORDS = "the return of the clients' configs to v2"


class ReturnDowntime(ClientsDown):
    KIND = "return-downtime"
    WORDS = "the clients' stop for the way back"

    clients: Services = Field(default_factory=dict)  # the wave's, whether or not they ran
    stopped_at: float | None = None
    restarted_at: float | None = None  # on v2, once every client has been started and is ready

    def downtime(self, run: Run) -> Downtime:
        clients = [client for client in run.clients if client.is_among(self.clients)]
        return Downtime(run, self.running, clients, passed=self.passed)

    def keeps_clients_down(self, record: RunRecord) -> bool:
        return self.state == "started"

    def settle(self, run: Run) -> None:
        """Ends the downtime after a kill: on v2 after the turn, unless only v3 has been used since."""
        turn, pointed = run.record.find(Turn, key=self.key), run.record.find(PointBack, key=self.key)
        if turn and not (pointed and pointed.state == "done"):
            downtime = self.downtime(run)
            with suppress(Transient):
                downtime.stop()  # a reboot may have started a client on either config
            if turn.state != "done" or _only_v3_was_written(run, turn):
                if pointed:
                    edits = [edit for client in downtime.clients for edit in client.v3_edits()]
                    point_clients(run, downtime.clients, "v3", edits, key=f"again {turn.number}")
                    pointed.state = "undone"
                run.journal.migration = deepcopy(turn.before)
                run.mark_undone(turn)
        end_downtime(run, self)


def undone_run(run: Run, change: Change) -> RunRecord:
    return next(record for record in run.journal.runs if record.id == change.key)


@contextmanager
def clients_down(carry: Carry, record: RunRecord) -> Iterator[ReturnDowntime]:
    """Stops the clients. After a failure they start again on v3; otherwise call `end_downtime`."""
    run, clients = carry.run, carry.clients
    running = {host: list(names) for host, names in running_services(clients).items()}
    passed = passing(run.cluster, clients)
    if (forward := record.find(MigrationDowntime)) and forward.state == "started":
        # They never became ready on v3, so what counts is how they were on v2.
        running |= {host: list({*running.get(host, ()), *names}) for host, names in forward.running.items()}
        passed = forward.passed
    new = ReturnDowntime(key=carry.key, running=running, passed=passed, clients=all_services(clients))
    with run.change(new) as change:
        try:
            downtime = change.downtime(run)
            downtime.pause()
            change.stopped_at = time.time()
            downtime.stop()
            carry.begin_quiet_period()
            yield change
        except Exception as error:
            if not _has_turned(run, carry.key):
                try:
                    with run.uninterrupted():
                        end_downtime(run, change)
                except LiftError as second:
                    if not isinstance(error, LiftError):
                        raise
                    error.state = f"the clients could not be brought back: {second.headline}"
            raise


def turn_back(carry: Carry, record: RunRecord) -> None:
    run, latest = carry.run, carry.run.journal.migration
    if _has_turned(run, carry.key):
        return  # the step is being tried again
    assert latest
    new = Turn(
        key=carry.key,
        before=deepcopy(latest),
        wave_number=carry.wave.number,
        clients=all_services(carry.clients),
        revision=carry.verifier.revision,
    )
    with run.change(new):
        record.state = "rolling-back"
        run.journal.migration = without_wave(latest, new.wave_number)


def end_downtime(run: Run, change: ReturnDowntime) -> None:
    """Starts the clients, on v2 if the turn is recorded, and waits until they are ready."""
    downtime, record = change.downtime(run), undone_run(run, change)
    if not _has_turned(run, change.key):
        if begun := run.record.find(Turn, key=change.key):
            begun.state = "undone"
        downtime.start()
        if not ((forward := record.find(MigrationDowntime)) and forward.state == "started"):
            downtime.wait_until_ready()
        run.mark_undone(change)
        return
    run.save()  # a majority must know of the turn, even if the attempt to record it failed
    fences.take_down(run, record)
    configs, pointed = record.find(ClientConfig), run.record.find(PointBack, key=change.key)
    if configs and not (pointed and pointed.state == "done"):
        try:
            with run.change(PointBack(key=change.key)):
                each(lambda client: point_back(client, configs), downtime.clients)
        except Transient:  # a host is out of reach, which must not keep the others stopped
            downtime.start(api_changed=True, first=lambda client: point_back(client, configs))
            raise
    all_started = downtime.start(api_changed=True)
    downtime.wait_until_ready()
    change.restarted_at = time.time() if all_started else None
    run.mark_done(change)


def without_wave(latest: Migration, number: int) -> Migration | None:
    """Returns the waves as they would be if this one had left its paths on v2."""
    waves = deepcopy(latest).waves
    gone, skipped = waves[number - 1], [PathSet(wave.skipped) for wave in waves]
    on_v2 = [~(~wave.remaining & ~gone.scope) for wave in waves]
    previous = gone.previous
    for wave, remaining, own_skipped in list(zip(waves, on_v2, skipped, strict=True))[number:]:
        wave.previous, previous = previous, wave
        wave.divide(remaining, own_skipped)
    return previous


def renumber_waves(run: Run, turn: Turn) -> None:
    """Keeps each later wave's run tied to it. Call it once, with the save that ends the rollback."""
    for copy in (copy for record in run.journal.runs for copy in record.all_of(Copy)):
        copy.wave -= copy.wave > turn.wave_number


def _has_turned(run: Run, key: str) -> bool:
    return any(turn.key == key and turn.state == "done" for turn in run.record.all_of(Turn))


def _only_v3_was_written(run: Run, turn: Turn) -> bool:
    cluster, wave, scope = run.cluster, turn.wave, turn.wave.scope
    ours = fences.paths_in(undone_run(run, turn))

    def is_in_wave(key: bytes) -> bool:
        return key.startswith(b"/") and to_text(key) in scope and to_text(key) not in ours

    in_v3 = v3_writes_since(cluster, turn.revision, is_in_wave)
    return bool(in_v3) and not v2_writes_since(cluster, wave.raft_index, wave.v2_index, is_in_wave)
