"""Time, size and memory of an increment, beside a full backup of the same lab.

python -m benchmarks.increments [--keys 100000 1000000] [--runs 3] [--steps]
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.memory import time_process
from benchmarks.migration import CHANGED, LARGEST, etcdlift
from etcdlift.etcd.v3 import rpc
from etcdlift.lab import LabOptions
from etcdlift.operations.keyspace.pacing import in_batches
from tests.harness.engine import open_cluster
from tests.harness.lab import Lab


class Figures(NamedTuple):
    total: float  # the whole command, with the start of Python and of its own Prefect server
    steps: float
    size: float
    our_mb: float


def write(lab: Lab, numbers: Iterable[int], value_size: int, at_once: int) -> int:
    """Gives these keys new values that do not compress. Returns the bytes of the keys and values."""
    written = 0

    def transaction(batch: list[int]) -> Any:
        nonlocal written
        puts = [rpc.PutRequest(key=b"/registry/item-%d" % n, value=os.urandom(value_size)) for n in batch]
        written += sum(len(put.key) + len(put.value) for put in puts)
        return rpc.TxnRequest(success=[rpc.RequestOp(request_put=put) for put in puts])

    with open_cluster(lab.cluster_file) as cluster:
        for _ in cluster.members[0].api.v3.pipeline("Txn", map(transaction, in_batches(numbers, at_once)), 4):
            pass
    return written


def measure(lab: Lab, show_steps: bool, command: str, *flags: object) -> tuple[Figures, dict[str, Any]]:
    """Runs a command, and returns its figures and its result."""
    start = partial(etcdlift, lab, command, lab.cluster_file, *flags, "--json", "--verbose")
    total, peak, output = time_process(lab, start, show_steps)
    result = json.loads(output[output.rindex('{"ok"') :].partition("\n")[0])
    steps = sum(map(float, re.findall(r"\(([\d.]+) s\)$", output, re.MULTILINE)))
    size = (result.get("increment") or result.get("backup") or {}).get("bytes", 0)
    return Figures(total, steps, size, peak), result


def print_rows(lab: Lab, keys: int, runs: int, show_steps: bool) -> None:
    value_size = 100 if keys >= LARGEST else 1024
    write(lab, range(keys), value_size, 128)
    fulls = []
    increments = []
    for _ in range(runs):
        fulls.append(measure(lab, show_steps, "backup")[0])
        changed = write(lab, random.sample(range(keys), min(CHANGED, keys)), value_size, 1)
        figures, result = measure(lab, show_steps, "backup", "--incremental")
        if "increment" not in result:
            sys.exit(result["summary"])
        increments.append(figures)
    revision = result["increment"]["v3_revision"]
    restore, _ = measure(
        lab, show_steps, "restore", result["increment"]["base"], "--revision", revision, "-y"
    )
    full, increment = (
        Figures(*map(statistics.median, zip(*one, strict=True))) for one in (fulls, increments)
    )
    for name, own in (("full backup", full), ("increment", increment), ("restore --revision", restore)):
        cells = [f"{keys:,}", name, f"{own.total:.1f} s", f"{own.total / full.total:.2f}"]
        cells += [f"{own.steps:.1f} s", f"{own.steps / full.steps:.2f}"]
        cells += [f"{own.size / 1e6:.2f} MB", f"{own.size / full.size:.4f}"] if own.size else ["", ""]
        cells += [f"{own.size / changed:.2f}" if own is increment else "", f"{own.our_mb:.0f} MB"]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--keys", type=int, nargs="+", default=[100_000, LARGEST])
    parser.add_argument("--runs", type=int, default=3, help="at 100,000 keys; other sizes get one")
    parser.add_argument("--steps", action="store_true", help="print each run's steps on stderr")
    args, _ = parser.parse_known_args()  # `make bench` gives every benchmark the same flags
    print(
        "| Keys | Command | Total | of full | Steps | of full | Size | of full | of the changes | Our peak |"
    )
    print("|---" * 10 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for keys in args.keys:
            options = LabOptions(keys=0, heartbeat_ms=500, election_ms=2500, tied_to_parent=True)
            with Lab.up(Path(folder, str(keys)), options) as lab:
                print_rows(lab, keys, args.runs if keys == 100_000 else 1, args.steps)
            shutil.rmtree(lab.folder)


if __name__ == "__main__":
    main()
