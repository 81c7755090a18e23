"""The purge of v2 within an upgrade: what preflight can say of it, and the run that goes on after it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from etcdlift.cluster import Cluster, Findings, pick, serves_v2
from etcdlift.etcd.gates import V2_GONE
from etcdlift.operations.hops.planner import Hop
from etcdlift.operations.migration.auth import check_removal, read_v2_auth
from etcdlift.operations.migration.survey import Survey
from etcdlift.operations.repair.purge import Purge, PurgeV2
from etcdlift.state.journal import RunRecord
from etcdlift.steps.run import Run


@dataclass(frozen=True)
class PlannedPurge:
    users: bool  # v2's users and roles go too, since a hop to 3.6 follows


def plan_purge(
    cluster: Cluster, migration: Survey, hops: Sequence[Hop], findings: Findings
) -> PlannedPurge | None:
    """Returns None if there is nothing to purge. Most of its gates can be judged only after the cut-over."""
    planned = PlannedPurge(users=any(hop.arrives_at(V2_GONE) for hop in hops))
    if migration.move:
        if planned.users:
            auth = read_v2_auth(pick(cluster.members, leader=False).api.v2)
            check_removal(auth, cluster.members, findings, keys_stay=False)
        return planned
    if not (migration.v2_stored or all(map(serves_v2, cluster.members))):
        return None
    run = Run(cluster)
    run.record = next((r for r in cluster.journal.open_runs if r.flow == "upgrade"), run.record)
    purge = Purge(run, fence=False, users=planned.users)
    purge.check(findings)
    return planned if purge.plan.due or run.unfinished(PurgeV2) else None


def go_on_after_purge(run: Run) -> None:
    """Ends a run that has purged, and begins one with its target. A rollback can then still undo that one."""
    if not run.record.find(PurgeV2):
        return
    run.record.state, run.record.ended = "done", time.time()
    run.record = RunRecord(flow=run.record.flow, target=dict(run.record.target))
    run.journal.put_last(run.record)
    run.save()
