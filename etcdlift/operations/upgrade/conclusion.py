"""The checks at the end of an upgrade."""

from etcdlift.base import LiftError
from etcdlift.cluster import clients, differences
from etcdlift.cluster.quorum import require_ready
from etcdlift.cluster.readiness import wait_for_clients
from etcdlift.operations.keyspace.stray_writes import stray_writes
from etcdlift.operations.migration import fences, marks
from etcdlift.operations.migration.cutover import MigrationDowntime
from etcdlift.operations.migration.move import Move
from etcdlift.run.run import Run


def check_result(run: Run, move: Move | None) -> list[str]:
    """Returns each member's release. Raises if one is unhealthy or differs, or a client is not ready."""
    releases = [str(status.release) for status in require_ready(run.members)]
    marks.put_marks(run.cluster)
    # A migration has just compared every key on every member, and each hop does so too.
    if run.recorded and not move and (problems := differences(run.members, v2=False)):
        raise LiftError("; ".join(problems), advice="use `etcdlift replace-member` on the one that differs")
    if downtime := run.record.find(MigrationDowntime):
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
