"""The steps of a rollback."""

from contextlib import ExitStack

from etcdlift.base import counted
from etcdlift.cluster import Findings
from etcdlift.cluster.state.journal import RunRecord, in_words
from etcdlift.operations.migration.undo import Copy
from etcdlift.operations.rollback import return_outage, rolling, undo, watchers
from etcdlift.operations.rollback.copy_back import CopyBack
from etcdlift.operations.rollback.downgrade import Downgrade
from etcdlift.operations.rollback.operation import RollbackOperation, RollbackResult
from etcdlift.operations.rollback.plan import RollbackPlan, copy_back_for
from etcdlift.operations.rollback.remove_copy import remove_copy
from etcdlift.operations.rollback.return_outage import ReturnOutage, ReturnToV2
from etcdlift.operations.rollback.undo_hooks import around_undo
from etcdlift.operations.versions.member_upgrade import UpgradeEtcd
from etcdlift.report.outcome import Lines
from etcdlift.run.node_restart import restart_nodes
from etcdlift.run.run import Change
from etcdlift.run.swap_data import old_data_paths
from etcdlift.tasks.job import Job, engine_step, step

RollbackJob = Job[RollbackResult]


@step("Plan the rollback")
def plan_rollback(job: Job, operation: RollbackOperation) -> RollbackPlan | None:
    """Refuses if a change cannot be undone, or if writes would be lost without --discard-writes."""
    plan = operation.plan(job.run)
    job.note(f"{counted(len(plan.changes), 'change')} to undo" if plan else "there is no run to undo")
    return plan


@step("Plan the way back")
def plan_keeping_writes(job: Job, operation: RollbackOperation, record: RunRecord) -> RollbackPlan:
    """Refuses if a key has no v2 form, or the older etcd cannot hold the data."""
    plan = operation.plan(job.run, keep_writes_of=record)
    assert plan
    job.note(f"{counted(len(plan.findings.checks), 'check')} passed")
    return plan


@step("Check what watchers hold")
def check_watchers(job: Job, plan: RollbackPlan) -> None:
    """Refuses if the v2 index or the v3 revision would fall further than writes can make up for."""
    findings = Findings(job.cluster.spec.waive)
    plan.gaps = watchers.check_rollback(job.run, plan.record, findings)
    findings.require_none()
    if findings.all:
        job.result.add_findings(findings)


raise_index = engine_step("Raise the v2 index", watchers.raise_index)


def undo_change(job: RollbackJob, record: RunRecord, change: Change) -> None:
    _undo(job, in_words(change), record, change)


@step("Undo {what}")
def _undo(job: RollbackJob, what: str, record: RunRecord, change: Change) -> None:
    """Undoes one journalled change."""
    if change.state == "undone":
        job.note("undone with an earlier one")
    else:
        with around_undo(job.run, record, change):
            undo.undo_change(job.run, record, change)
    if isinstance(change, Copy) and change.kept is not None:
        job.result.add_unowned_keys(change.kept, change.kept_count)


@step("Restart {upgrade.host} on etcd {upgrade.old_release}")
def step_down(job: Job, record: RunRecord, upgrade: UpgradeEtcd) -> None:
    """Gives one member its old programs and config, while the others serve."""
    rolling.step_down(job.run, record, upgrade)


@step("Prove a snapshot on the older etcd")
def prove_downgrade(job: Job, record: RunRecord) -> Downgrade:
    """Starts the old release on a snapshot of both stores, and sends that to the hosts."""
    downgrade = Downgrade(job.run, record)
    job.note(f"{counted(downgrade.prove().keys, 'v3 key')}")
    return downgrade


@step("Stop everything, and start the older etcd", retry=False)
def carry_out_downgrade(job: RollbackJob, downgrade: Downgrade) -> None:
    """Adds the last writes to the snapshot, and restores it on every member."""
    outage = downgrade.carry_out()
    job.result.add_downgrade(outage)
    job.result.parts.append(Lines("Old data", old_data_paths(job.run, outage.data_key), verbatim=True))
    job.note(f"etcd was down for {outage.etcd_seconds} s")


@step("Carry v3 back to v2")
def copy_to_v2(job: Job, plan: RollbackPlan) -> CopyBack:
    """Makes v2 equal to v3 while the clients run."""
    copy_back = copy_back_for(job.run, plan)
    job.note(f"{counted(copy_back.copy(), 'key')} written or deleted")
    return copy_back


@step("Verify v2")
def verify_ahead(job: Job, copy_back: CopyBack) -> None:
    """Compares every key, value and expiry with v3, still while the clients run."""
    job.note(f"{counted(copy_back.verify_ahead(), 'key')}")


@step("Stop the clients", retry=False)
def stop_clients(job: Job, copy_back: CopyBack, record: RunRecord, stack: ExitStack) -> ReturnOutage:
    """They start again on v3 if `stack` ends with a failure before the return to v2."""
    return stack.enter_context(return_outage.clients_down(copy_back, record))


@step("Carry the last writes")
def copy_rest(job: Job, copy_back: CopyBack) -> None:
    """Copies back what changed since the last pass."""
    job.note(f"{counted(copy_back.copy(last=True), 'key')} written or deleted")


@step("Verify the last writes")
def verify_rest(job: Job, copy_back: CopyBack) -> None:
    """Compares whatever changed in either store, and requires that v3 stays unwritten."""
    job.note(f"{counted(copy_back.verify_rest(), 'key')}")


@step("Start the clients on v2")
def commit_return(job: RollbackJob, copy_back: CopyBack, record: RunRecord, downtime: ReturnOutage) -> None:
    """Records that v2 is the live store again, takes the fences down, and puts the old configs back."""
    return_outage.commit_return(copy_back, record)
    downtime.finish(job.run)
    job.result.add_copy_back(copy_back, downtime)


@step("Delete the migrated keys from v3")
def delete_copy(job: RollbackJob, done: ReturnToV2) -> None:
    """Deletes only keys that nobody has written since v2 was verified against them."""
    job.result.add_remains(remove_copy(job.run, done))


@step("Restart the nodes")
def restart_blind_nodes(job: Job) -> None:
    """They hold numbers that etcd could not be raised to, and would miss every change."""
    job.note(counted(restart_nodes(job.run), "node"))


@step("Verify")
def close_rollback(job: RollbackJob, plan: RollbackPlan) -> None:
    """Requires equal members, and records the rollback."""
    undo.close(job.run, plan.record, kept_writes=plan.keeps_writes)
    job.result.conclude(plan, job.run.record)
