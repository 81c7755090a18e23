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
from collections.abc import Iterator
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

# `default` is what the openshift profile does unasked, and `distant` that with 50 ms of round trip on SSH.
# `online` finds the revision raised already, so it costs what it does for any other profile.
# `back` is `rollback --keep-writes` after `default`, once clients have changed a thousand more keys.
WAYS = ("stock", "default", "online", "rebuild", "distant", "back")
ONCE = ("rebuild", "distant", "back")
LARGEST = 1_000_000
CHANGED = 1000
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


@contextlib.contextmanager
def loaded_lab(folder: Path, keys: int) -> Iterator[Lab]:
    """Its configs are converged first, since the stock procedure does no such thing."""
    options = LabOptions(profile="openshift", keys=0, writer_rate=50 / 3, tied_to_parent=True)
    with Lab.up(folder, options) as lab:
        etcdlift(lab, "config", lab.cluster_file, "--apply", "--yes").wait()
        stock.stop_masters(lab)
        lab.load(entries(keys), keys)
        stock.await_health(lab, *lab.hosts)
        stock.stop_etcd(lab)
        for host in lab.hosts:
            shutil.rmtree(host.state_dir)
            for part in ("etc", "var/lib"):
                shutil.copytree(host.root / part, host.root / "pristine" / part)
        yield lab


def reset(lab: Lab, *, raised: bool = False) -> None:
    shutil.rmtree(lab.folder / "state", ignore_errors=True)
    for host in lab.hosts:
        shutil.rmtree(host.root / "var/lib")
        (host.root / "var/log/acknowledged.jsonl").unlink()
        shutil.copytree(host.root / "pristine", host.root, dirs_exist_ok=True)
        if raised:
            _raise_revision(lab, host)
    os.sync()
    stock.on_each(lab.hosts, LabHost.start)
    stock.await_health(lab, *lab.hosts)
    stock.start_masters(lab)
    wait_for(lambda: all(len(host.writes()) > 20 for host in lab.hosts), "the writers", timeout=120)


def _raise_revision(lab: Lab, host: LabHost) -> None:
    seed = host.root / "var/lib/seed"
    for name, content in jump_seed.seed_files(10**8).items():
        (seed / name).parent.mkdir(parents=True, exist_ok=True)
        (seed / name).write_bytes(content)
    (seed / "member/snap/db").symlink_to(host.data_dir / "member/snap/db")
    lab.etcdctl("migrate", f"--data-dir={seed}")


def etcdlift(lab: Lab, *words: object) -> "subprocess.Popen[bytes]":
    """As a person runs it, so it starts its own Prefect server."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_API")}
    with (lab.folder / "output").open("w") as output:
        command = [sys.executable, "-m", "etcdlift", *map(str, words)]
        home = {"PREFECT_HOME": str(lab.folder.parent / "prefect")}
        return subprocess.Popen(
            command, env=env | home, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )


def measure(lab: Lab, way: str, show_steps: bool, *, then_others: bool = False) -> Figures:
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
    if then_others:
        print(f"Our peak in other commands: {', '.join(other_commands(lab))}\n", file=sys.stderr, flush=True)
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


def other_commands(lab: Lab) -> Iterator[str]:
    """Runs them on a migrated lab. `purge-v2` verifies and plans, and ends at its question."""

    def run(command: str, *words: str, status: int = 0) -> str:
        memory, began = Memory(lab), time.monotonic()
        process = etcdlift(lab, command, lab.cluster_file, *words)
        memory.our_pid = process.pid
        memory.start()
        ended = process.wait()
        memory.over.set()
        output = (lab.folder / "output").read_text()
        if ended != status or (status and "--yes" not in output):
            print(output, file=sys.stderr)
            return f"{command} FAILED"
        return f"{command} {memory.ours:.0f} MB in {time.monotonic() - began:.0f} s"

    yield run("backup")
    backup = max((lab.folder / "state/backups").glob("2*")).name
    yield run("purge-v2", status=2)
    yield run("rollback", "--yes", "--discard-writes")
    yield run("restore", backup, "--yes")


def seconds_of(lab: Lab, *words: object) -> float:
    def once() -> float:
        began = time.monotonic()
        assert etcdlift(lab, *words).wait() == 0
        return time.monotonic() - began

    return statistics.median(once() for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, nargs="+", default=[10_000, 100_000, LARGEST])
    parser.add_argument("--runs", type=int, default=3, help="at 100,000 keys; other sizes get one")
    parser.add_argument("--only", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--steps", action="store_true", help="print each run's steps on stderr")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        with Lab.up(Path(folder, "small"), LabOptions(profile="openshift", tied_to_parent=True)) as lab:
            print(f"--help: {seconds_of(lab, '--help'):.2f} s;", end=" ")
            print(f"plan: {seconds_of(lab, 'plan', lab.cluster_file):.1f} s\n")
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
            others = way == "default" and keys == max(args.keys) and not turn
            runs[way].append(measure(lab, way, args.steps, then_others=others))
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
