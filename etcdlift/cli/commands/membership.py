"""scale-up, replace-member and externalize."""

from argparse import Namespace

from etcdlift.cli.parser import Commands
from etcdlift.report.outcome import Outcome


def register(commands: Commands) -> None:
    for name, summary in (
        ("scale-up", "join the hosts under etcd.new_hosts, one at a time"),
        ("replace-member", "remove a member, set its data aside, and add it again"),
        ("externalize", "move a master's embedded etcd to the etcd host"),
    ):
        parser = commands.add(name, summary, _run, changes=True)
        parser.set_defaults(flow=name.replace("-", "_"))
        if name == "replace-member":
            parser.add_argument("host", metavar="HOST", help="its host's name in the cluster file")


def _run(args: Namespace) -> Outcome:
    from etcdlift.cli.running import run_flow

    host = {"host": args.host} if "host" in args else {}
    return run_flow(args.flow, args.cluster, **host, approved=args.yes)
