from argparse import Namespace

from etcdlift.cli.parser import Commands
from etcdlift.report.outcome import Outcome


def register(commands: Commands) -> None:
    backup = commands.add("backup", "take a backup of both stores and prove it", _backup, changes=True)
    backup.add_argument("--list", action="store_true", help="list the backups and take none")
    restore = commands.add("restore", "rebuild every member from a backup", _restore, changes=True)
    restore.add_argument("backup", metavar="BACKUP", help="an id, `latest`, or a backup's folder or URL")
    rollback = commands.add("rollback", "undo the open or last run", _rollback, changes=True)
    rollback.add_argument(
        "--discard-writes", action="store_true", help="go on although clients' later writes will be lost"
    )


def _backup(args: Namespace) -> Outcome:
    from etcdlift.backup.show import listing
    from etcdlift.backup.store import BackupStore
    from etcdlift.cli.running import read_only, run_flow

    if not args.list:
        return run_flow("backup", args.cluster)
    with read_only(args.cluster) as session:
        return listing(BackupStore.of(session))


def _restore(args: Namespace) -> Outcome:
    from etcdlift.cli.running import run_flow

    return run_flow("restore", args.cluster, backup=args.backup, approved=args.yes)


def _rollback(args: Namespace) -> Outcome:
    from etcdlift.cli.running import run_flow

    return run_flow("rollback", args.cluster, discard_writes=args.discard_writes, approved=args.yes)
