"""The clients' downtime in `rollback --keep-writes`, beside that of the move to v3 on the same lab.

python -m benchmarks.way_back [--keys 100000] [--changed 1000] [--runs 1] [--steps]
"""

import argparse
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import stock
from benchmarks.migration import downtime_seen, etcdlift, loaded_lab, reset
from etcdlift.lab.host import wait_for
from tests.harness.lab import Lab, LabHost

_PER_TRANSACTION = 100


def change_keys(lab: Lab, count: int) -> None:
    """Of each four, two are changed, one is created and one is deleted."""

    def request(number: int) -> str:
        key = f"/kubernetes.io/configmaps/{'new' if number % 4 == 2 else 'item'}-{5 * number + 1}"
        return f"del {key}" if number % 4 == 3 else f"put {key} {os.urandom(512).hex()}"

    for at in range(0, count, _PER_TRANSACTION):
        requests = map(request, range(at, min(count, at + _PER_TRANSACTION)))
        lab.etcdctl("txn", stdin="\n{}\n\n\n".format("\n".join(requests)).encode())


def downtime_back(host: LabHost) -> float:
    writes = host.writes()
    last_on_v3 = max(w.time for w in writes if w.api == 3)
    return min(w.time for w in writes if w.api == 2 and w.time > last_on_v3) - last_on_v3


def run(lab: Lab, api: int, show_steps: bool, *words: str) -> float:
    """Returns the seconds that the command took, once every master writes through that API."""
    began = time.monotonic()
    status = etcdlift(lab, words[0], lab.cluster_file, "--yes", *words[1:]).wait()
    total, output = time.monotonic() - began, (lab.folder / "output").read_text()
    if status:
        sys.exit(output)
    if show_steps:
        print(*re.findall(r"^(?:ok|no)  .*", output, re.MULTILINE), sep="\n", file=sys.stderr)
    wait_for(
        lambda: all(host.writes()[-1].api == api for host in lab.hosts), f"writes on v{api}", timeout=120
    )
    return total


def measure(lab: Lab, changed: int, show_steps: bool) -> tuple[float, float, float, float]:
    """Returns the downtime and the total time of the move, and then those of the way back."""
    reset(lab)
    total = run(lab, 3, show_steps, "upgrade", "--strategy", "online")
    forward = max(map(downtime_seen, lab.hosts))
    change_keys(lab, changed)
    total_back = run(lab, 2, show_steps, "rollback", "--keep-writes")
    back = max(map(downtime_back, lab.hosts))
    stock.stop_masters(lab)
    stock.stop_etcd(lab)
    return forward, total, back, total_back


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=100_000)
    parser.add_argument("--changed", type=int, default=1000, help="besides what the masters write")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--steps", action="store_true", help="print each run's steps on stderr")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, loaded_lab(Path(folder, "lab"), args.keys) as lab:
        runs = [measure(lab, args.changed, args.steps) for _ in range(args.runs)]
    forward, total, back, total_back = map(statistics.median, zip(*runs, strict=True))
    print("| Keys | Changed | Downtime to v3 | Downtime back | of that | Total to v3 | Total back |")
    print("|---" * 7 + "|")
    cells = [
        f"{forward:.1f} s",
        f"{back:.1f} s",
        f"{back / forward:.2f}",
        f"{total:.1f} s",
        f"{total_back:.1f} s",
    ]
    print(f"| {args.keys:,} | {args.changed:,} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
