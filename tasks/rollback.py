from etcdlift.base import counted
from etcdlift.cluster.state.journal import RunRecord, in_words
from etcdlift.operations.backup.losses import saved_in
from etcdlift.operations.migration.undo import Copy
from etcdlift.operations.rollback import rollback
from etcdlift.operations.rollback.losses import discarded_data
from etcdlift.operations.rollback.rollback import Rollback
from etcdlift.operations.rollback.words import left_in_v3, rolled_back
from etcdlift.run.run import Change
from etcdlift.run.stop_writers import access_changed, discarded
from etcdlift.tasks.job import Job, step


@step("Plan the rollback")
def plan_rollback(job: Job) -> Rollback | None:
    """Refuses if a change cannot be undone, or if writes would be lost without --discard-writes."""
    plan = rollback.plan(job.run)
    job.note(f"{counted(len(plan.changes), 'change')} to undo" if plan else "there is no run to undo")
    return plan


def undo_change(job: Job, record: RunRecord, change: Change) -> None:
    _undo(job, in_words(change), record, change)


@step("Undo {what}")
def _undo(job: Job, what: str, record: RunRecord, change: Change) -> None:
    """Undoes one journalled change."""
    if change.state == "undone":
        job.note("undone with an earlier one")
    else:
        rollback.undo(job.run, record, change)
    if isinstance(change, Copy) and change.kept is not None:
        job.outcome.absorb(left_in_v3(change.kept, change.kept_count))


@step("Verify")
def close_rollback(job: Job, record: RunRecord) -> None:
    """Requires equal members, and records the rollback."""
    rollback.close(job.run, record)
    result = rolled_back(record.id, discarded(job.run.record))
    job.outcome.absorb(result)
    job.outcome.absorb(discarded_data(saved_in(job.run.record), access_changed(job.run.record)))
    job.outcome.summary = result.summary
