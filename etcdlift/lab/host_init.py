"""The first process of a lab host: runs supervisord, and kills every descendant when it ends.

It is run as a script, in the host's folder, so that it starts without importing etcdlift.
SIGTERM ends the host. SIGUSR1 is a power cut that spares only supervisord.
"""

import contextlib
import ctypes
import os
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGCHLD}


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


def supervise() -> None:
    """Runs supervisord in this process."""
    from supervisor import poller, supervisord

    poll = poller.Poller.poll

    def paced_poll(self: object, timeout: float) -> object:
        # Left alone it sleeps a whole second before its first start, and often again after a stop.
        readable, writable = poll(self, min(timeout, 0.1))
        if writable and not readable:  # while a caller waits for a stop, it would spin on that socket
            time.sleep(0.003)
        return readable, writable

    poller.Poller.poll = paced_poll
    supervisord.main(["-c", "etc/supervisord.conf"])


def main(owner: int, held_files: list[int]) -> None:
    """Runs as a lab host's first process, which ends all the others with it."""
    # Whatever daemonizes itself in an SSH session stays in this process's tree.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    if not (supervisord := os.fork()):
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for held in held_files:
            os.close(held)
        supervise()
        return
    while supervisord not in reap() and (os.getppid() == owner or os.path.exists("run/detached")):
        received = signal.sigtimedwait(_SIGNALS, 0.5)
        if received and received.si_signo == signal.SIGUSR1:
            kill_descendants(spared=supervisord)
            open("run/powered-off", "w").close()
        elif received and received.si_signo != signal.SIGCHLD:
            break
    kill_descendants()


if __name__ == "__main__":
    main(int(sys.argv[1]), [int(number) for number in sys.argv[2:]])
