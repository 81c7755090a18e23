"""The commands `survey` and `rollout`."""

from argparse import Namespace
from contextlib import ExitStack
from functools import cache

from etcdlift.cli.prefect_server import prefect_api
from etcdlift.cli.running import call_flow
from etcdlift.report.result import Result


def survey(args: Namespace) -> Result:
    """Runs without a flow. Prefect is started only if there is a block to read, and then once."""
    from etcdlift.cli.looking import read_cluster
    from etcdlift.operations.fleet import survey as surveying
    from etcdlift.operations.fleet.naming import choose

    surveying.check_page(args.html)
    with ExitStack() as stack:
        connect = cache(lambda: stack.enter_context(prefect_api()))
        clusters = choose(args.clusters, args.labels or (), lambda source: read_cluster(source, connect))
    return surveying.survey(clusters, args.html)


def rollout(args: Namespace) -> Result:
    parameters = {name: getattr(args, name) for name in args.parameters}
    return call_flow("rollout", verbose=args.verbose, clusters=args.clusters, **parameters)
