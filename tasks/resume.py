from etcdlift.cluster.state.journal import in_words
from etcdlift.operations.migration.cutover import MigrationOutage
from etcdlift.operations.migration.words import add_downtime
from etcdlift.operations.restore import misplaced_wal
from etcdlift.report.outcome import Lines, Outcome
from etcdlift.run import resume
from etcdlift.run.hooks_due import left_due, run_left_due
from etcdlift.run.run import Change
from etcdlift.tasks.job import Job, engine_step, step
from etcdlift.tasks.locked_out import let_passwords_in
from etcdlift.tasks.opening import require_agreement

_run_hooks = engine_step("Run the hooks that are due", run_left_due)


def resume_interrupted(job: Job, ends: list[Change] | None = None) -> None:
    """Recovers a killed run's unfinished changes, since preflight would refuse a member left stopped."""
    repair_earlier_swap(job)
    before_undo = ends is not None
    ends = resume.interrupted_changes(job.run.record) if ends is None else ends
    if ends:
        summary = f"Pick up the interrupted run {job.cluster.journal.run_of(ends[0]).id}."
        half_done = Lines("Left half done", list(map(in_words, ends)), "lead")
        job.approve(Outcome(summary, parts=[half_done]))
        _recover(job, ends, before_undo)
    if due := left_due(job.run):
        if not ends:
            job.approve(Outcome(f"Run {' and '.join(map(in_words, due))}, which an earlier run left due."))
        _run_hooks(job)
    if let_passwords_in(job) or ends:
        job.cluster.forget_agreement()
        require_agreement(job)


def repair_earlier_swap(job: Job) -> None:
    """Brings back a cluster that an earlier release's rebuild or restore left without its WAL."""
    if misplaced := misplaced_wal.find(job.cluster):
        summary = f"Repair {misplaced.swap}, which left members without the new WAL."
        job.approve(Outcome(summary))
        _repair(job, misplaced)


@step("Repair an earlier swap")
def _repair(job: Job, misplaced: misplaced_wal.MisplacedWal) -> None:
    with job.run.uninterrupted():
        misplaced_wal.repair(job.run, misplaced)


@step("Pick up the interrupted run")
def _recover(job: Job, ends: list[Change], before_undo: bool) -> None:
    resume.recover_changes(job.run, ends, before_undo=before_undo)
    for change in ends:
        if isinstance(change, MigrationOutage):
            add_downtime(job.result, change)
