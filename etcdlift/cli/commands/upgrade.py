from argparse import Namespace

from etcdlift.cli.parser import Commands
from etcdlift.report.outcome import Outcome


def register(commands: Commands) -> None:
    upgrade = commands.add(
        "upgrade", "migrate and upgrade the cluster, or resume that", _upgrade, changes=True
    )
    upgrade.add_argument("--to", metavar="V", help="the etcd to end on: a minor such as 3.4, or a release")
    upgrade.add_argument("--strategy", choices=("online", "rebuild"), help="by default the profile's")


def _upgrade(args: Namespace) -> Outcome:
    from etcdlift.cli.running import run_flow

    return run_flow("upgrade", args.cluster, to=args.to, strategy=args.strategy, approved=args.yes)
