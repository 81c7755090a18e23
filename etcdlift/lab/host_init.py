"""The first process of each lab host: runs supervisord, and kills every descendant when it ends.

SIGTERM ends the host. SIGUSR1 is a power cut that spares only supervisord.

One starter forks all hosts of a lab, since importing supervisor is most of what a host's start costs.
It is run as a script, so that it starts without importing etcdlift: OWNER PORT_GUARD PID_FILE...
The last two are numbers of open files.
"""

import contextlib
import ctypes
import gc
import os
import select
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import Any

from supervisor import events, poller, rpcinterface, supervisord  # noqa: F401  (once for all hosts)

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGCHLD}
_STATES = "run/states"
_SHORTEST_PAUSE = 0.003


def descendants() -> set[int]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(pid))
    found = list(children.get(os.getpid(), []))
    for parent in found:
        found += children.get(parent, [])
    return set(found)


def reap() -> set[int]:
    ended = set()
    with contextlib.suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.add(pid)
    return ended


def kill_descendants(spared: int | None = None) -> None:
    while remaining := descendants() - {spared}:
        for pid in remaining:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
        reap()


class PacedPoller(poller.Poller):  # type: ignore[misc]
    """Wakes supervisord when a service ends, and else ever more rarely while nothing happens.

    Left alone it sleeps a whole second before its first start, and often again after a stop.
    """

    def initialize(self) -> None:
        super().initialize()
        self.pause = _SHORTEST_PAUSE
        self.signals, sender = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(sender)
        self.register_readable(self.signals)

    def poll(self, timeout: float) -> tuple[list[int], list[int]]:
        readable, writable = super().poll(self.pause)
        if readable:
            self.pause = _SHORTEST_PAUSE
        else:
            if writable:  # while a caller waits for a stop, it would spin on that socket
                select.select(self.readables, [], [], min(self.pause, 0.05))
            self.pause = min(self.pause * 4, timeout)
        if self.signals in readable:
            readable.remove(self.signals)
            os.read(self.signals, 4096)
        return readable, writable


def publish(event: Any) -> None:
    """Keeps a file for each service that runs or was stopped, from which bin/supervisorctl tells that."""
    if isinstance(event, events.ProcessGroupRemovedEvent):
        withdraw(event.group)
    elif isinstance(event, events.ProcessStateEvent):
        service = event.process
        withdraw(service.config.name)
        if isinstance(event, events.ProcessStateRunningEvent):
            line = f"RUNNING {int(time.clock_gettime(time.CLOCK_BOOTTIME))} {service.pid}"
        elif isinstance(event, events.ProcessStateStoppedEvent):
            line = time.strftime("STOPPED - %b %d %I:%M %p")
        else:
            return
        with contextlib.suppress(OSError), open(f"{_STATES}/{service.config.name}", "w") as file:
            print(line, file=file)


def withdraw(service: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(f"{_STATES}/{service}")


def supervise() -> None:
    """Runs supervisord in this process."""
    notify = events.notify

    def publish_and_notify(event: object) -> None:  # supervisord forgets subscribers when it starts
        publish(event)
        notify(event)

    events.notify = publish_and_notify
    poller.Poller = PacedPoller
    supervisord.main(["-c", "etc/supervisord.conf"])


def enter(folder: Path) -> None:
    """Gives this process a session of its own, and the host's folder and log."""
    os.setsid()
    os.chdir(folder)
    with open("var/log/init.log", "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # whatever daemonizes itself stays in this tree
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGCHLD, 0, 0, 0)  # the starter's end wakes it


def run_host(starter: int, held_files: list[int]) -> None:
    """Runs as a lab host's first process, which ends all the others with it."""
    os.makedirs(_STATES, exist_ok=True)
    if not (supervisor := os.fork()):
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for held in held_files:
            os.close(held)
        supervise()
        return
    while supervisor not in reap() and (os.getppid() == starter or os.path.exists("run/detached")):
        received = signal.sigtimedwait(_SIGNALS, 5)
        if received and received.si_signo == signal.SIGUSR1:
            kill_descendants(spared=supervisor)
            open("run/powered-off", "w").close()
        elif received and received.si_signo != signal.SIGCHLD:
            break
    kill_descendants()
    shutil.rmtree(_STATES, ignore_errors=True)


def main(owner: int, port_guard: int, pid_files: list[int]) -> None:
    """Forks a host for each locked pid file, and lasts while the owner and any host do."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    gc.freeze()  # a collection in a host would copy the pages that it shares with the others
    starter = os.getpid()
    hosts = set()
    while pid_files:
        pid_file = pid_files.pop(0)
        if not (host := os.fork()):
            for another in pid_files:
                os.close(another)
            os.write(pid_file, b"%d" % os.getpid())
            enter(Path(f"/proc/self/fd/{pid_file}").readlink().parents[1])
            run_host(starter, [pid_file, port_guard])
            os._exit(0)  # Python's own clean-up would copy every page that it shares with the starter
        os.close(pid_file)
        hosts.add(host)
        os.read(0, 1)  # the others wait until the owner closes stdin
    os.close(port_guard)
    while hosts and os.getppid() == owner:
        received = signal.sigtimedwait(_SIGNALS, 0.5)
        if received and received.si_signo != signal.SIGCHLD:
            break
        hosts -= reap()
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), [int(number) for number in sys.argv[3:]])
