"""Downtime, total time and memory of each way to migrate, beside the stock procedure on the same lab.

python -m benchmarks.migration [--keys 10000 100000 1000000] [--runs 3] [--only online] [--steps]
"""

import argparse
import contextlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

from benchmarks import stock
from benchmarks.link import Link
from benchmarks.memory import Memory
from etcdlift.cluster.state.journal import Journal
from etcdlift.etcd import jump_seed
from etcdlift.lab import LabOptions, layouts
from etcdlift.lab.host import wait_for
from tests.harness.lab import Lab, LabHost
from tests.harness.old_release import ROOT

# `default` is what the openshift profile does unasked, and `distant` that with 50 ms of round trip on SSH.
# `online` finds the revision raised already, so it costs what it does for any other profile.
# `back` is `rollback --keep-writes` after `default`, once clients have changed a thousand more keys.
WAYS = ("stock", "default", "online", "rebuild", "distant", "back")
ONCE = ("rebuild", "distant", "back")
LARGEST = 1_000_000
CHANGED = 1000
OPENSHIFT = LabOptions(profile="openshift", keys=0, writer_rate=50 / 3, tied_to_parent=True)
_COMMANDS = {"rebuild": ["upgrade", "--strategy", "rebuild"], "back": ["rollback", "--keep-writes"]}


class Figures(NamedTuple):
    downtime: float
    total: float
    copy: float
    our_mb: float
    etcd_mb: float
    stall: float  # the longest that a master's v2 writes were held up during the revision jump


def entries(keys: int) -> Iterator[layouts.Entry]:
    """A fifth expire within one to two hours. The others share one flat directory."""
    size = 100 if keys >= LARGEST else 1024
    for number in range(keys):
        value = os.urandom(size // 2).hex()
        if number % 5:
            yield layouts.Entry(f"/kubernetes.io/configmaps/item-{number}", value)
        else:
            ttl = 3600 + number % 3601
            yield layouts.Entry(f"/kubernetes.io/events/{number // 5000}/item-{number}", value, ttl)


def loaded_lab(folder: Path, keys: int) -> contextlib.AbstractContextManager[Lab]:
    return prepared_lab(folder, OPENSHIFT, lambda lab: lab.load(entries(keys), keys))


@contextlib.contextmanager
def prepared_lab(folder: Path, options: LabOptions, load: Callable[[Lab], object]) -> Iterator[Lab]:
    """Its configs are converged first, since the stock procedure does no such thing."""
    with Lab.up(folder, options) as lab:
        etcdlift(lab, "config", lab.cluster_file, "--apply", "--yes").wait()
        stock.stop_masters(lab)
        load(lab)
        stock.await_health(lab, *lab.hosts)
        stock.stop_etcd(lab)
        for host in lab.hosts:
            shutil.rmtree(host.state_dir)
            for part in ("etc", "bin", "var/lib"):
                shutil.copytree(host.root / part, host.root / "pristine" / part, symlinks=True)
        yield lab


def reset(lab: Lab, *, raised: bool = False) -> None:
    shutil.rmtree(lab.folder / "state", ignore_errors=True)
    for host in lab.hosts:
        for part in ("bin", "var/lib"):
            shutil.rmtree(host.root / part)
        host.write_log.unlink(missing_ok=True)
        shutil.copytree(host.root / "pristine", host.root, dirs_exist_ok=True, symlinks=True)
        if raised:
            _raise_revision(lab, host)
    os.sync()
    stock.on_each(lab.hosts, LabHost.start)
    stock.await_health(lab, *lab.hosts)
    stock.start_masters(lab)
    masters = [host for host in lab.hosts if host.master_services]
    wait_for(lambda: all(len(host.writes()) > 5 for host in masters), "the writers", timeout=120)


def _raise_revision(lab: Lab, host: LabHost) -> None:
    seed = host.root / "var/lib/seed"
    for name, content in jump_seed.seed_files(10**8).items():
        (seed / name).parent.mkdir(parents=True, exist_ok=True)
        (seed / name).write_bytes(content)
    (seed / "member/snap/db").symlink_to(host.data_dir / "member/snap/db")
    lab.etcdctl("migrate", f"--data-dir={seed}")


def etcdlift(lab: Lab, *words: object, source: Path = ROOT) -> "subprocess.Popen[bytes]":
    """As a person runs it, so it starts its own Prefect server."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_API")}
    with (lab.folder / "output").open("w") as output:
        command = [sys.executable, "-P", "-m", "etcdlift", *map(str, words)]
        home = {"PREFECT_HOME": str(lab.folder.parent / "prefect"), "PYTHONPATH": str(source)}
        return subprocess.Popen(
            command, env=env | home, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )


def measure(lab: Lab, way: str, show_steps: bool) -> Figures:
    reset(lab, raised=way == "online")
    if way == "back":
        _move_and_change(lab)
    from_api, to_api = (3, 2) if way == "back" else (2, 3)
    memory, began, copy = Memory(lab), time.monotonic(), 0.0
    memory.start()
    if way == "stock":
        stock.migrate(lab)
    else:
        with Link(lab, round_trip=0.05) if way == "distant" else contextlib.nullcontext(lab) as route:
            command, *flags = _COMMANDS.get(way, ["upgrade"])
            run = etcdlift(lab, command, route.cluster_file, "--yes", *flags)
            memory.our_pid = run.pid
            status, output = run.wait(), (lab.folder / "output").read_text()
        if status:
            sys.exit(output)
        if show_steps:
            print(*re.findall(r"^(?:ok|no)  .*", output, re.MULTILINE), sep="\n", file=sys.stderr)
        copy = float(re.search(r"ok  (?:Copy v2 to v3|Carry v3 back).*\(([\d.]+) s\)", output)[1])
    total = time.monotonic() - began
    _await_api(lab, to_api)
    memory.over.set()
    stall = 0 if way == "stock" else stall_in_jump(lab)
    downtime = max(downtime_seen(host, from_api) for host in lab.hosts)
    figures = Figures(downtime, total, copy, memory.ours, memory.etcd, stall)
    stock.stop_masters(lab)
    stock.stop_etcd(lab)
    return figures


def _move_and_change(lab: Lab) -> None:
    """Of each four keys that it touches, two are changed, one is created and one is deleted."""

    def request(number: int) -> str:
        key = f"/kubernetes.io/configmaps/{'new' if number % 4 == 2 else 'item'}-{5 * number + 1}"
        return f"del {key}" if number % 4 == 3 else f"put {key} {os.urandom(512).hex()}"

    if etcdlift(lab, "upgrade", lab.cluster_file, "--yes").wait():
        sys.exit((lab.folder / "output").read_text())
    _await_api(lab, 3)
    for at in range(0, CHANGED, 100):
        lab.etcdctl("txn", stdin="\n{}\n\n\n".format("\n".join(map(request, range(at, at + 100)))).encode())


def _await_api(lab: Lab, api: int) -> None:
    wait_for(lambda: all(h.writes()[-1].api == api for h in lab.hosts), f"writes on v{api}", timeout=120)


def downtime_seen(host: LabHost, from_api: int) -> float:
    writes = host.writes()
    last = max(write.time for write in writes if write.api == from_api)
    return min(write.time for write in writes if write.time > last) - last


def stall_in_jump(lab: Lab) -> float:
    journal = Journal.from_bytes((lab.folder / "state/journal.json").read_bytes(), "the journal")
    jumps = [change for change in journal.runs[-1].changes if change.kind == "revision-jump"]
    gaps = (pair for host in lab.hosts for pair in pairwise(write.time for write in host.writes()))
    return max((b - a for a, b in gaps for jump in jumps if a < jump.ended and b > jump.started), default=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--keys", type=int, nargs="+", default=[10_000, 100_000, LARGEST])
    parser.add_argument("--runs", type=int, default=3, help="at 100,000 keys; other sizes get one")
    parser.add_argument("--only", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--steps", action="store_true", help="print each run's steps on stderr")
    args, _ = parser.parse_known_args()  # `make bench` gives every benchmark the same flags
    with tempfile.TemporaryDirectory() as folder:
        print(
            "| Keys | Way | Downtime | of stock | Total | of stock | Copy | Our peak | etcd's peak | Stall |"
        )
        print("|---" * 10 + "|")
        for keys in args.keys:
            with loaded_lab(Path(folder, str(keys)), keys) as lab:
                _print_rows(lab, keys, args)
            shutil.rmtree(lab.folder)


def _print_rows(lab: Lab, keys: int, args: argparse.Namespace) -> None:
    left_out = {"distant": keys != 100_000, "online": keys >= LARGEST, "back": keys != 100_000}
    runs: dict[str, list[Figures]] = {way: [] for way in args.only if not left_out.get(way)}
    # In turns, so that a machine whose speed drifts treats all ways alike.
    for turn, way in product(range(args.runs if keys == 100_000 else 1), runs):
        if way not in ONCE or not turn:
            runs[way].append(measure(lab, way, args.steps))
            print(keys, way, *(f"{figure:.1f}" for figure in runs[way][-1]), file=sys.stderr)
    medians = {way: Figures(*map(statistics.median, zip(*runs[way], strict=True))) for way in runs}
    for way, figures in runs.items():
        median, base = medians[way], medians.get("default" if way == "back" else "stock")
        cells, of = [f"{keys:,}", way], " of default" if way == "back" else ""
        cells += [f"{median.downtime:.1f} s", f"{median.downtime / base.downtime:.2f}{of}" if base else ""]
        cells += [f"{median.total:.1f} s", f"{median.total / base.total:.2f}{of}" if base else ""]
        cells += [f"{median.copy:.1f} s", f"{median.our_mb:.0f} MB"] if way != "stock" else ["", ""]
        stall = max(one.stall for one in figures)
        cells += [f"{median.etcd_mb:.0f} MB", f"{stall:.1f} s" if stall else ""]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
