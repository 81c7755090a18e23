"""The command line. Each command names its handler, whose module is imported only when that command runs."""

import argparse
import json
import os
from pathlib import Path
from typing import Any, NoReturn

from etcdlift import __version__
from etcdlift.base import Refused

_EPILOG = """exit status: 0 done; 1 failed part-way, run it again to resume; 2 bad input or refused, nothing
changed; 3 a read-only command found drift, a mismatch or ill health"""
_TYPES: dict[str, Any] = {
    "str": str,
    "int": int,
    "path": lambda path: os.path.abspath(path) if path else path,
}


class _Parser(argparse.ArgumentParser):
    _spare: tuple[argparse.Action, list[str], object] | None = None

    def add_argument(self, *flags: Any, unless: list[str] | None = None, **options: Any) -> argparse.Action:
        """`unless` lists the flags with which a positional argument may be left out.

        With nargs="?" argparse would no longer find that argument after a flag.
        """
        action = super().add_argument(*flags, **options)
        if unless:
            self._spare = (action, unless, action.default)
            action.required = False
            action.default = None
        return action

    def parse_known_args(self, *given: Any, **named: Any) -> Any:
        args, rest = super().parse_known_args(*given, **named)
        if self._spare:
            action, unless, default = self._spare
            if getattr(args, action.dest) is None:
                if all(getattr(args, name) is None for name in unless):
                    self.error(f"the following arguments are required: {action.metavar}")
                setattr(args, action.dest, default)
        return args, rest

    def error(self, message: str) -> NoReturn:
        raise Refused(message, advice=f"see `{self.prog} --help`")


def build_parser() -> argparse.ArgumentParser:
    description = "Take a live etcd cluster from v2 to v3 and on to a current release."
    parser = _Parser(prog="etcdlift", description=description, epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=f"etcdlift {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for add_group in (_operations, _fleet, _serve, _local):
        add_group(commands)
    return parser


def _add(
    commands: Any, name: str, summary: str, handler: str, *, has_json: bool = True
) -> argparse.ArgumentParser:
    """Adds a command. `handler` is "module:function" within this package."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, allow_abbrev=False
    )
    parser.set_defaults(command=name, handler=handler, verbose=False)
    if has_json:
        parser.add_argument("--json", action="store_true", help="Print one JSON object on stdout.")
        parser.add_argument("--verbose", "-v", action="store_true", help="Leave out no detail.")
    return parser


def _flags() -> Any:
    return json.loads(Path(__file__).with_name("flags.json").read_text())


def _add_arguments(parser: argparse.ArgumentParser, arguments: list[dict[str, Any]]) -> list[str]:
    """Adds arguments from flags.json, and returns their parameters' names."""
    for argument in arguments:
        if "type" in argument:
            argument["type"] = _TYPES[argument["type"]]
    return [parser.add_argument(*argument.pop("flags"), **argument).dest for argument in arguments]


def _operations(commands: Any) -> None:
    for name, command in _flags().items():
        parser = _add(commands, name, command["summary"], "running:run_operation")
        parameters = _add_arguments(parser, command["arguments"])
        if command["takes_lock"] and "approved" not in parameters:
            parser.add_argument(
                "--yes", "-y", action="store_true", help="It never asks, so this does nothing."
            )
        parser.set_defaults(parameters=parameters, can_look=command["can_look"])


def _fleet(commands: Any) -> None:
    survey = _add(commands, "survey", "Shows one row for each cluster. It changes nothing.", "fleet:survey")
    summary = "Upgrades clusters in turn, and stops at the first failure."
    rollout = _add(commands, "rollout", summary, "fleet:rollout")
    for parser in (survey, rollout):
        named = "Cluster files, folders of them, or saved blocks' names."
        parser.add_argument("clusters", nargs="+", metavar="CLUSTER", help=named)
        chosen = "Only the clusters with this label. It can be given again."
        parser.add_argument(
            "--label", "-l", dest="labels", action="append", metavar="NAME=VALUE", help=chosen
        )
    survey.add_argument("--html", metavar="FILE", help="Also write the survey as one page.")

    of_upgrade = _flags()["upgrade"]["arguments"]
    shared = ("to", "strategy", "purge_v2", "approved", "dry_run", "reason")
    _add_arguments(rollout, [argument for argument in of_upgrade if argument.get("dest") in shared])
    first = "How many clusters go first, one at a time (default 1)."
    rollout.add_argument("--canary", type=int, default=1, metavar="N", help=first)
    together = "How many of the others go side by side (default 1)."
    rollout.add_argument("--batch", type=int, default=1, metavar="N", help=together)
    soak = "How long the canaries must stay healthy before the others begin (default 1m)."
    rollout.add_argument("--soak", default="1m", metavar="DURATION", help=soak)
    pool = "The Prefect work pool that runs the upgrades. By default this machine does."
    rollout.add_argument("--pool", metavar="NAME", help=pool)
    rollout.set_defaults(parameters=["labels", *shared, "canary", "batch", "soak", "pool"])


def _serve(commands: Any) -> None:
    summary = "Serves every flow as a Prefect deployment, with schedules and the UI."
    serve = _add(commands, "serve", summary, "serving:serve_clusters", has_json=False)
    serve.add_argument(
        "clusters", nargs="+", metavar="CLUSTER", help="Cluster files, or saved blocks' names."
    )
    where = "Also serve Prometheus metrics there; on 127.0.0.1 unless an address is given."
    serve.add_argument("--metrics", metavar="[ADDRESS:]PORT", help=where)
    pause = "The pause between readings of the metrics (default 1m)."
    serve.add_argument("--metrics-interval", default="1m", metavar="TIME", help=pause)

    summary = "Prints a prefect.yaml that deploys every flow to a work pool."
    _add(commands, "deployments", summary, "deployments:deployments", has_json=False)


def _local(commands: Any) -> None:
    init = _add(commands, "init", "Makes a cluster file from one member, or from an inventory.", "init:init")
    source = init.add_mutually_exclusive_group(required=True)
    source.add_argument("--host", help="A member's host that SSH reaches, as [USER@]HOST[:PORT].")
    source.add_argument("--inventory", "-i", type=Path, metavar="FILE", help="Ansible's, as INI or YAML.")
    own_config = "With --host: an ssh_config to read in place of your own."
    init.add_argument("--ssh-config", type=_TYPES["path"], metavar="FILE", help=own_config)
    init.add_argument(
        "--output", "-o", required=True, type=Path, metavar="CLUSTER", help="The file to write."
    )
    init.add_argument("--name", help="The cluster's name (default: from CLUSTER).")
    init.add_argument(
        "--profile", metavar="P", help="By default the one that the keys or the groups suggest."
    )

    summary = "Prints a local etcd config as it should be on a release."
    convert = _add(commands, "convert-config", summary, "convert_config:convert")
    convert.add_argument("file", type=Path, metavar="FILE", help="An environment file or a YAML config.")
    convert.add_argument("--to", required=True, metavar="V", help="A minor such as 3.4, or a release.")
    convert.add_argument(
        "--profile", default="generic", metavar="P", help="The application (default generic)."
    )
    convert.add_argument("--keep-v2", action="store_true", help="Leave the v2 API on in 3.4 and 3.5.")
    readers = ("systemd", "docker", "shell", "yaml")
    convert.add_argument("--format", choices=readers, help="What reads the file, if it matters.")

    summary = "Prints a script with which a shell completes these commands and their flags."
    completion = _add(commands, "completion", summary, "completion:completion", has_json=False)
    completion.add_argument("shell", choices=("bash", "zsh", "tcsh"), help="The shell that will read it.")

    summary = "Upgrades a real etcd cluster in a lab on this machine, then cleans up."
    demo = _add(commands, "demo", summary, "demo:demo")
    demo.add_argument("--to", metavar="V", help="Also upgrade etcd, from 3.2 to a minor such as 3.4.")
    demo.add_argument("--ui", action="store_true", help="Serve the lab, and leave the upgrade to you.")

    summary = "Runs a real etcd cluster on this machine, to try things on."
    lab = commands.add_parser("lab", help=summary, description=summary)
    _lab(lab.add_subparsers(metavar="COMMAND", required=True))


def _lab(commands: Any) -> None:
    up = _add(commands, "up", "Makes a lab and writes DIR/cluster.yaml.", "lab:up")
    down = _add(commands, "down", "Ends all of a lab's processes; its files stay.", "lab:down")
    stop = _add(commands, "stop", "Stops one host's etcd.", "lab:stop")
    start = _add(commands, "start", "Starts one host's etcd.", "lab:start")
    for parser in (up, down, stop, start):
        parser.add_argument("folder", metavar="DIR", help="The lab's folder.")
    for parser in (stop, start):
        parser.add_argument("host", metavar="HOST", help="A host's name, such as etcd2.")
    up.add_argument("--members", type=int, metavar="N", help="How many etcd members (default 3).")
    up.add_argument(
        "--etcd", metavar="V", help="3.1 to 3.5, or a folder with etcd and etcdctl (default 3.2)."
    )
    up.add_argument("--profile", metavar="P", help="The application whose keys to load (default generic).")
    up.add_argument("--keys", type=int, metavar="N", help="How many keys to load (default 1000).")
    up.add_argument("--no-tls", action="store_true", help="Serve plain HTTP.")
    up.add_argument("--spare", type=int, metavar="N", help="Add empty hosts for scale-up.")
    up.add_argument("--embedded", action="store_true", help="Run etcd inside one OpenShift master.")
