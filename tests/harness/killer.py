"""Runs commands in processes that can be signalled at an exact point. Nothing in the product knows of it.

A point is (change, occurrence, phase). "before" is once the journal says that the change begins, "during" is
after its first command on a host, and "after" is once it is made but before the journal says so. A number
stands for whichever point is reached as that one.

An outage also has the points ("outage KIND", occurrence, phase), as it enters each of its phases. "committed"
is just before the journal has the commit, and "saved" just after.
"""

import gc
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from etcdlift.lab.host import wait_for
from tests.harness.processes import is_running, kill_watchdog, kill_with_watchdog, watchdogs_of

ROOT = Path(__file__).parents[2]
_IMPORTED_LATE = (
    "anyio.streams.tls",
    "etcdlift.cli.main",
    "etcdlift.cli.running",
    "prefect.task_engine",
    "prefect.utilities.visualization",
)


class Child:
    def __init__(self, folder, pid):
        self.folder, self.pid = folder, pid

    def wait(self, expect=None):
        wait_for((self.folder / "status").exists, "the command to end", timeout=240)
        self.status = int((self.folder / "status").read_text())
        self.out, self.err = ((self.folder / name).read_text() for name in ("out", "err"))
        assert expect in (None, self.status), f"exit status {self.status}\n{self.err}\n{self.out}"
        return self

    def reached(self):
        """Waits for the point. With SIGSTOP, the command is frozen there until `go_on`."""
        wait_for(
            lambda: any((self.folder / n).exists() for n in ("reached", "status")), "the point", timeout=120
        )
        assert (self.folder / "reached").exists(), (self.folder / "err").read_text()
        wait_for(lambda: Path(f"/proc/{self.pid}/stat").read_text().rpartition(") ")[2][0] == "T", "a freeze")
        return self

    def rescued(self, timeout=240):
        """Waits for the end of the watchdog that a kill of the process alone has left."""
        for pid in json.loads((self.folder / "watchdogs").read_text()):
            wait_for(lambda pid=pid: not is_running(pid), "the watchdog to end", timeout=timeout)
        return self.wait()

    def go_on(self):
        os.kill(self.pid, signal.SIGCONT)
        return self

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def points(self):
        return [tuple(json.loads(line)) for line in (self.folder / "points").read_text().splitlines()]


class Killer:
    """Forks each command from one process, which has paid for Prefect's import."""

    def __init__(self, folder):
        self._folder, self._children = folder, []
        command = [sys.executable, "-m", "tests.harness.killer"]
        self._server = subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def start(self, *words, at=None, send=signal.SIGKILL, env=None, alone=False):
        """A kill takes the watchdog too, as a machine's death does, unless the process dies `alone`."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        order = {"words": [*map(str, words), "--json"], "at": at, "send": int(send), "env": env or {}}
        print(
            json.dumps(order | {"folder": str(folder), "alone": alone}), file=self._server.stdin, flush=True
        )
        self._children.append(Child(folder, int(self._server.stdout.readline())))
        return self._children[-1]

    def run(self, *words, expect=0, **options):
        return self.start(*words, **options).wait(expect)

    def kill(self, *words, at, **options):
        return self.run(*words, at=at, expect=-signal.SIGKILL, **options)

    def freeze(self, *words, at, **options):
        return self.start(*words, at=at, send=signal.SIGSTOP, **options).reached()

    def close(self):
        for child in self._children:
            if not (child.folder / "status").exists():
                kill_with_watchdog(child.pid)
        self._server.communicate()


def _instrument(order, folder):
    from etcdlift.hosts import Host
    from etcdlift.operations.backup.store import BackupStore
    from etcdlift.run.outage import Outage
    from etcdlift.run.run import Run

    seen, open_changes, real_change, real_command = Counter(), [], Run.change, Host.change

    real_enter, real_save, unsaved_commits = Outage.enter, Run.save, []
    numbers = itertools.count(1)

    def reach(*point):
        with (folder / "points").open("a") as log:
            print(json.dumps(point), file=log)
        if order["at"] in (list(point), next(numbers)):
            (folder / "reached").touch()
            if order["send"] == signal.SIGKILL and not order["alone"]:
                kill_watchdog(os.getpid())
            (folder / "watchdogs").write_text(json.dumps(watchdogs_of(os.getpid())))
            os.kill(os.getpid(), order["send"])

    def reach_phase(outage, phase):
        seen[outage.kind, phase] += 1
        reach(f"outage {outage.kind}", seen[outage.kind, phase], phase)

    def enter(self, phase):
        real_enter(self, phase)
        if phase == "committed":
            unsaved_commits.append(self)
        reach_phase(self, phase)

    def save(self):
        real_save(self)
        while unsaved_commits:
            reach_phase(unsaved_commits.pop(), "saved")

    @contextmanager
    def change(self, new):
        with real_change(self, new) as entry:
            label = f"copy {entry.key}" if entry.kind == "copy" else entry.kind
            seen[label] += 1
            name = [label, seen[label]]
            reach(*name, "before")
            if isinstance(entry, Outage) and entry.phase == "stopping":
                reach_phase(entry, "stopping")
            open_changes[:] = [name]
            yield entry
            open_changes.clear()
            reach(*name, "after")

    def command(self, script, what, **options):
        result = real_command(self, script, what, **options)
        if order["words"][0] in ("backup", "health") and "journal" not in what:  # they journal no change
            seen["command"] += 1
            reach("command", seen["command"], "after")
        with suppress(IndexError):
            if "journal" not in what:
                reach(*open_changes.pop(), "during")
        return result

    def put(self, manifest, folder):
        reach("store", 1, "before")
        real_put(self, manifest, folder)
        reach("store", 1, "after")

    if "--incremental" in order["words"]:  # it changes no host
        real_put, BackupStore.put = BackupStore.put, put
    Run.change, Host.change = change, command
    Run.save, Outage.enter = save, enter


def _child(order, folder):
    from etcdlift.cli.main import main

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT), number)
    os.environ.update(order["env"])
    tempfile.tempdir = str(folder) if len(str(folder)) < 70 else None
    if "PREFECT_API_URL" in order["env"]:  # it is to start a server of its own
        import prefect.context

        for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING"):
            del os.environ[name]
        prefect.context.GLOBAL_SETTINGS_CONTEXT = prefect.context.root_settings_context()
    _instrument(order, folder)
    return main(order["words"])


def _serve():
    import importlib
    import traceback

    importlib.import_module("etcdlift.cli.looking")
    importlib.import_module("etcdlift.flows.catalog").all_flows()
    for name in _IMPORTED_LATE:
        importlib.import_module(name)
    gc.freeze()  # or each child's collector would touch, and so copy, every page
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        order = json.loads(line)
        folder = Path(order["folder"])
        if os.fork():
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if pid := os.fork():  # this one waits, so that the server need not
            print(pid, flush=True)
            (folder / "ending").write_text(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
            (folder / "ending").rename(folder / "status")
            os._exit(0)
        try:
            status = _child(order, folder)
        except BaseException:
            status = 70
            traceback.print_exc()
        sys.stdout.flush()
        os._exit(status)


if __name__ == "__main__":
    _serve()
