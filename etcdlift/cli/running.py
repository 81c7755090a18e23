"""Runs an operation. It imports little, so that Prefect's server can start beside the other imports."""

import importlib
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from etcdlift.base import LiftError
from etcdlift.cli.prefect_server import prefect_api
from etcdlift.report.result import Result
from etcdlift.spec.load import is_block_name, load_cluster


def run_operation(args: Namespace) -> Result:
    """Runs the command's flow. If the command only looks, it runs directly, which is seconds quicker."""
    parameters = {name: getattr(args, name) for name in args.parameters}
    if args.can_look:
        from etcdlift.cli.looking import look
        from etcdlift.operations.catalog import OPERATIONS
        from etcdlift.operations.operation import Operation

        operation: Operation[Result] = OPERATIONS[args.command](**parameters)
        operation.check()
        if operation.only_looks:
            return look(operation)
        parameters = {p.name: parameters[p.name] for p in operation.parameters() if p.option.in_flow}
    return run_flow(args.command.replace("-", "_"), verbose=args.verbose, **parameters)


def run_flow(name: str, cluster: str, *, verbose: bool = False, **parameters: Any) -> Result:
    """Runs the flow `name` of the module `etcdlift.flows.name`."""
    if not is_block_name(cluster):
        load_cluster(Path(cluster))  # a bad file is refused before Prefect takes its seconds to start
        cluster = str(Path(cluster).absolute())
    return call_flow(name, verbose=verbose, cluster=cluster, **parameters)


def call_flow(name: str, *, verbose: bool, **parameters: Any) -> Result:
    """Calls that flow for the operator at this terminal, with a Prefect server."""
    with ExitStack() as stack:
        load = partial(importlib.import_module, f"etcdlift.flows.{name}")
        stack.enter_context(prefect_api(while_starting=load))
        from etcdlift.report.console import TerminalOperator
        from etcdlift.report.operator import current_operator

        operator = TerminalOperator(verbose=verbose)
        stack.callback(current_operator.reset, current_operator.set(operator))
        flow = getattr(load(), name)
        try:
            result: Result = flow(**parameters)
        except Exception:
            # What happened to the cluster counts, whether the run failed or Prefect could not record its end.
            if isinstance(operator.result, LiftError):
                raise operator.result from None
            if operator.result is None:
                raise
            return operator.result
        return result
