from argparse import Namespace

from etcdlift.cli.parser import Commands
from etcdlift.report.outcome import Outcome


def register(commands: Commands) -> None:
    summary = "serve every flow as a Prefect deployment, with schedules and the UI"
    parser = commands.add("serve", summary, _serve, cluster=False, json=False)
    parser.add_argument(
        "clusters", nargs="+", metavar="CLUSTER", help="cluster files, or saved blocks' names"
    )


def _serve(args: Namespace) -> Outcome:
    from etcdlift.cli.serving import serve

    return serve(args.clusters)
