"""What goes wrong during a command. Each strikes at one of the command's journalled changes."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from etcdlift.lab.host import wait_for
from tests.harness.processes import family
from tests.soak import lone_kills
from tests.soak.judge import Guilty

# For the others, the command is frozen.
SIGNALS = dict.fromkeys(("a kill", *lone_kills.KINDS), signal.SIGKILL) | {"a cancel": signal.SIGTERM}
TAKE_A_MEMBER = ("a member down", "a host down", "a reboot")


def has_reached(child):
    """Returns whether the command is frozen at its point. It may have ended before that."""

    def frozen():
        with suppress(FileNotFoundError, ProcessLookupError):
            return Path(f"/proc/{child.pid}/stat").read_text().rpartition(") ")[2][0] == "T"

    wait_for(lambda: frozen() or (child.folder / "status").exists(), "the point", timeout=240)
    return frozen()


@contextmanager
def _ssh_cut(host, second_run):
    for pid, words in family(host.pid("sshd")).items():
        if pid != host.pid("sshd") and words[0].startswith("sshd"):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    yield


@contextmanager
def _member_down(host, second_run):
    if pid := host.pid():
        for each in family(pid):
            os.kill(each, signal.SIGKILL)
    yield
    status = subprocess.run([host.supervisorctl, "status", host.etcd_service], capture_output=True, text=True)
    if "EXITED" in status.stdout:  # one that the command has stopped on purpose stays so
        host.start()


@contextmanager
def _host_down(host, second_run):
    host.power_off()
    yield
    host.power_on()


@contextmanager
def _reboot(host, second_run):
    host.power_off()
    time.sleep(0.3)  # for the supervisor to see that its programs have gone
    host.power_on()
    yield


@contextmanager
def _full_disk(host, second_run):
    with suppress(OSError), (host.state_dir / "filler").open("wb", buffering=0) as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(host.state_dir).free)
    yield
    (host.state_dir / "filler").unlink(missing_ok=True)


@contextmanager
def small_disk(host):
    """Puts the host's state directory on a file system that can be filled. It needs root."""
    host.state_dir.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=700m,mode=700", "disk", host.state_dir], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", host.state_dir], check=True)


@contextmanager
def _second_run(host, second_run):
    ran = second_run()
    if ran.status != 2 or "locked" not in ran.json["error"]:
        raise Guilty(f"a second run at once ended with {ran.status}: {ran.err}")
    yield


HARMS = {
    "SSH cut": _ssh_cut,
    "a member down": _member_down,
    "a host down": _host_down,
    "a reboot": _reboot,
    "a full disk": _full_disk,
    "a second run": _second_run,
}
