"""Makes an operation's Prefect flow."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, ParamSpec, cast

from prefect import Flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run

from etcdlift.base import LiftError, printable
from etcdlift.blocks.cluster import resolve_cluster
from etcdlift.cluster import Cluster
from etcdlift.cluster.profiles import load_profile
from etcdlift.concurrency import share_memory_between_threads
from etcdlift.flows.conduct import conducted, persist
from etcdlift.flows.dry_run import dry_run
from etcdlift.flows.frame import STEPS, Op, R, Steps, open_and_close, open_job, take_lock
from etcdlift.operations.operation import Operation
from etcdlift.report.operator import Operator, current_operator
from etcdlift.report.result import Result
from etcdlift.run.hooks_due import require_hooks_done
from etcdlift.spec.load import is_block_name, load_cluster
from etcdlift.tasks.flow_runs import FlowRuns
from etcdlift.tasks.job import Job, JobOperator, look
from etcdlift.tasks.recorder import Recorder

P = ParamSpec("P")


def cluster_flow(kind: Callable[P, Op], *, takes_lock: bool = True) -> Callable[[Steps[R, Op]], Flow[P, R]]:
    """Makes an operation's flow of its steps. They run under the lock, between the opening and the closing.

    Without `takes_lock`, the steps take the lock themselves if they need it.
    """
    return lambda steps: _make_flow(kind, steps, takes_lock)


def looking_flow(kind: Callable[P, Operation[R]]) -> Flow[P, R]:
    """Makes the flow of an operation that only looks."""
    return cast(Flow[P, R], _make_flow(kind))


def _make_flow(kind: Any, steps: Steps[Any, Any] | None = None, takes_lock: bool = False) -> Any:
    name = kind.NAME.replace("-", "_")
    signature = _signature(kind)
    if steps:
        STEPS[kind.NAME] = steps

    def work(operator: Operator, *args: Any, **kwargs: Any) -> Result:
        operation: Operation[Result] = kind(*args, **kwargs)
        return _carry_out(operation, operator, takes_lock)

    def run(*args: Any, **kwargs: Any) -> State[Any]:
        given = signature.bind(*args, **kwargs).arguments
        runs = FlowRuns.of_this_call(_run_name(kind.NAME, given), is_ours=True)
        is_deployed = runs.deployed is runs.chain[0]
        if is_deployed:
            share_memory_between_threads()
        recorder = Recorder(runs, current_operator.get())
        with suppress(LiftError), conducted(recorder, given["cluster"]):
            work(recorder, **given)
        assert recorder.final_state
        persist(recorder, recorder.final_state)
        return recorder.final_state

    # Prefect makes the flow's form from these, and finds the flow again by them.
    described = "".join(f"\n    {p.name}: {p.option.help}" for p in kind.parameters() if p.option.in_flow)
    run.__doc__ = f"{kind.description()}\n\nArgs:{described}"
    run.__name__ = run.__qualname__ = name
    run.__module__ = f"etcdlift.flows.{name}"
    run.__annotations__ = {p.name: p.annotation for p in signature.parameters.values()}
    vars(run).update(__signature__=signature, __wrapped__=work)
    return _PlainFlow(
        run,
        name=f"etcdlift-{kind.NAME}",  # a server may hold other projects' `backup` and `health`
        description=kind.description(),
        flow_run_name=lambda: _run_name(kind.NAME, flow_run.parameters),
        persist_result=False,
    )


class _PlainFlow(Flow[..., Any]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect's own imports FastAPI, which takes as long as a small backup."""
        if all(isinstance(value, str | int | float | None) for value in parameters.values()):
            return dict(parameters)
        return super().serialize_parameters(parameters)


def _signature(kind: type[Operation[Result]]) -> inspect.Signature:
    """Returns the flow's signature: that of the operation's constructor, with the plain types."""
    declared = inspect.signature(kind).parameters
    in_flow = [parameter for parameter in kind.parameters() if parameter.option.in_flow]
    return inspect.Signature([declared[p.name].replace(annotation=p.type) for p in in_flow])


def _run_name(command: str, parameters: dict[str, Any]) -> str:
    name = str(parameters.get("cluster"))
    if not is_block_name(name):
        with suppress(LiftError):
            name = load_cluster(Path(name)).name
    return printable(" ".join(filter(None, (name, command, parameters.get("host")))))[:200]


def _carry_out(operation: Operation[R], operator: Operator, takes_lock: bool) -> R:
    operation.check()
    with open_job(operation, _open(operation.cluster, operator), operator) as job:
        if operation.only_looks:
            return look(job)
        with dry_run(cast(Job, job)) if operation.is_dry_run else nullcontext():
            if takes_lock:
                take_lock(job, operation.run_name, operation.target)
                open_and_close(job, STEPS[operation.NAME])
            else:
                STEPS[operation.NAME](job, operation)
            require_hooks_done(job.run)
            job.run.close()
        return job.result


def _open(cluster: str, operator: Operator) -> Cluster:
    if isinstance(operator, JobOperator) and (own := operator.own_cluster()):
        return own
    spec, credentials = resolve_cluster(cluster)
    return Cluster(spec, load_profile, credentials, operator)
