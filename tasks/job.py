"""One flow run, and its steps: Prefect tasks that are tried again after a Transient error, and only then."""

import functools
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Concatenate, Generic, ParamSpec, cast

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from typing_extensions import TypeVar

from etcdlift.base import LiftError, Transient
from etcdlift.cluster import Cluster
from etcdlift.cluster.findings import PassingFault
from etcdlift.cluster.state.starts import Start
from etcdlift.etcd.access import Access
from etcdlift.hosts.host import WouldChange
from etcdlift.operations.operation import Operation
from etcdlift.operations.result import RunResult, heading_of
from etcdlift.report.operator import Operator
from etcdlift.report.outcome import Outcome, Step
from etcdlift.report.result import Result
from etcdlift.run.client_state import ClientsBefore
from etcdlift.run.hook_commands import with_hooks
from etcdlift.run.run import Run

Res = TypeVar("Res", bound=Result, covariant=True, default=RunResult)


class JobOperator(Operator):
    """An operator that is given the job of each flow that runs for it."""

    job: "Job[Result] | None" = None

    def own_cluster(self) -> Cluster | None:
        """Returns the only cluster that its flows may open, or None if they open the one that is named."""
        return None


class Job(Generic[Res]):
    """One flow run: the cluster, the run on it, and what is collected for the operator."""

    def __init__(self, operation: Operation[Res], cluster: Cluster, operator: Operator) -> None:
        self.operation = operation
        self.cluster = cluster
        self.run = Run(cluster)
        self.run.start = Start(way=operator.way, reason=getattr(operation, "reason", None) or "")
        self.operator = operator
        self.proposed: Outcome | None = None  # the last plan that was to be approved
        self.result: Res = operation.RESULT()  # each step adds what it has to show
        self.access: Access | None = None  # as the opening read it
        self.clients_before: ClientsBefore = {}
        self.steps: list[Step] = []
        self.steps_are_tasks = FlowRunContext.get() is not None  # a watchdog works without Prefect's server
        self.retries: dict[str, Any] = {}  # the options that the steps take from the public task around them

    def approve(self, plan: Outcome) -> None:
        """Shows the plan, and returns only if it is to be carried out."""
        spec = self.cluster.spec
        self.proposed = replace(with_hooks(plan, spec), heading=str(heading_of(spec)))
        if self.cluster.is_read_only:
            raise WouldChange
        in_advance = self.operation.is_approved
        self.operator.approve(self.proposed, in_advance)
        self.run.start.approval = "in advance" if in_advance else self.operator.way_of_asking
        self.run.start.approved_at = time.time()
        self.run.tell_watchdog(is_approved=True)

    @contextmanager
    def within_task(self, *, has_steps: bool) -> Iterator[None]:
        """Goes round a public task. Either it is tried again, or its steps are, as often as it says."""
        before = self.steps_are_tasks
        self.steps_are_tasks = has_steps
        if context := TaskRunContext.get():
            self.retries = {name: getattr(context.task, name) for name in _RETRIES}
        try:
            yield
        finally:
            self.steps_are_tasks = before
            self.retries = {}

    @contextmanager
    def step(self, title: str) -> Iterator[Step]:
        """Times a step, and tells the operator of its start and its end."""
        step = Step(title, time.time())
        self.steps.append(step)
        self.operator.begin(title)
        try:
            yield step
        except WouldChange:
            step.note = "the dry run ends here"
            raise
        except BaseException as error:
            step.ok = False
            step.note = error.headline.partition("\n")[0] if isinstance(error, LiftError) else ""
            raise
        finally:
            step.ended = time.time()
            self.operator.end(title, step.note, step.ended - step.started, step.ok)

    def note(self, text: str) -> None:
        """Records what the present step did, or why it had nothing to do."""
        if self.steps:
            self.steps[-1].note = text


P = ParamSpec("P")
R = TypeVar("R")
J = TypeVar("J", bound=Job[Result])
Work = Callable[Concatenate[J, P], R]
_RETRIES: dict[str, Any] = {"retries": 4, "retry_delay_seconds": [1, 2, 4, 8]}


def _may_pass(_task: Any, _run: Any, state: Any) -> bool:
    return isinstance(state.data, Transient) and state.data.may_be_retried


def as_task(work: Callable[P, R], run_name: str, **options: Any) -> Task[P, R]:
    """Returns a task that is tried again after a Transient error, and whose result Prefect never stores."""
    options = {"name": work.__name__, "description": inspect.getdoc(work), **_RETRIES, **options}
    return Task(
        work,
        task_run_name=run_name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retry_condition_fn=_may_pass,
        **options,
    )


def step(title: str, *, retry: bool = True) -> Callable[[Work[J, P, R]], Work[J, P, R]]:
    """Makes a function a step. `title` may name its parameters, as in "Restart {member.name}".

    Call steps directly and fan out inside them: a submitted task would outlive a cancel.
    """

    def decorate(work: Work[J, P, R]) -> Work[J, P, R]:
        def carry_out(name: str, attempt: Callable[[], None]) -> None:
            attempt()

        options = {} if retry else {"retries": 0}
        usual = as_task(carry_out, "{name}", name=work.__name__, description=work.__doc__, **options)

        @functools.wraps(work)
        def call(job: J, /, *args: P.args, **kwargs: P.kwargs) -> R:
            # Prefect sees neither arguments nor results, which it would walk through and could record.
            names = list(inspect.signature(work).parameters)[1:]
            shown = title.format_map(dict(zip(names, args, strict=False)) | kwargs)
            results = []

            def attempt() -> None:
                job.run.checkpoint()
                with job.step(shown):
                    results.append(work(job, *args, **kwargs))

            if not job.steps_are_tasks:
                attempt()
                return results[0]
            is_usual = not retry or job.retries in ({}, _RETRIES)
            tracked = usual if is_usual else usual.with_options(**job.retries)
            try:
                tracked(f"{job.cluster.spec.name}: {shown}", attempt)
            except Transient as error:
                error.may_be_retried = False  # or the task around this one would try as often again
                raise
            return results[0]

        return cast(Work[J, P, R], call)

    return decorate


def engine_step(title: str, work: Callable[Concatenate[Run, P], R], *, retry: bool = True) -> Work[Job, P, R]:
    """Makes a step of an engine function that takes a Run, and has nothing to show."""

    @functools.wraps(work)
    def on_run(job: Job, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return work(job.run, *args, **kwargs)

    return step(title, retry=retry)(on_run)


@step("Preflight")
def preflight(job: Job, plan: Callable[[Run], R]) -> R:
    """Runs the operation's checks, and returns its plan."""
    return plan(job.run)


def look(job: Job[Res]) -> Res:
    """Runs an operation that only looks. A fault that may pass is its result only after the last try."""

    @step(job.operation.LOOK_TITLE)
    def try_to_look(job: Job[Res]) -> None:
        job.result = job.operation.look(job.cluster)
        if job.result.may_pass:
            raise PassingFault(job.result.summary, advice="")

    try:
        try_to_look(job)
    except PassingFault:
        if not job.result.may_pass:
            raise
    return job.result
