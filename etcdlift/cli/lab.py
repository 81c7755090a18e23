"""The `lab` commands."""

import shlex
from argparse import Namespace
from typing import Any

from etcdlift.base import Refused
from etcdlift.lab import Lab, LabOptions
from etcdlift.report.outcome import Lines, Table
from etcdlift.report.result import Result


class LabResult(Result):
    cluster_file: str
    etcdctl: str
    tls: dict[str, str] | None
    hosts: list[dict[str, Any]]
    spare_hosts: list[dict[str, Any]]


def up(args: Namespace) -> LabResult:
    """Starts a lab, and fetches the later releases that it can be upgraded to."""
    names = ("members", "etcd", "profile", "keys", "spare")
    given = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    if args.embedded:
        if given.get("members", 1) != 1:
            raise Refused("an embedded etcd has one member", advice="leave out --members")
        given.setdefault("profile", "openshift")
    lab = Lab.up(args.folder, LabOptions(tls=not args.no_tls, embedded=args.embedded, **given))
    lacking = lab.offer_later_minors()
    notice = [Lines("Not on offer for `upgrade --to`", lacking)] if lacking else []
    rows = [(host.name, host.role, host.client_url, host.ssh_port) for host in lab.all_hosts]
    return LabResult(
        summary=f"The lab is up. Try: etcdlift plan {shlex.quote(str(lab.cluster_file))}",
        **lab.summary(),
        parts=[Table("Hosts", ("Name", "Role", "Client URL", "SSH port"), rows), *notice],
    )


def down(args: Namespace) -> Result:
    lab = Lab.open(args.folder)
    lab.down()
    return Result(summary=f"The lab is down. Its files are still in {lab.folder}.")


def stop(args: Namespace) -> Result:
    Lab.open(args.folder).host(args.host).stop()
    return Result(summary=f"etcd is stopped on {args.host}.")


def start(args: Namespace) -> Result:
    lab = Lab.open(args.folder)
    serving = lab.start_member(lab.host(args.host))
    return Result(summary=f"etcd is started on {args.host}{'' if serving else ', and is not healthy yet'}.")
