"""The outage of a return to v2. Its commit is the journalled moment from which v2 is the live store again."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

from pydantic import Field

from etcdlift.base import Transient, each, to_text
from etcdlift.cluster import Client, Cluster
from etcdlift.cluster.clients import Services, all_services, running_services
from etcdlift.cluster.readiness import passing
from etcdlift.cluster.state.journal import Migration, RunRecord
from etcdlift.cluster.write_counts import v2_writes_since, v3_writes_since
from etcdlift.operations.migration import fences
from etcdlift.operations.migration.cutover import MigrationOutage
from etcdlift.operations.migration.undo import Copy
from etcdlift.operations.rollback.copy_back import CopyBack
from etcdlift.path_set import PathSet
from etcdlift.run import hooks
from etcdlift.run.client_api import ClientConfig, point_back, point_clients
from etcdlift.run.outage import Outage
from etcdlift.run.outage_rule import Cause, Facts
from etcdlift.run.run import Change, Run


class ReturnToV2(Change):
    """The commit, which takes the wave out of the journal. Each key here is the id of the run to undo."""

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
    """Puts the clients' v2 configs back."""

    KIND = "point-back"
    WORDS = "the return of the clients' configs to v2"


class ReturnOutage(Outage):
    KIND = "return-downtime"
    WORDS = "the clients' stop for the way back"
    can_be_cancelled = True
    state_if_stuck = "the clients could not be brought back"

    stopped_at: float | None = None
    restarted_at: float | None = None  # on v2, once every client has been started and is ready

    def go_forward(self, run: Run) -> None:
        """Takes the fences down, puts the old configs back, and starts the clients on v2."""
        downtime = self.downtime(run)
        record = undone_run(run, self)
        fences.take_down(run, record)
        configs = record.find(ClientConfig)
        if configs and not self._configs_are_back(run):
            try:
                with run.change(PointBack(key=self.key)):
                    each(lambda client: point_back(client, configs), downtime.clients)
            except Transient:  # a host is out of reach, which must not keep the others stopped
                downtime.start(api_changed=True, first=lambda client: point_back(client, configs))
                raise
        all_started = downtime.start(api_changed=True)
        downtime.wait_until_ready()
        self.restarted_at = time.time() if all_started else None

    def go_back(self, run: Run) -> None:
        """Starts the clients on v3 again."""
        downtime = self.downtime(run)
        returned = run.record.find(ReturnToV2, key=self.key)
        if returned and self.is_committed:
            if pointed := run.record.find(PointBack, key=self.key):
                edits = [edit for client in downtime.clients for edit in client.v3_edits()]
                point_clients(run, downtime.clients, "v3", edits, key=f"again {returned.number}")
                pointed.state = "undone"
            run.journal.migration = deepcopy(returned.before)
            self.enter("stopped")
            run.mark_undone(returned)
        elif returned:
            returned.state = "undone"
        downtime.start()
        if not _unfinished_migration(undone_run(run, self)):
            downtime.wait_until_ready()
        run.mark_undone(self)

    def after_kill(self, run: Run) -> None:
        self.stopped_at = self.stopped_at or self.started  # the kill came before that was saved
        if run.record.find(ReturnToV2, key=self.key) and not self._configs_are_back(run):
            self.stop_again(run)
        super().after_kill(run)

    def look(self, run: Run, cause: Cause) -> Facts:
        """Until its config is back, a client whose host reboots starts on v3."""
        returned = run.record.find(ReturnToV2, key=self.key)
        if cause == "kill" and returned and self.is_committed and not self._configs_are_back(run):
            return Facts(only_old_has_writes=_only_v3_was_written(run, returned))
        return Facts()

    def _configs_are_back(self, run: Run) -> bool:
        pointed = run.record.find(PointBack, key=self.key)
        return bool(pointed and pointed.state == "done")


def undone_run(run: Run, change: Change) -> RunRecord:
    """Returns the run that this change of a rollback undoes."""
    return next(record for record in run.journal.runs if record.id == change.key)


@contextmanager
def clients_down(copy_back: CopyBack, record: RunRecord) -> Iterator[ReturnOutage]:
    """Stops the clients. After a failure they start again on v3. Call `commit_return`, and then `finish`."""
    run = copy_back.run
    with hooks.around(run):
        running = dict(running_services(copy_back.clients))
        passed = passing(run.cluster, copy_back.clients)
        if forward := _unfinished_migration(record):
            # They never became ready on v3, so what counts is how they were on v2.
            running |= {
                host: list({*running.get(host, ()), *names}) for host, names in forward.running.items()
            }
            passed = forward.passed
        new = ReturnOutage(
            key=copy_back.key, running=running, passed=passed, clients=all_services(copy_back.clients)
        )
        with run.change(new) as outage, outage.guarded(run):
            outage.downtime(run).pause()
            outage.stopped_at = time.time()
            outage.stop_clients(run)
            copy_back.begin_quiet_period()
            yield outage


def commit_return(copy_back: CopyBack, record: RunRecord) -> None:
    """Commits this run's outage: v2 is the live store from now on."""
    run = copy_back.run
    outage = run.record.find(ReturnOutage, key=copy_back.key)
    assert outage
    if outage.is_committed:  # the step is being tried again
        run.save()  # a majority must know of the commit, even if the attempt to record it failed
        return
    latest = run.journal.migration
    assert latest
    new = ReturnToV2(
        key=copy_back.key,
        before=deepcopy(latest),
        wave_number=copy_back.wave.number,
        clients=all_services(copy_back.clients),
        revision=copy_back.verifier.revision,
    )
    with run.change(new):
        record.state = "rolling-back"
        run.journal.migration = without_wave(latest, new.wave_number)
        outage.enter("committed")


def without_wave(latest: Migration, number: int) -> Migration | None:
    """Returns the waves as they would be if this one had left its paths on v2."""
    waves = deepcopy(latest).waves
    gone = waves[number - 1]
    returned = gone.scope
    previous = gone.previous
    for wave in waves[number:]:
        still_moved = ~wave.remaining & ~returned
        wave.previous = previous
        wave.divide(~still_moved, PathSet(wave.skipped))
        previous = wave
    return previous


def renumber_waves(run: Run, returned: ReturnToV2) -> None:
    """Keeps each later wave's run tied to it. Call it once, with the save that ends the rollback."""
    for record in run.journal.runs:
        for copy in record.all_of(Copy):
            if copy.wave > returned.wave_number:
                copy.wave -= 1


def _unfinished_migration(record: RunRecord) -> MigrationOutage | None:
    """Returns that run's own outage, if its clients never became ready on v3."""
    outage = record.find(MigrationOutage)
    return outage if outage and outage.state == "started" else None


def _only_v3_was_written(run: Run, returned: ReturnToV2) -> bool:
    wave = returned.wave
    scope = wave.scope
    fenced = fences.paths_in(undone_run(run, returned))

    def is_in_wave(key: bytes) -> bool:
        return key.startswith(b"/") and to_text(key) in scope and to_text(key) not in fenced

    in_v3 = v3_writes_since(run.cluster, returned.revision, is_in_wave)
    return bool(in_v3) and not v2_writes_since(run.cluster, wave.raft_index, wave.v2_index, is_in_wave)
