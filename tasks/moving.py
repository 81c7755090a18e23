"""The order of an upgrade's steps: those that move the data and the clients, and those that purge v2."""

from etcdlift.operations.migration import fences, rebuild
from etcdlift.operations.migration.cutover import CutOver
from etcdlift.operations.migration.move import Move
from etcdlift.operations.migration.revisions import RaisingMove
from etcdlift.operations.migration.survey import PlannedMove
from etcdlift.operations.repair import protobuf
from etcdlift.operations.repair.purge import PurgeV2
from etcdlift.operations.repair.purge_operation import PurgeUndo
from etcdlift.operations.upgrade.conclusion import UpgradeResult
from etcdlift.operations.upgrade.plan import PlannedPurge
from etcdlift.run.swap_data import SwapData
from etcdlift.tasks import migration
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.job import Job
from etcdlift.tasks.repair import plan_purge, purge_keys, store_protobuf


def move_for(job: Job, planned: PlannedMove) -> Move:
    if planned.strategy == "rebuild":
        return rebuild.Rebuild(job.run, planned.source)
    return (RaisingMove if planned.raising else Move)(job.run, planned.source)


def move_to_v3(job: Job[UpgradeResult], planned: PlannedMove, move: Move) -> None:
    if planned.jumps:
        migration.jump_revision(job)
    migration.copy_keys(job, move)
    migration.verify_copy(job, move)
    if isinstance(move, rebuild.Rebuild):
        _cut_over_by_rebuild(job, move)
    else:
        _cut_over_online(job, move)


def _cut_over_online(job: Job[UpgradeResult], move: Move) -> None:
    with migration.clients_stopped(job, move):
        migration.copy_difference(job, move)
        migration.verify_difference(job, move)
        migration.wait_out_quiet_period(job, move)
        job.run.checkpoint()
        with job.run.uninterrupted():
            migration.rewrite_client_configs(job)
            migration.cut_over(job, move)


def _cut_over_by_rebuild(job: Job[UpgradeResult], move: rebuild.Rebuild) -> None:
    logs = migration.follow_logs(job)
    with migration.clients_stopped(job, move):
        migration.copy_difference(job, move)
        migration.verify_difference(job, move)
        migration.stage_rebuilt(job, move)
        job.run.checkpoint()
        with job.run.uninterrupted():
            migration.swap_rebuilt(job, move, logs)
            migration.rewrite_client_configs(job)
            migration.start_rebuilt(job)  # last: once a client has written to it, going back loses that
            migration.cut_over(job, move)
    move.closing.close()


def settle(job: Job[UpgradeResult]) -> None:
    """Does what follows a cut-over, also one that an earlier attempt has made."""
    if job.run.record.find(SwapData, key=rebuild.KEY):
        migration.verify_rebuilt(job)
    elif job.run.record.find(CutOver) and (fence := fences.plan(job.run)):
        migration.put_up_fences(job, fence)


def purge_v2(job: Job[UpgradeResult], planned: PlannedPurge) -> None:
    purge = plan_purge(job, planned)
    # A rebuild leaves only fences, and the purge that the plan promised is journalled all the same.
    follows_rebuild = job.run.record.find(SwapData, key=rebuild.KEY) and not job.run.record.find(PurgeV2)
    if purge.plan.due or follows_rebuild or job.run.unfinished(PurgeV2):
        job.run.require_window("the purge")
        back_up(job, "before purge-v2")
        job.result.purge = purge_keys(job, purge)
    if not planned.only_fences:
        for client, edit in protobuf.due_edits(job.cluster, purge.plan.waves).items():
            store_protobuf(job, client, edit)
    if (change := job.run.record.find(PurgeV2)) and change.backup:
        job.result.undo = PurgeUndo.of(
            job.operation.cluster, change.backup, purge.plan, leaves_3_5=not planned.fence
        )
        job.result.parts.append(job.result.undo.words)
