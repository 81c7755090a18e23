"""The `init` command: a cluster file from an Ansible inventory, or from one member."""

import re
import shlex
from argparse import Namespace
from pathlib import Path

from etcdlift.base import Refused, counted
from etcdlift.cluster.topology import repeated_hosts, size_problems
from etcdlift.operations import catalog  # noqa: F401  (for the journal)
from etcdlift.operations.inventory.cluster_file import ClusterFile
from etcdlift.operations.inventory.from_host import Found, from_host
from etcdlift.operations.inventory.reader import read_inventory
from etcdlift.report.outcome import Lines, Part, Table
from etcdlift.report.result import Result


class Written(Result):
    cluster_file: str
    hosts: dict[str, list[str]]
    notes: list[str]


def init(args: Namespace) -> Written:
    name = args.name or re.sub(r"[^A-Za-z0-9_.-]+", "-", args.output.stem).strip("_.-")[:63] or "cluster"
    made: ClusterFile | Found
    parts: list[Part] = []
    if args.host is None:
        if args.ssh_config:
            raise Refused("--ssh-config goes with --host", advice="put it under `ssh.config_file` afterwards")
        made = ClusterFile(read_inventory(args.inventory), str(args.inventory), name, args.profile)
    else:
        made = from_host(args.host, name, args.profile, args.ssh_config)
        parts.append(Table("Members", ("Host", "etcd", "Service", "Settings"), made.members))
    spec = made.spec
    if problems := repeated_hosts(spec):
        raise Refused(
            f"{args.inventory or args.host}: " + "\n".join(problems),
            state=f"{args.output} was not written",
            advice="correct the inventory, and run this again"
            if args.inventory
            else "write the file yourself",
        )
    _write(args.output, made.text)
    hosts = {
        "etcd": [host.name for host in spec.etcd.hosts],
        "new_etcd": [host.name for host in spec.etcd.new_hosts],
        "masters": [host.name for host in spec.masters.hosts],
        "nodes": [host.name for host in spec.nodes.hosts],
        "clients": [host.name for host in spec.clients.hosts],
    }
    if problems := size_problems(spec):
        error = Refused(
            "\n".join(problems + made.notes),
            state=f"{args.output} was written all the same",
            advice=f"correct `etcd.hosts` in {args.output}, or do as that says",
        )
        error.details.update(cluster_file=str(args.output), hosts=hosts, notes=made.notes)
        raise error
    clients = f", {counted(len(hosts['clients']), 'client')}" if hosts["clients"] else ""
    return Written(
        summary=f"Wrote {args.output}: {counted(len(hosts['etcd']), 'etcd host')}{clients}, "
        f"{counted(len(hosts['masters']), 'master')} and {counted(len(hosts['nodes']), 'node')}. "
        f"Next: etcdlift preflight {shlex.quote(str(args.output))}",
        cluster_file=str(args.output),
        hosts=hosts,
        notes=made.notes,
        parts=[*parts, Lines("Notes", made.notes)] if made.notes else parts,
    )


def _write(path: Path, text: str) -> None:
    try:
        if path.is_file() and path.read_bytes() not in (b"", text.encode()):
            raise Refused(f"{path} exists, and is different", advice="move it away, or choose another name")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        advice = "give --output a file in a folder that you can write to"
        raise Refused(f"cannot write {path}: {error.strerror}", advice=advice) from None
