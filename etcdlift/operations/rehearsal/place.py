"""The folder that holds a copy. One rehearsal has it at a time, and it is deleted however that one ends."""

import fcntl
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from etcdlift.base import LiftError, Refused, Transient, keep_trying
from etcdlift.lab.binaries import NEEDS_EXTRA
from etcdlift.spec.cluster import ClusterSpec

_CLEANING = 20  # seconds that the cleaner of a killed rehearsal may still need
# Its stdin closes when this process ends, even by a kill. A host's pid file is locked while the host is up.
_CLEANER = """trap '' HUP INT TERM; read -r _
for pid_file in "$1"/hosts/*/run/init.pid; do test ! -e "$pid_file" || flock -s -w 60 "$pid_file" true; done
rm -rf -- "$1\""""


@contextmanager
def private_folder(spec: ClusterSpec) -> Iterator[Path]:
    """Yields an empty folder that only this user can enter. Raises Refused if no copy can run here."""
    _require_tools()
    folder = spec.local_dir.absolute() / ".rehearsal"
    with ExitStack() as stack:
        try:
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(f"{folder}.lock", os.O_WRONLY | os.O_CREAT, 0o600)
            stack.callback(os.close, lock)
            _acquire(lock, spec.name)
            shutil.rmtree(folder, ignore_errors=True)  # a power cut ends the cleaner too
            folder.mkdir(mode=0o700)
            cleaner = subprocess.Popen(
                ["sh", "-c", _CLEANER, "etcdlift-rehearsal-cleaner", folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock],
                start_new_session=True,
            )
            stack.callback(cleaner.communicate)
            yield folder
        except OSError as error:
            raise LiftError(
                f"could not work in {folder} on the control machine: {error.strerror or error}",
                advice="make it writable and free some space, or name another `state_dir`",
            ) from None


def _require_tools() -> None:
    if sys.platform != "linux" or not shutil.which("flock"):
        advice = "run it on a Linux machine or in a container that has util-linux"
        raise Refused("a copy runs only on Linux, with flock", advice=advice)
    if not importlib.util.find_spec("supervisor"):
        raise Refused("a copy runs under supervisor, which is not installed", advice=NEEDS_EXTRA)


def _acquire(lock: int, cluster: str) -> None:
    def attempt() -> None:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Transient("taken") from None

    try:
        keep_trying(attempt, _CLEANING)
    except Transient:
        what = f"another rehearsal of {cluster} is running on this machine"
        raise Refused(what, advice="wait for it, or stop it with Ctrl-C") from None
