"""The end of an upgrade: the run that follows a purge, the last checks, and the result."""

import time

from pydantic import Field

from etcdlift.base import LiftError, Release, counted, some
from etcdlift.cluster import clients, differences
from etcdlift.cluster.findings import Finding
from etcdlift.cluster.quorum import require_ready
from etcdlift.cluster.readiness import wait_for_clients
from etcdlift.cluster.state.journal import RunRecord
from etcdlift.operations.keyspace.stray_writes import ADVICE, stray_writes
from etcdlift.operations.migration import fences, marks
from etcdlift.operations.migration.cutover import MigrationOutage
from etcdlift.operations.migration.move import Move
from etcdlift.operations.migration.words import MigrationFields
from etcdlift.operations.repair import protobuf
from etcdlift.operations.repair.purge import PurgeV2
from etcdlift.operations.repair.purge_operation import PurgeResult
from etcdlift.operations.upgrade.plan_result import PlanResult
from etcdlift.operations.versions.hop import HopDone
from etcdlift.report.outcome import Lines
from etcdlift.run.run import Run


class UpgradeResult(PurgeResult, MigrationFields):
    plan: PlanResult | None = Field(default=None, exclude=True)  # the one approved, for a rehearsal
    v2_readers: Finding | None = None  # clients that still read v2, and were tolerated
    hops: list[HopDone] | None = None
    changed: bool | None = None
    release: str | None = None

    def add_move(self, move: Move) -> None:
        """Reports a migration that is cut over."""
        counts = move.verifier.counts()
        self.add_keys(move.source, move.strategy, sum(count.matched for count in counts.values()), "copied")
        self.add_leases(move.source, counts, move.granted, done=True)
        if readers := move.quiet.readers.tolerated:
            self.v2_readers = readers
            self.parts.append(Lines("Still on v2", [readers.message, readers.advice]))

    def conclude(self, releases: list[str], strays: set[str], *, changed: bool) -> None:
        """Sums up what the steps have reported. `strays` are the paths written to v2 since the cut-over."""
        running = sorted(set(releases), key=Release.parse)
        self.parts = [part for part in self.parts if not (isinstance(part, Lines) and part.title == "Next")]
        self.changed = changed
        self.release = running[-1]
        facts = []
        if self.migration:
            facts.append(f"{counted(self.migration.keys, 'key')} copied to v3 and verified")
        if self.purge:
            facts.append("v2 is purged")
        facts.append(f"etcd {' and '.join(running)} is healthy on {counted(len(releases), 'member')}")
        if self.downtime:
            facts.append(f"the clients' downtime was {self.downtime.seconds:.1f} s")
        if changed:
            self.summary = f"Done: {'; '.join(facts)}."
        else:
            self.summary = "Nothing to do." if strays else "Nothing to do: the cluster is as it should be."
        if strays:
            self.summary += f" But a client has written to v2 since, and v3 lacks that: {some(strays)}."
            self.parts.append(Lines("Next", [f"`etcdlift verify` lists the keys; {ADVICE}"], "lead"))
            self.ok = False
            self.failure_status = 1
        elif changed:
            self.parts.append(Lines("Next", ["Try your applications, and run `etcdlift verify`."], "lead"))


def go_on_after_purge(run: Run) -> None:
    """Ends a run that has purged, and begins one with its target. A rollback can then still undo that one."""
    if not (run.record.find(PurgeV2) or run.record.all_of(protobuf.StoreProtobuf)):
        return
    run.record.state = "done"
    run.record.ended = time.time()
    run.record = RunRecord(flow=run.record.flow, target=dict(run.record.target))
    run.journal.put_last(run.record)
    run.save()


def check_result(run: Run, move: Move | None) -> list[str]:
    """Returns each member's release. Raises if one is unhealthy or differs, or a client is not ready."""
    releases = [str(status.release) for status in require_ready(run.members)]
    marks.put_marks(run.cluster)
    # A migration has just compared every key on every member, and each hop does so too.
    if run.recorded and not move and (problems := differences(run.members, v2=False)):
        raise LiftError("; ".join(problems), advice="use `etcdlift replace-member` on the one that differs")
    if downtime := run.record.find(MigrationOutage):
        clients.require_running(run.cluster, downtime.running)
    passed = downtime.passed if downtime else {}
    wait_for_clients(run.cluster, run.clients, passed, given_for=downtime.running if downtime else None)
    return releases


def late_v2_writes(run: Run, move: Move | None) -> set[str]:
    """Returns the paths written to v2 since their cut-over."""
    waves = run.journal.moved_waves
    paths: set[str] = set()
    # An online move has the least of the log left to read.
    if waves and move and move.strategy == "online" and (known := move.quiet.writes()) is not None:
        paths = known - fences.paths_in(run.record)
        waves = waves[:-1]
    return paths | {path for wave in waves for path in stray_writes(run.cluster, wave)}
