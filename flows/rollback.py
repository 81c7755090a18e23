from contextlib import ExitStack

from etcdlift.cluster.state.journal import RunRecord
from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.backup.checks import require_usable_store
from etcdlift.operations.backup.losses import saving_writes
from etcdlift.operations.rollback import keep_writes as keeping
from etcdlift.operations.rollback.commands import RollbackOperation
from etcdlift.operations.rollback.keep_writes import KeepPlan
from etcdlift.operations.rollback.keep_writes_words import proposal, waves_on_v3
from etcdlift.operations.rollback.rollback import member_with_later_writes
from etcdlift.operations.rollback.rolling import can_roll
from etcdlift.operations.rollback.turn import Turn
from etcdlift.operations.rollback.words import rollback_proposal, rolled_back
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd, upgrades_in
from etcdlift.report.outcome import Outcome
from etcdlift.tasks import keep_writes as back
from etcdlift.tasks import watchers
from etcdlift.tasks.backup import back_up
from etcdlift.tasks.job import Job
from etcdlift.tasks.leases import renew_late_leases
from etcdlift.tasks.resume import resume_interrupted
from etcdlift.tasks.rollback import close_rollback, plan_rollback, undo_change


@cluster_flow(RollbackOperation)
def rollback(job: Job, operation: RollbackOperation) -> None:
    keeping.choose(job.run, keep=operation.keep_writes, discard=operation.discard_writes, wave=operation.wave)
    resume_interrupted(job, keeping.ends_to_settle(job.run))
    if record := keeping.run_to_undo(job.run):
        _keep_writes(job, record)
    else:
        with keeping.offering_both(job.run):
            _undo(job)
    if job.run.record.keeps_writes and job.cluster.journal.moved_waves:
        job.outcome.parts.append(waves_on_v3(job.cluster.journal))


def _undo(job: Job) -> None:
    plan = plan_rollback(job)
    if plan is None:
        job.outcome = rolled_back(None)
        return
    gaps = watchers.check_watchers(job, plan.record)
    job.approve(rollback_proposal(plan, gaps))
    watchers.raise_index(job, gaps)
    # This shows that a backup can be taken. What is written after it is saved once the clients have stopped.
    source = None if plan.discards else member_with_later_writes(job.run)
    if plan.discards or source:
        with saving_writes(job.run):
            back_up(job, reuse=True, source=source)
    elif job.run.record.may_discard_writes:
        with saving_writes(job.run):
            require_usable_store(job.run)
    with job.run.uninterrupted():
        for change in plan.changes:
            undo_change(job, plan.record, change)
        watchers.restart_blind_nodes(job)
        close_rollback(job, plan.record)


def _keep_writes(job: Job, record: RunRecord) -> None:
    if interrupted := keeping.interrupted_undos(job.run, record):
        job.approve(Outcome(f"Finish undoing {interrupted[0]}."))
        undo_change(job, record, interrupted[0])
    with keeping.giving_up_on_refusal(job.run, record):
        plan = back.plan_way_back(job, record)
        job.approve(proposal(plan, len(job.cluster.members)))
        keeping.begin(job.run, record)
        if plan.wave or plan.by_snapshot:
            back_up(job, reuse=True)
        if plan.old_release:  # first, since the newer etcd may not serve v2
            _undo_changes(job, plan)
        if plan.wave:
            _return_to_v2(job, plan)
    if turn := job.run.record.find(Turn, key=record.id):
        back.delete_copy(job, turn)
    _undo_changes(job, plan)
    watchers.restart_blind_nodes(job)
    back.close_way_back(job, plan)


def _undo_changes(job: Job, plan: KeepPlan) -> None:
    for change in plan.changes:
        if change.state == "undone":
            continue
        if not isinstance(change, UpgradeEtcd):
            undo_change(job, plan.record, change)
        elif can_roll(job.run, upgrades_in(plan.record, change.key)):
            back.step_down(job, plan.record, change)
        else:
            back.carry_out_downgrade(job, back.prove_downgrade(job, plan.record))


def _return_to_v2(job: Job, plan: KeepPlan) -> None:
    renew_late_leases(job)  # or v2 would get the life that elections have added
    carry = back.carry_back(job, plan)
    back.verify_ahead(job, carry)
    with ExitStack() as stack:
        downtime = back.stop_clients(job, carry, plan.record, stack)
        back.carry_rest(job, carry)
        back.verify_rest(job, carry)
        job.run.checkpoint()
        with job.run.uninterrupted():
            back.turn_back(job, carry, plan.record, downtime)
