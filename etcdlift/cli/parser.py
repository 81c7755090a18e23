"""The command line. Each command names its handler, whose module is imported only when that command runs."""

import argparse
import os
from pathlib import Path
from typing import Any, NoReturn

from etcdlift import __version__
from etcdlift.base import Refused

_EPILOG = """exit status: 0 done; 1 failed part-way, run it again to resume; 2 bad input or refused, nothing
changed; 3 a read-only command found drift, a mismatch or ill health"""
_FLOW = "running:run_own_flow"  # the flow of the command's name, with its arguments as parameters


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refused(message, advice=f"see `{self.prog} --help`")


def build_parser() -> argparse.ArgumentParser:
    description = "Take a live etcd cluster from v2 to v3 and on to a current release."
    parser = _Parser(prog="etcdlift", description=description, epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=f"etcdlift {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for add_group in (_upgrading, _recovery, _upkeep, _local):
        add_group(commands)
    return parser


def _add(
    commands: Any, name: str, summary: str, handler: str, *, json: bool = True
) -> argparse.ArgumentParser:
    """Adds a command. `handler` is "module:function" within this package."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, allow_abbrev=False
    )
    parser.set_defaults(command=name, handler=handler, verbose=False)
    if json:
        parser.add_argument("--json", action="store_true", help="print one JSON object on stdout")
        parser.add_argument("--verbose", "-v", action="store_true", help="leave out no detail")
    return parser


def _looking(commands: Any, name: str, summary: str, handler: str = "") -> argparse.ArgumentParser:
    parser = _add(commands, name, summary, handler or f"cluster_commands:{name}")
    parser.add_argument("cluster", metavar="CLUSTER", help="a cluster file, or a saved block's name")
    return parser


def _changing(commands: Any, name: str, summary: str, handler: str = _FLOW) -> argparse.ArgumentParser:
    parser = _looking(commands, name, summary, handler)
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask before changing anything")
    return parser


def _upgrading(commands: Any) -> None:
    trial = "try the upgrade and its rollback on a private copy of the cluster"
    for parser in (
        _looking(commands, "preflight", "run every check of an upgrade, and change nothing"),
        _looking(commands, "plan", "show what an upgrade would do, and how long it would take"),
        _changing(commands, "upgrade", "migrate and upgrade the cluster, or resume that"),
        rehearse := _changing(commands, "rehearse", trial, "cluster_commands:rehearse"),
    ):
        parser.add_argument("--to", metavar="V", help="the etcd to end on: a minor such as 3.4, or a release")
        parser.add_argument("--strategy", choices=("online", "rebuild"), help="by default online")
        purging = "also delete the migrated data from v2, as etcd 3.6 demands"
        parser.add_argument("--purge-v2", action="store_true", help=purging)
    stored = "copy this backup and take no new one: an id, `latest`, or a backup's folder or URL"
    rehearse.add_argument("--backup", metavar="ID", help=stored)
    _looking(commands, "status", "show the members, the lock and the last runs")
    _looking(commands, "verify", "compare v3 with v2, and the members with each other")
    summary = "show who still uses v2, and whether it can be switched off"
    usage = _looking(commands, "v2-usage", summary, "cluster_commands:v2_usage")
    usage.add_argument("--watch", metavar="DURATION", help="first watch for this long, such as 10m")
    _changing(commands, "reattach-ttls", "give back the TTLs that another tool dropped")
    purge = _changing(commands, "purge-v2", "delete migrated data from v2")
    purge.add_argument("--fence", action="store_true", help="leave fences, the default, also with --users")
    purge.add_argument("--users", action="store_true", help="also remove v2's users and roles, for etcd 3.6")
    purge.add_argument("--wave", type=int, metavar="N", help="purge only this wave, as `status` numbers it")


def _recovery(commands: Any) -> None:
    backup = _changing(
        commands, "backup", "take a backup of both stores and prove it", "cluster_commands:backup"
    )
    backup.add_argument("--list", action="store_true", help="list the backups and take none")
    restore = _changing(commands, "restore", "rebuild every member from a backup")
    restore.add_argument("backup", metavar="BACKUP", help="an id, `latest`, or a backup's folder or URL")
    rollback = _changing(commands, "rollback", "undo the open or last run")
    lose = "go on although clients' later writes will be lost"
    rollback.add_argument("--discard-writes", action="store_true", help=lose)
    keep = "carry clients' later writes back, to v2 or to the older etcd"
    rollback.add_argument("--keep-writes", action="store_true", help=keep)
    only = "with --keep-writes: take only this wave back to v2, and leave etcd's release and configs"
    rollback.add_argument("--wave", type=int, metavar="N", help=only)


def _upkeep(commands: Any) -> None:
    summary = "show how configs differ from a fresh host's"
    config = _changing(commands, "config", summary, "cluster_commands:config")
    config.add_argument("--apply", action="store_true", help="remove the drift, with rolling restarts")
    summary = "one health pass over members, masters and nodes"
    health = _changing(commands, "health", summary, "cluster_commands:health")
    health.add_argument("--remediate", action="store_true", help="restart or replace one unhealthy target")
    health.add_argument("--policy", metavar="FILE", help="a MachineHealthCheck manifest to judge by")
    _changing(commands, "restart", "restart the members one at a time, the leader last")
    defrag = _changing(commands, "defrag", "give back the databases' free space, and clear NOSPACE")
    defrag.add_argument("--compact", action="store_true", help="first discard v3's history")
    defrag.add_argument("--quota", metavar="SIZE", help="also raise the backend quota, as in 4GiB")
    defrag.add_argument("--above", type=int, metavar="PERCENT", help="take only members that waste this much")
    _changing(commands, "scale-up", "join the hosts under etcd.new_hosts, one at a time")
    replace = _changing(commands, "replace-member", "remove a member, set its data aside, and add it again")
    replace.add_argument("host", metavar="HOST", help="its host's name in the cluster file")
    remove = _changing(commands, "remove-member", "take a member, dead or alive, out of the cluster for good")
    remove.add_argument("host", metavar="HOST", help="its host's name in the cluster file, else its id")
    renew = _changing(commands, "renew-certs", "renew the members' certificates, and etcdlift's own")
    renew.add_argument("--days", type=int, metavar="N", help="how long they last (default five years)")
    renew.add_argument("--if-due", action="store_true", help="only those with 30 days left, or with a fault")
    made = "install those in FOLDER/HOST, such as peer.crt, which were made elsewhere"
    renew.add_argument("--from", dest="folder", type=os.path.abspath, metavar="FOLDER", help=made)
    _changing(commands, "externalize", "move a master's embedded etcd to the etcd host")
    metrics = _looking(commands, "metrics", "print Prometheus metrics, or write them to a text file")
    metrics.add_argument("--output", "-o", metavar="FILE", help="a .prom file, which is replaced in one step")
    summary = "serve every flow as a Prefect deployment, with schedules and the UI"
    serve = _add(commands, "serve", summary, "serving:serve_clusters", json=False)
    serve.add_argument("clusters", nargs="+", metavar="CLUSTER", help="cluster files, or saved blocks' names")
    where = "also serve Prometheus metrics there; on 127.0.0.1 unless an address is given"
    serve.add_argument("--metrics", metavar="[ADDRESS:]PORT", help=where)
    pause = "the pause between readings of the metrics (default 1m)"
    serve.add_argument("--metrics-interval", default="1m", metavar="TIME", help=pause)


def _local(commands: Any) -> None:
    init = _add(commands, "init", "make a cluster file from an Ansible inventory", "init:init")
    init.add_argument("--inventory", "-i", required=True, type=Path, metavar="FILE", help="INI or YAML")
    init.add_argument("--output", "-o", required=True, type=Path, metavar="CLUSTER", help="the file to write")
    init.add_argument("--name", help="the cluster's name (default: from CLUSTER)")
    init.add_argument("--profile", metavar="P", help="by default the one that its groups suggest")

    summary = "print a local etcd config as it should be on a release"
    convert = _add(commands, "convert-config", summary, "convert_config:convert")
    convert.add_argument("file", type=Path, metavar="FILE", help="an environment file or a YAML config")
    convert.add_argument("--to", required=True, metavar="V", help="a minor such as 3.4, or a release")
    convert.add_argument(
        "--profile", default="generic", metavar="P", help="the application (default generic)"
    )
    convert.add_argument("--keep-v2", action="store_true", help="leave the v2 API on in 3.4 and 3.5")
    readers = ("systemd", "docker", "shell", "yaml")
    convert.add_argument("--format", choices=readers, help="what reads the file, if it matters")

    summary = "upgrade a real etcd cluster in a lab on this machine, then clean up"
    demo = _add(commands, "demo", summary, "demo:demo")
    demo.add_argument("--to", metavar="V", help="also upgrade etcd, from 3.2 to a minor such as 3.4")
    demo.add_argument("--ui", action="store_true", help="serve the lab, and leave the upgrade to you")

    summary = "run a real etcd cluster on this machine, to try things on"
    lab = commands.add_parser("lab", help=summary, description=summary)
    _lab(lab.add_subparsers(metavar="COMMAND", required=True))


def _lab(commands: Any) -> None:
    up = _add(commands, "up", "make a lab and write DIR/cluster.yaml", "lab:up")
    down = _add(commands, "down", "end all of a lab's processes; its files stay", "lab:down")
    stop = _add(commands, "stop", "stop one host's etcd", "lab:stop")
    start = _add(commands, "start", "start one host's etcd", "lab:start")
    for parser in (up, down, stop, start):
        parser.add_argument("folder", metavar="DIR", help="the lab's folder")
    for parser in (stop, start):
        parser.add_argument("host", metavar="HOST", help="a host's name, such as etcd2")
    up.add_argument("--members", type=int, metavar="N", help="how many etcd members (default 3)")
    up.add_argument("--etcd", metavar="V", help="3.1 to 3.5, or a folder with etcd and etcdctl (default 3.2)")
    up.add_argument("--profile", metavar="P", help="the application whose keys to load (default generic)")
    up.add_argument("--keys", type=int, metavar="N", help="how many v2 keys to load (default 1000)")
    up.add_argument("--no-tls", action="store_true", help="serve plain HTTP")
    up.add_argument("--spare", type=int, metavar="N", help="add empty hosts for scale-up")
    up.add_argument("--embedded", action="store_true", help="run etcd inside one OpenShift master")
