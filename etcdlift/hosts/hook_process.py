"""Runs an operator's command, here or on a host, so that it never outlives the wait for it.

The command arrives on standard input, which keeps it out of the process list. That input then stays open.
When it closes, by a timeout, a cancel or our own death, the command's process group is killed.
"""

import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from shlex import quote

from etcdlift.hosts.host import LINK_ERRORS, Host, send_all

_TO_DIE = 10  # seconds
_WRAPPER = """exec >/dev/null 2>&1 3<&0
IFS= read -r line || exit 125
(trap 'kill -s KILL 0' TERM HUP; read -r rest <&3; kill -s KILL 0) &
(eval "$(printf %b "$line")") </dev/null 3<&-
status=$?; kill -s KILL $!; exit $status"""


def as_input(command: str, facts: Mapping[str, str]) -> bytes:
    """Returns the one line from which the wrapper takes the command and its variables."""
    exports = "".join(f"export {name}={quote(value)}\n" for name, value in facts.items())
    script = (exports + command).replace("\\", "\\\\").replace("\n", "\\n")
    return f"{script}\n".encode(errors="replace")


def run_here(
    line: bytes, timeout: float, tick: Callable[[], None], folder: str | None, environment: Mapping[str, str]
) -> int | None:
    """Returns the exit status, or None after the timeout. `tick` may end the command by raising."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _WRAPPER],
        stdin=subprocess.PIPE,
        cwd=folder,
        env=environment,
        start_new_session=True,
    ) as process:
        assert process.stdin
        process.stdin.write(line)
        process.stdin.flush()
        _wait(lambda: process.poll() is not None, timeout, tick)
        return process.poll()


def run_on(host: Host, line: bytes, timeout: float, tick: Callable[[], None]) -> int | None:
    """Does the same on a host. Raises Unreachable if the connection fails."""
    # The host's own limit makes the process group, and ends it if the connection hangs.
    with host.open(_WRAPPER, "run a hook", timeout + _TO_DIE) as channel:
        try:
            send_all(channel, line)
            if not _wait(channel.exit_status_ready, timeout, tick):
                return None
            if (status := channel.recv_exit_status()) == -1:
                raise EOFError("the command was killed, or the connection closed")
            return status
        finally:
            with suppress(*LINK_ERRORS):
                channel.shutdown_write()
            _wait(channel.exit_status_ready, _TO_DIE, lambda: None)


def _wait(has_ended: Callable[[], bool], timeout: float, tick: Callable[[], None]) -> bool:
    deadline = time.monotonic() + timeout
    while not has_ended():
        if time.monotonic() > deadline:
            return False
        tick()
        time.sleep(0.02)
    return True
