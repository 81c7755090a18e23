"""The purge of v2 within an upgrade: what preflight can say of it, and the run that goes on after it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from etcdlift.cluster import Cluster, Findings, pick, serves_v2
from etcdlift.cluster.access import read_v2_auth
from etcdlift.cluster.state.journal import Journal, RunRecord
from etcdlift.etcd.gates import V2_GONE
from etcdlift.operations.migration.auth import check_removal
from etcdlift.operations.migration.survey import Survey
from etcdlift.operations.repair import protobuf
from etcdlift.operations.repair.purge import Purge, PurgeV2
from etcdlift.operations.versions.planner import Hop
from etcdlift.run.run import Run


@dataclass(frozen=True)
class PlannedPurge:
    users: bool  # v2's users and roles go too, since a hop to 3.6 follows
    only_fences: bool = False  # no purge was asked for, and the hop to 3.6 needs the fences gone
    to_protobuf: Sequence[str] = ()  # the API servers that restart afterwards

    @property
    def fence(self) -> bool:
        """Whether the purge leaves fences in v2."""
        return not (self.users or self.only_fences)


def plan_purge(
    cluster: Cluster, migration: Survey, hops: Sequence[Hop], findings: Findings
) -> PlannedPurge | None:
    """Returns None if there is nothing to purge. Most of its gates can be judged only after the cut-over."""
    switching = list(protobuf.due_edits(cluster, cluster.journal.moved_waves))
    if migration.move:
        switching += protobuf.may_switch(cluster, migration.move.wave.clients)
    planned = PlannedPurge(users=leaves_v2(hops), to_protobuf=[client.name for client in switching])
    if migration.move:
        if planned.users:
            auth = read_v2_auth(pick(cluster.members, leader=False).api.v2)
            check_removal(auth, cluster.members, findings, keys_stay=False)
        return planned
    if not (migration.v2_stored or all(map(serves_v2, cluster.members))):
        return planned if switching else None
    run = _resumed_run(cluster)
    purge = Purge(run, fence=planned.fence, users=planned.users)
    purge.check(findings)
    return planned if purge.plan.due or switching or run.unfinished(PurgeV2) else None


def plan_unfencing(cluster: Cluster, findings: Findings) -> PlannedPurge:
    """Plans to take the fences away for a hop to 3.6. Fails if v2 holds anything else."""
    purge = Purge(_resumed_run(cluster), fence=False, users=False)
    purge.check(findings)
    if not purge.deletes_only_fences:
        what = "etcd 3.6 does not start on stored v2 data, and v2 holds keys or users beside its fences"
        findings.fail("versions", what, advice="add --purge-v2 to delete them on the way")
    return PlannedPurge(users=False, only_fences=True)


def leaves_v2(hops: Sequence[Hop]) -> bool:
    """Returns whether a hop reaches etcd 3.6, which has no v2."""
    return any(hop.arrives_at(V2_GONE) for hop in hops)


def open_upgrade(journal: Journal) -> RunRecord | None:
    """Returns the unfinished upgrade, which the next one resumes."""
    return next((record for record in journal.open_runs if record.policy.migrates), None)


def _resumed_run(cluster: Cluster) -> Run:
    run = Run(cluster)
    run.record = open_upgrade(cluster.journal) or run.record
    return run


def go_on_after_purge(run: Run) -> None:
    """Ends a run that has purged, and begins one with its target. A rollback can then still undo that one."""
    if not (run.record.find(PurgeV2) or run.record.all_of(protobuf.StoreProtobuf)):
        return
    run.record.state = "done"
    run.record.ended = time.time()
    run.record = RunRecord(flow=run.record.flow, target=dict(run.record.target))
    run.journal.put_last(run.record)
    run.save()
