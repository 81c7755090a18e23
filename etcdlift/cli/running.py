"""Runs a command as a Prefect flow. It imports little, so that Prefect's server can start beside the rest."""

import importlib
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from etcdlift.base import LiftError
from etcdlift.cli.prefect_server import prefect_api
from etcdlift.report.outcome import Outcome
from etcdlift.spec.load import is_block_name, load_cluster


def run_own_flow(args: Namespace) -> Outcome:
    """Runs the flow of the command's name, with the command's arguments as its parameters."""
    ours = ("command", "handler", "json", "yes")  # `verbose` goes on to `run_flow`
    parameters = {name: value for name, value in vars(args).items() if name not in ours}
    return run_flow(args.command.replace("-", "_"), approved=args.yes, **parameters)


def run_flow(name: str, cluster: str, *, verbose: bool = False, **parameters: Any) -> Outcome:
    """Runs the flow `name` of the module `etcdlift.flows.name`."""
    if not is_block_name(cluster):
        load_cluster(Path(cluster))  # a bad file is refused before Prefect takes its seconds to start
        cluster = str(Path(cluster).absolute())
    with ExitStack() as stack:
        load = partial(importlib.import_module, f"etcdlift.flows.{name}")
        stack.enter_context(prefect_api(while_starting=load))
        from etcdlift.cli.console import TerminalOperator
        from etcdlift.report.operator import current_operator

        operator = TerminalOperator(verbose=verbose)
        stack.callback(current_operator.reset, current_operator.set(operator))
        flow = getattr(load(), name)
        try:
            outcome: Outcome = flow(cluster=cluster, **parameters)
        except Exception:
            # What happened to the cluster counts, whether the run failed or Prefect could not record its end.
            if isinstance(operator.result, LiftError):
                raise operator.result from None
            if operator.result is None:
                raise
            return operator.result
        return outcome
