"""How a command reaches a cluster: directly if it only looks, through a Prefect flow if it changes it."""

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from etcdlift.cli.console import TerminalOperator
from etcdlift.cli.prefect_server import prefect_api
from etcdlift.cluster.explain import explain
from etcdlift.cluster.session import Session
from etcdlift.errors import LiftError
from etcdlift.report.operator import current_operator
from etcdlift.report.outcome import Outcome
from etcdlift.spec.load import load_cluster


@contextmanager
def read_only(cluster: str) -> Iterator[Session]:
    with Session(load_cluster(Path(cluster)), operator=TerminalOperator()) as session:
        try:
            yield session
        except LiftError as error:
            explain(session, error)
            raise


def run_flow(name: str, cluster: str, **parameters: Any) -> Outcome:
    """Runs the flow `name` of the module `etcdlift.flows.name`."""
    load_cluster(Path(cluster))  # a bad file is refused before Prefect takes its seconds to start
    with ExitStack() as stack:
        stack.callback(current_operator.reset, current_operator.set(TerminalOperator()))
        stack.enter_context(prefect_api())
        flow = getattr(importlib.import_module(f"etcdlift.flows.{name}"), name)
        outcome: Outcome = flow(cluster=str(Path(cluster).absolute()), **parameters)
        return outcome
