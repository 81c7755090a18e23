"""Makes a run fail or end part of the way through. `killer` does so at a journalled change."""

import subprocess
import sys
from contextlib import contextmanager

from etcdlift.base import Stopped
from etcdlift.lab.host import wait_for
from tests.harness.processes import kill_with_watchdog


@contextmanager
def script_begins_with(path, line):
    whole = path.read_text()
    first, rest = whole.split("\n", 1)
    path.write_text(f"{first}\n{line}\n{rest}")
    try:
        yield
    finally:
        path.write_text(whole)


def kill_at(host, verb, *words):
    """Runs etcdlift, and kills it as it asks the host's supervisor to `verb`, which is then not done."""
    mark = host.root / "reached"
    hold = f'test "$1" != {verb} || {{ touch {mark}; while test -e {mark}; do sleep 0.1; done; exit 1; }}'
    with script_begins_with(host.supervisorctl, hold):
        run = subprocess.Popen([sys.executable, "-m", "etcdlift", *map(str, words), "--yes"])
        try:
            wait_for(lambda: mark.exists() or run.poll() is not None, f"a {verb} on {host.name}", 240)
        finally:
            if run.poll() is None:
                kill_with_watchdog(run.pid)
            run.wait()
        mark.unlink()


@contextmanager
def held_after(host, verb, service):
    """The host's supervisor does `verb`, and then does not answer. Yields a wait for that moment."""
    mark, script = host.root / "held", host.supervisorctl
    hold = f"touch {mark}; while test -e {mark}; do sleep 0.1; done; exit"
    with script_begins_with(
        script, f'test "$* $IN" != "{verb} {service} " || {{ IN=1 {script} "$@"; {hold}; }}'
    ):
        try:
            yield lambda: wait_for(mark.exists, f"the {verb} of {service}", 240)
        except BaseException:
            mark.unlink(missing_ok=True)
            raise
    mark.unlink()


def die(*_):
    raise Stopped("as if killed")
