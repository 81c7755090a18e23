"""The steps of a restore by prefix."""

from collections.abc import Sequence

from etcdlift.base import counted, some
from etcdlift.operations.prefix import attempts, words
from etcdlift.operations.prefix.change import RestoredKeys, RestoreKeys
from etcdlift.operations.prefix.past import Source
from etcdlift.operations.prefix.plan import PrefixPlan
from etcdlift.operations.prefix.steps import Steps
from etcdlift.operations.restore.restore import RestoreResult
from etcdlift.report.outcome import Outcome
from etcdlift.tasks.backups import back_up
from etcdlift.tasks.checks import check_members
from etcdlift.tasks.job import Job, step


def restore_prefixes(job: Job[RestoreResult], prefixes: Sequence[str], source: Source) -> None:
    """Puts back the keys under the prefixes, while etcd and its clients run."""
    change = attempts.begun(job.run, prefixes, source)
    check_members(job, any_count=True)
    if change:
        job.approve(Outcome(f"Finish restoring {some(prefixes)} from {change.source}, by the plan of then."))
        steps = _read_steps(job, change)
    else:
        plan = _plan(job, prefixes, source)
        if not plan.steps:
            _say_nothing_differs(job, plan)
            return
        job.approve(words.proposal(plan))
        attempts.tie_run_to(job.run, plan)
        steps = plan.steps
        change = attempts.new_change(plan, source, back_up(job, also=steps.save_in).id)
    _write(job, change, steps)
    _verify(job, change, steps)


@step("Compare the keys")
def _plan(job: Job, prefixes: Sequence[str], source: Source) -> PrefixPlan:
    """Reads the keys as they were and as they are, and plans a write for each that differs."""
    plan = attempts.plan(job.run, prefixes, source)
    job.note(counted(len(plan.steps), "write"))
    return plan


@step("Read the plan")
def _read_steps(job: Job, change: RestoreKeys) -> Steps:
    """It lies in the backup that the first attempt took."""
    return Steps.in_backup(job.cluster, change.backup)


@step("Restore the keys")
def _write(job: Job, change: RestoreKeys, steps: Steps) -> None:
    """Writes each key that is still as the plan saw it."""
    change.carry_out(job.run, steps)


@step("Verify")
def _verify(job: Job[RestoreResult], change: RestoreKeys, steps: Steps) -> None:
    """Reads the keys again, and names those that were left to clients."""
    done = change.outcome(job.run, steps)
    told = words.conclusion(change, done)
    job.result.restored = change.names[0]
    job.result.by_prefix = done
    job.result.ok = told.ok
    job.result.summary = told.summary
    job.result.parts += told.parts


def _say_nothing_differs(job: Job[RestoreResult], plan: PrefixPlan) -> None:
    tally = plan.tally
    job.result.restored = plan.argument
    job.result.by_prefix = RestoredKeys(plan.prefixes, ended=tally.total("ended"), held=tally.total("held"))
    job.result.summary = f"Nothing to restore under {some(plan.prefixes)} from {plan.source}."
    job.result.parts += words.note_parts(words.notes(plan))
