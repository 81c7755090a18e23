"""Watches the peak memory of the processes in a benchmark."""

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import Popen

from tests.harness.lab import Lab


class Memory(threading.Thread):
    """The peak resident memory of our process, and of the largest etcd or etcdctl on the lab's hosts."""

    def __init__(self, lab: Lab) -> None:
        super().__init__(daemon=True)
        self.lab = lab
        self.our_pid = 0
        self.ours = self.etcd = 0.0
        self.over = threading.Event()

    def run(self) -> None:
        while not self.over.wait(0.5):
            for process in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError, TypeError):
                    if int(process.name) == self.our_pid:
                        self.ours = _peak_mb(process)
                    elif os.readlink(process / "exe").startswith(str(self.lab.folder)):
                        self.etcd = max(self.etcd, _peak_mb(process))


def time_process(lab: Lab, start: Callable[[], "Popen[bytes]"], show_steps: bool) -> tuple[float, float, str]:
    """Returns the seconds, the peak in MB and the output of a process. Exits if it fails."""
    memory = Memory(lab)
    began = time.monotonic()
    process = start()
    memory.our_pid = process.pid
    memory.start()
    status = process.wait()
    seconds = time.monotonic() - began
    memory.over.set()
    output = (lab.folder / "output").read_text()
    if status:
        sys.exit(output)
    if show_steps:
        print(*re.findall(r"^ok  .*", output, re.MULTILINE), sep="\n", file=sys.stderr)
    return seconds, memory.ours, output


def _peak_mb(process: Path) -> float:
    return int(re.search(r"VmHWM:\s+(\d+)", (process / "status").read_text())[1]) * 1024 / 1e6
