from argparse import Namespace

from etcdlift.cli.parser import Commands
from etcdlift.report.outcome import Outcome


def register(commands: Commands) -> None:
    summary = "upgrade a real etcd cluster in a lab on this machine, then clean up"
    parser = commands.add("demo", summary, _demo, cluster=False)
    parser.add_argument("--to", metavar="V", help="also upgrade etcd, from 3.2 to a minor such as 3.4")
    parser.add_argument("--ui", action="store_true", help="serve the lab, and leave the upgrade to you")


def _demo(args: Namespace) -> Outcome:
    from etcdlift.cli.demo import demo

    return demo(args.to, args.ui)
