from argparse import Namespace

from etcdlift.cli.parser import Commands
from etcdlift.report.outcome import Outcome


def register(commands: Commands) -> None:
    commands.add("reattach-ttls", "give back the TTLs that another tool dropped", _reattach, changes=True)
    purge = commands.add("purge-v2", "delete migrated data from v2", _purge, changes=True)
    purge.add_argument("--fence", action="store_true", help="leave keys that make a v2 client fail loudly")
    purge.add_argument("--users", action="store_true", help="also remove v2's users and roles, for etcd 3.6")


def _reattach(args: Namespace) -> Outcome:
    from etcdlift.cli.running import run_flow

    return run_flow("reattach_ttls", args.cluster, approved=args.yes)


def _purge(args: Namespace) -> Outcome:
    from etcdlift.cli.running import run_flow

    return run_flow("purge_v2", args.cluster, fence=args.fence, users=args.users, approved=args.yes)
