from etcdlift.concurrency import head_start
from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.migration import fences, rebuild
from etcdlift.operations.migration.cutover import CutOver
from etcdlift.operations.migration.move import Move
from etcdlift.operations.migration.revisions import RaisingMove
from etcdlift.operations.migration.survey import PlannedMove
from etcdlift.operations.repair import protobuf
from etcdlift.operations.repair.purge import PurgeV2
from etcdlift.operations.repair.purge_operation import PurgeUndo
from etcdlift.operations.upgrade.conclusion import UpgradeResult, go_on_after_purge
from etcdlift.operations.upgrade.operation import UpgradeOperation
from etcdlift.operations.upgrade.plan import Plan, PlannedPurge
from etcdlift.operations.upgrade.plan_result import PlanResult
from etcdlift.operations.versions.planner import Hop
from etcdlift.run.swap_data import SwapData
from etcdlift.tasks import migration
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.config import converge_etcd, converge_nodes
from etcdlift.tasks.hops import hold_running_program, stage_binaries, take_hop
from etcdlift.tasks.job import Job
from etcdlift.tasks.repair import plan_purge, purge_keys, store_protobuf
from etcdlift.tasks.resume import resume_interrupted


@cluster_flow(UpgradeOperation)
def upgrade(job: Job[UpgradeResult], operation: UpgradeOperation) -> None:
    job.run.not_after = operation.not_after
    if operation.to and not operation.purge_v2:  # a new target must ask for the purge again
        job.run.record.target.pop("purge_v2", None)
    resume_interrupted(job)
    plan = migration.plan_upgrade(job, operation)
    move = _move_for(job, plan.move) if plan.move else None
    if plan.has_work:
        _ask_and_back_up(job, plan, move)
    for member in plan.replaced_on_disk:
        hold_running_program(job, member)

    if move:
        _migrate(job, plan, move)
    else:
        migration.nothing_to_migrate(job, plan.migration.reason)
    # These two also follow a cut-over that an earlier attempt has made.
    if job.run.record.find(SwapData, key=rebuild.KEY):
        migration.verify_rebuilt(job)
    elif job.run.record.find(CutOver) and (fence := fences.plan(job.run)):
        migration.put_up_fences(job, fence)

    converge_etcd(job)
    converge_nodes(job)
    for hop in plan.hops_with_v2:
        _take_hop(job, hop)
    if plan.purge:
        migration.verify_cluster(job, move)  # the clients must be ready on v3 before v2 goes
        _purge(job, operation.cluster, plan.purge)
        move = None  # it would take the purge's deletes for a client's writes
    for hop in plan.hops_without_v2:
        go_on_after_purge(job.run)
        _take_hop(job, hop)
    migration.verify_cluster(job, move)


def _move_for(job: Job, planned: PlannedMove) -> Move:
    if planned.strategy == "rebuild":
        return rebuild.Rebuild(job.run, planned.source)
    return (RaisingMove if planned.raising else Move)(job.run, planned.source)


def _ask_and_back_up(job: Job[UpgradeResult], plan: Plan, move: Move | None) -> None:
    job.result.plan = PlanResult()
    job.result.plan.add_plan(plan)
    job.approve(job.result.plan.proposal)
    job.run.require_window("the upgrade")
    if plan.hops:
        stage_binaries(job, plan.hops)
    with head_start(move.verifier.read_ahead if move else None):
        back_up(job, reuse=True)


def _migrate(job: Job[UpgradeResult], plan: Plan, move: Move) -> None:
    if plan.move and plan.move.jumps:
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


def _take_hop(job: Job[UpgradeResult], hop: Hop) -> None:
    done = take_hop(job, hop)
    job.result.hops = [*(job.result.hops or []), done]


def _purge(job: Job[UpgradeResult], cluster: str, planned: PlannedPurge) -> None:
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
        job.result.undo = PurgeUndo.of(cluster, change.backup, purge.plan, leaves_3_5=not planned.fence)
        job.result.parts.append(job.result.undo.words)
