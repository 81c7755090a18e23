"""`survey` beside one `status` for each cluster, and how `plan` and `config --apply` grow with the nodes.

python -m benchmarks.fleet [--clusters 40] [--nodes 10 200]
"""

import argparse
import shlex
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.memory import Memory
from benchmarks.migration import etcdlift
from etcdlift.lab import LabOptions
from tests.harness.cluster_file import configure, editing
from tests.harness.lab import Lab

TIMEOUT = 15  # the default of ssh.connect_timeout


def timed(lab: Lab, *words: object, expect: int = 0) -> tuple[float, float]:
    """Runs a command, and returns its seconds and its peak memory in MB."""
    memory = Memory(lab)
    began = time.monotonic()
    process = etcdlift(lab, *words)
    memory.our_pid = process.pid
    memory.start()
    status = process.wait()
    seconds = time.monotonic() - began
    memory.over.set()
    if status != expect:
        sys.exit((lab.folder / "output").read_text())
    return seconds, memory.ours


def print_survey(folder: Path, count: int) -> None:
    files = folder / "clusters"
    files.mkdir()
    options = LabOptions(members=1, heartbeat_ms=500, election_ms=2500, tied_to_parent=True)
    with ExitStack() as stack:
        labs = [stack.enter_context(Lab.up(folder / f"lab{number}", options)) for number in range(count)]
        for number, lab in enumerate(labs):
            configure(lab, files / f"c{number:03}.yaml", name=f"c{number}")
        statuses = [timed(lab, "status", lab.cluster_file) for lab in labs]
        each_alone = sum(seconds for seconds, _ in statuses)
        rows = {f"{count} runs of `status`": (each_alone, max(peak for _, peak in statuses))}
        rows["`survey`"] = timed(labs[0], "survey", files)
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        with editing(labs[-1], files / f"c{count - 1:03}.yaml") as document:
            document["etcd"]["hosts"][0]["ssh"]["port"] = silent.getsockname()[1]
        rows[f"`survey`, if the last host is silent for its {TIMEOUT} s"] = timed(
            labs[0], "survey", files, expect=3
        )
    print("| Command | Total | of the first | Our peak |\n|---|---|---|---|")
    for name, (seconds, peak) in rows.items():
        print(f"| {name} | {seconds:.1f} s | {seconds / each_alone:.2f} | {peak:.0f} MB |", flush=True)


def add_nodes(lab: Lab, count: int) -> None:
    """Each has its own connection, config and state. They share one sshd, and a file is each service."""
    with editing(lab) as document:
        (first,) = document["nodes"]["hosts"]
        document["nodes"]["hosts"] = []
        for number in range(count):
            root = lab.folder / f"node{number}"
            root.mkdir()
            (root / "node-config.yaml").write_text(f"kind: NodeConfig\nnodeName: node{number}\n")
            (root / "running").touch()
            mark = shlex.quote(str(root / "running"))
            manager = {
                "kind": "commands",
                "start": f"touch {mark}",
                "stop": f"rm -f {mark}",
                "status": f"test -e {mark}",
            }
            own = {
                "name": f"node{number}",
                "config": str(root / "node-config.yaml"),
                "state_dir": str(root / "state"),
            }
            document["nodes"]["hosts"].append(
                {**first, **own, "ssh": dict(first["ssh"]), "service_manager": manager}
            )


def print_nodes(folder: Path, counts: list[int]) -> None:
    print("\n| Nodes | `plan` | Our peak | `config --apply` | Our peak |\n|---|---|---|---|---|")
    for count in counts:
        options = LabOptions(members=1, profile="openshift", writer_rate=1, tied_to_parent=True)
        with Lab.up(folder / f"nodes{count}", options) as lab:
            add_nodes(lab, count)
            figures = [
                timed(lab, "plan", lab.cluster_file),
                timed(lab, "config", lab.cluster_file, "--apply", "-y"),
            ]
            timed(lab, "config", lab.cluster_file)  # which fails if any drift is left
        print(
            f"| {count} |", *(f"{seconds:.1f} s | {peak:.0f} MB |" for seconds, peak in figures), flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--clusters", type=int, default=40)
    parser.add_argument("--nodes", type=int, nargs="*", default=[10, 200])
    args, _ = parser.parse_known_args()  # `make bench` gives every benchmark the same flags
    with tempfile.TemporaryDirectory() as folder:
        if args.clusters:
            print_survey(Path(folder), args.clusters)
        print_nodes(Path(folder), args.nodes)


if __name__ == "__main__":
    main()
