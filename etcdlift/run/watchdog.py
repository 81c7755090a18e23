"""A process that waits beside a run, and calls a function if the run's process dies.

While it waits it has imported next to nothing. It has a session of its own, so Prefect's kill misses it.
"""

import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe


class Watchdog:
    def __init__(self, function: str) -> None:
        """Starts the process. `function` is written as module:name."""
        reading, self._pipe = Pipe(duplex=False)
        self._telling = threading.Lock()
        # It keeps our stdout, so that `serve`, a worker or a script counts the run as going on.
        with reading:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, function, str(os.getpid())],
                stdin=reading.fileno(),
                start_new_session=True,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self.pid = self._process.pid

    def tell(self, **arguments: object) -> None:
        """Sets arguments of the function. They go through a pipe, so they may hold secrets."""
        with self._telling, suppress(OSError):
            self._pipe.send({name: pickle.dumps(value) for name, value in arguments.items()})

    def dismiss(self) -> None:
        """Ends the process with no call."""
        self._process.kill()
        self._process.wait()
        self._pipe.close()

    def hand_over(self, *, wait: bool) -> None:
        """Has it call the function now."""
        with self._telling, suppress(OSError), self._pipe:
            self._pipe.send({})
        if wait:
            self._process.wait()


def _listen(parent: int) -> dict[str, bytes]:
    """Returns the arguments, once the parent has ended or has handed over."""
    arguments: dict[str, bytes] = {}
    pipe = Connection(os.dup(0), writable=False)
    # A process that the parent has forked may keep the pipe open.
    with suppress(EOFError, OSError):
        while os.getppid() == parent or pipe.poll():
            if pipe.poll(0.5):
                if not (told := pipe.recv()):
                    break
                arguments |= told
    return arguments


if __name__ == "__main__":
    for _number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(_number, lambda *_: None)  # a service manager sends these to all of a run's processes
    if _arguments := _listen(int(sys.argv[2])):
        pkgutil.resolve_name(sys.argv[1])(**{name: pickle.loads(value) for name, value in _arguments.items()})
    os._exit(0)  # at Python's own shutdown, Prefect waits minutes for a server that is gone
