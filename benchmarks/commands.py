"""Time and memory of the commands: from a terminal, from Python and as deployments, beside a release.

python -m benchmarks.commands [--shapes empty keys] [--ways release terminal] [--commands backup] [--runs 3]
"""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import migration, shapes, stock
from benchmarks.memory import time_process
from etcdlift.lab.host import wait_for
from tests.harness.cluster_file import set_section
from tests.harness.lab import Lab
from tests.harness.old_release import RELEASES, ROOT, unpack
from tests.harness.prefect_api import FINAL
from tests.harness.served import serving

# `release` is the last release from a terminal. `python` and `deployment` use a server that runs already.
WAYS = ("release", "terminal", "python", "deployment")
_YES = {"approved": True}
# In this order, on one lab: each row's name, its command and its parameters.
TOUR: dict[str, tuple[str, dict[str, Any]]] = {
    "status": ("status", {}),
    "health": ("health", {}),
    "metrics": ("metrics", {}),
    "config": ("config", {}),
    "preflight": ("preflight", {}),
    "plan": ("plan", {}),
    "backup": ("backup", {}),
    "rehearse": ("rehearse", {}),
    "upgrade": ("upgrade", _YES),
    "verify": ("verify", {}),
    "reattach-ttls": ("reattach-ttls", _YES),
    "restart": ("restart", _YES),
    "defrag": ("defrag", _YES),
    "renew-certs": ("renew-certs", _YES),
    "replace-member": ("replace-member", {"host": "etcd3", **_YES}),
    "hop": ("upgrade", {"to": "3.3", **_YES}),
    "rollback": ("rollback", {"discard_writes": True, **_YES}),
    "purge-v2": ("purge-v2", _YES),
    "restore": ("restore", {"backup": "latest", **_YES}),
}
_POSITIONAL = ("host", "backup")
_CALL = (
    "import json, pkgutil, sys; "
    "pkgutil.resolve_name(f'etcdlift.flows.{sys.argv[1]}:{sys.argv[1]}')(**json.loads(sys.argv[2]))"
)


class Figures(NamedTuple):
    seconds: float
    our_mb: float = 0


def _words(parameters: dict[str, Any]) -> list[str]:
    words = []
    for name, value in parameters.items():
        if name not in _POSITIONAL:
            words.append("--yes" if name == "approved" else f"--{name.replace('_', '-')}")
        if value is not True:
            words.append(value)
    return words


def _call_from_python(served: Any, command: str, parameters: dict[str, Any]) -> "subprocess.Popen[bytes]":
    given = json.dumps({"cluster": str(served.lab.cluster_file), **parameters})
    server = {"PREFECT_API_URL": f"{served.url}/api", "PREFECT_API_AUTH_STRING": served.password}
    with (served.lab.folder / "output").open("w") as output:
        words = [sys.executable, "-c", _CALL, command.replace("-", "_"), given]
        return subprocess.Popen(words, env=served.env | server, stdout=output, stderr=output)


def _time_deployment(served: Any, command: str, parameters: dict[str, Any]) -> Figures:
    """Counts from the click, so the runner's wait for its next poll is part of it."""
    began = time.monotonic()
    run = served.api.start(f"etcdlift-{command}/lab {command}", **parameters)

    def final_state() -> Any:
        state = served.api.get(f"/flow_runs/{run}")["state"]
        return state if state["type"] in FINAL else None

    state = wait_for(final_state, command, 3600, pause=0.25)
    if state["type"] != "COMPLETED":
        sys.exit(state["message"])
    return Figures(time.monotonic() - began)


def take_tour(lab: Lab, way: str, args: argparse.Namespace) -> dict[str, Figures]:
    """Runs the chosen commands in one way, on the lab's original data."""
    migration.reset(lab)
    home = lab.folder.parent / "served"
    home.mkdir(exist_ok=True)
    source = lab.folder.parent / "release" if way == "release" else ROOT

    def measure(command: str, parameters: dict[str, Any]) -> Figures:
        def start() -> "subprocess.Popen[bytes]":
            if served:
                return _call_from_python(served, command, parameters)
            return migration.etcdlift(lab, command, lab.cluster_file, *_words(parameters), source=source)

        if way == "deployment":
            return _time_deployment(served, command, parameters)
        seconds, peak, _ = time_process(lab, start, args.steps)
        return Figures(seconds, peak)

    figures = {}
    with serving(lab, home) if way in ("python", "deployment") else contextlib.nullcontext() as served:
        for name in filter(args.commands.__contains__, TOUR):
            figures[name] = measure(*TOUR[name])
            print(way, name, f"{figures[name].seconds:.1f}", file=sys.stderr)
    stock.stop_masters(lab)
    stock.stop_etcd(lab)
    return figures


def time_etcdctl(lab: Lab) -> float:
    """Returns the seconds that `etcdctl snapshot save` and `snapshot restore` take together."""
    migration.reset(lab)
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        lab.etcdctl("--command-timeout=10m", "snapshot", "save", f"{folder}/db")
        lab.etcdctl("snapshot", "restore", f"{folder}/db", f"--data-dir={folder}/data")
        seconds = time.monotonic() - began
    stock.stop_etcd(lab)
    return seconds


def print_rows(lab: Lab, shape: str, args: argparse.Namespace) -> None:
    runs = defaultdict[tuple[str, str], list[Figures]](list)
    # In turns, so that a machine whose speed drifts treats all ways alike.
    for _, way in product(range(args.runs), args.ways):
        for name, figures in take_tour(lab, way, args).items():
            runs[name, way].append(figures)
    medians = {key: statistics.median(one.seconds for one in found) for key, found in runs.items()}
    for name in filter(args.commands.__contains__, TOUR):
        cells = [f"{medians[name, way]:.1f} s" if way in args.ways else "" for way in WAYS]
        is_compared = {"release", "terminal"} <= set(args.ways)
        ratio = f"{medians[name, 'terminal'] / medians[name, 'release']:.2f}" if is_compared else ""
        peak = max((one.our_mb for way in ("terminal", "python") for one in runs[name, way]), default=0)
        print("|", " | ".join([shape, name, *cells, ratio, f"{peak:.0f} MB"]), "|", flush=True)
    if shape == shapes.V3_ONLY:
        print(f"| {shape} | etcdctl snapshot save and restore | | {time_etcdctl(lab):.1f} s | | | | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--shapes", nargs="+", choices=shapes.SHAPES, default=shapes.SHAPES)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--commands", nargs="+", choices=TOUR, default=TOUR)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--steps", action="store_true", help="print each run's steps on stderr")
    args, _ = parser.parse_known_args()  # `make bench` gives every benchmark the same flags
    print("| Store | Command | Release | Terminal | Python | Deployment | Terminal, of release | Our peak |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _install_release(folder / "release")
        for shape in args.shapes:
            with shapes.lab_with(shape, folder / shape) as lab:
                lab.offer("3.3")
                set_section(lab, schedules={"health": "off", "backup": "off", "config": "off"})
                print_rows(lab, shape, args)
            shutil.rmtree(lab.folder)


def _install_release(release: Path) -> None:
    """Unpacks the release, and compiles it as pip would."""
    unpack(RELEASES[-1], release)
    packages = [f"{release}/etcdlift/{name}" for name in ("", "flows/", "tasks/", "blocks/")]
    subprocess.run([sys.executable, "-m", "compileall", "-q", *packages], check=True)


if __name__ == "__main__":
    main()
