from contextlib import ExitStack

from etcdlift.cluster.state.journal import RunRecord
from etcdlift.flows.wrapper import cluster_flow
from etcdlift.operations.backup.checks import require_usable_store
from etcdlift.operations.backup.losses import saving_writes
from etcdlift.operations.rollback import undo
from etcdlift.operations.rollback.operation import (
    RollbackOperation,
    RollbackResult,
    offering_to_keep_writes,
    proposal,
)
from etcdlift.operations.rollback.plan import RollbackPlan
from etcdlift.operations.rollback.return_outage import ReturnToV2
from etcdlift.operations.rollback.rolling import can_roll
from etcdlift.operations.rollback.runs import changes_to_recover, run_to_keep_writes_of
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd, upgrades_in
from etcdlift.report.outcome import Outcome
from etcdlift.run.outage import Outage
from etcdlift.run.run import Change
from etcdlift.run.served import Served
from etcdlift.run.undo import undo_all
from etcdlift.tasks import rollback as steps
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.leases import renew_late_leases
from etcdlift.tasks.resume import resume_interrupted
from etcdlift.tasks.rollback import RollbackJob


@cluster_flow(RollbackOperation)
def rollback(job: RollbackJob, operation: RollbackOperation) -> None:
    if unclosed := operation.left_unclosed(job.cluster.journal):
        _close_again(job, unclosed)
        return
    operation.record_flags(job.run)
    resume_interrupted(job, changes_to_recover(job.run))
    if record := run_to_keep_writes_of(job.run):
        _keep_writes(job, operation, record)
    else:
        with offering_to_keep_writes(job.run):
            _refuse_or_discard_writes(job, operation)
    if job.run.record.keeps_writes:
        job.result.add_waves_on_v3(job.cluster.journal)


def _close_again(job: RollbackJob, unclosed: RunRecord) -> None:
    resume_interrupted(job, [])
    if not job.operation.is_dry_run:
        job.run.record = unclosed
        for outage in unclosed.all_of(Outage):
            job.run.expected_services |= outage.running
    job.result = RollbackResult(rolled_back=None, discarded_writes=0)
    job.result.summary = f"The rollback {unclosed.id} had done its work, so nothing more is undone."


def _refuse_or_discard_writes(job: RollbackJob, operation: RollbackOperation) -> None:
    plan = steps.plan_rollback(job, operation)
    if plan is None:
        job.result = RollbackResult(rolled_back=None, discarded_writes=0)
        job.result.summary = "There is no run to roll back."
        return
    steps.check_watchers(job, plan)
    job.approve(proposal(job.run, plan))
    if plan.gaps.index_ahead:
        steps.raise_index(job, plan.gaps.index_ahead)
    # This shows that a backup can be taken. What is written after it is saved once the clients have stopped.
    source = None if plan.discards else undo.member_with_later_writes(job.run)
    with saving_writes(job.run):
        if plan.discards or source:
            back_up(job, reuse=True, source=source)
        elif plan.writes == "discarded":
            require_usable_store(job.run)
    with job.run.uninterrupted():
        _finish(job, plan)
    job.result.add_downtime(job.run.downtimes)


def _keep_writes(job: RollbackJob, operation: RollbackOperation, record: RunRecord) -> None:
    if interrupted := undo.interrupted_undo(job.run, record):
        job.approve(Outcome(f"Finish undoing {interrupted}."))
        steps.undo_change(job, record, interrupted)
    with undo.giving_up_on_failure(job.run, record):
        plan = steps.plan_keeping_writes(job, operation, record)
        job.approve(proposal(job.run, plan))
        undo.begin_keeping(job.run, record)
        if plan.wave or plan.by_snapshot:
            back_up(job, reuse=True)
        if plan.old_release:  # first, since the newer etcd may not serve v2
            _undo_changes(job, plan)
        if plan.wave:
            _return_to_v2(job, plan)
    if returned := job.run.record.find(ReturnToV2, key=record.id):
        steps.delete_copy(job, returned)
    _finish(job, plan)


def _finish(job: RollbackJob, plan: RollbackPlan) -> None:
    _undo_changes(job, plan)
    if Served.of(job.run.record).waived and job.cluster.spec.node_hosts:
        steps.restart_blind_nodes(job)
    steps.close_rollback(job, plan)


def _undo_changes(job: RollbackJob, plan: RollbackPlan) -> None:
    def undo_one(change: Change) -> None:
        if plan.keeps_writes and change.state == "undone":
            return
        if not (plan.keeps_writes and isinstance(change, UpgradeEtcd)):
            steps.undo_change(job, plan.record, change)
        elif can_roll(job.run, upgrades_in(plan.record, change.key)):
            steps.step_down(job, plan.record, change)
        else:
            steps.carry_out_downgrade(job, steps.prove_downgrade(job, plan.record))

    undo_all(job.run, plan.changes, undo=undo_one)


def _return_to_v2(job: RollbackJob, plan: RollbackPlan) -> None:
    renew_late_leases(job)  # or v2 would get the life that elections have added
    copy_back = steps.copy_to_v2(job, plan)
    steps.verify_ahead(job, copy_back)
    with ExitStack() as stack:
        downtime = steps.stop_clients(job, copy_back, plan.record, stack)
        steps.copy_rest(job, copy_back)
        steps.verify_rest(job, copy_back)
        job.run.checkpoint()
        with job.run.uninterrupted():
            steps.commit_return(job, copy_back, plan.record, downtime)
