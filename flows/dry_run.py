"""A dry run: a flow's own steps up to its plan, with no lock, on a cluster that cannot be changed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from etcdlift.hosts.host import WouldChange
from etcdlift.operations.result import DryRun
from etcdlift.report.outcome import Lines, Outcome
from etcdlift.report.result import Result
from etcdlift.report.terminal import as_text
from etcdlift.tasks.job import Job

DRY = " This was a dry run, so nothing was changed."


@contextmanager
def dry_run(job: Job) -> Iterator[None]:
    """Ends the block at its plan or its first change, and makes that the job's result."""
    job.cluster.make_read_only()
    if holder := job.cluster.lock_holder():
        job.operator.say(f"Warning: the cluster is in use by {holder}.")
    has_ended = False
    with suppress(WouldChange):
        yield
        has_ended = True
    result = job.result
    if not (job.proposed or has_ended):
        step = f" It would go on with the step: {job.steps[-1].title}." if job.steps else ""
        result.summary = f"There is no plan to approve.{step}"
    result.dry_run = show_plan(result, job.proposed)
    if holder:
        result.dry_run.lock = str(holder)
        result.parts.insert(0, Lines("In use", [f"This may not hold once {holder} has ended."], "lead"))
    result.summary += DRY


def show_plan(result: Result, plan: Outcome | None) -> DryRun:
    """Makes the plan, if there is one, the result's words. Returns what `--json` has of it."""
    if not plan:
        return DryRun(plan=[], stakes="", lock=None)
    result.summary = plan.summary if plan.stakes in plan.summary else f"{plan.summary} {plan.stakes}"
    result.parts = list(plan.parts)
    return DryRun(plan=as_text(plan).splitlines(), stakes=plan.stakes, lock=None)
