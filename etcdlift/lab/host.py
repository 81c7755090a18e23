"""One lab host: where its files are, and how it and its services start and stop."""

import fcntl
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from etcdlift.base import LiftError, Refused

ADDRESS = "127.0.0.1"
PORTS_PER_HOST = 3
NODE_SERVICE = "origin-node"
Role = Literal["member", "spare", "embedded", "external"]  # external: where an embedded etcd is to move
T = TypeVar("T")


@dataclass(unsafe_hash=True)
class LabHost:
    """A folder that stands for a host's /, with three ports in a row: SSH, client and peer."""

    name: str
    root: Path
    role: Role
    scheme: str
    ssh_port: int
    master_services: tuple[str, ...] = ()  # in starting order; the first one writes

    def __post_init__(self) -> None:
        embedded = self.role == "embedded"
        self.client_port = self.ssh_port + 1
        self.peer_port = self.ssh_port + 2
        self.client_url = f"{self.scheme}://{ADDRESS}:{self.client_port}"
        self.peer_url = f"{self.scheme}://{ADDRESS}:{self.peer_port}"
        self.etcd_service = self.master_services[0] if embedded else "etcd"
        self.binary = self.root / "bin/etcd"
        self.supervisorctl = self.root / "bin/supervisorctl"
        self.etcd_config = self.root / "etc/etcd/etcd.conf"
        self.data_dir = self.root / "var/lib" / ("origin/openshift.local.etcd" if embedded else "etcd")
        self.state_dir = self.root / "var/lib/etcdlift"
        self.master_config = self.root / "etc/origin/master/master-config.yaml"
        self.node_config = self.root / "etc/origin/node/node-config.yaml"
        self.sysconfig_dir = self.root / "etc/sysconfig"
        self.write_log = self.root / "var/log/acknowledged.jsonl"  # the stand-in master's acknowledged writes
        self.pid_file = self.root / "run/init.pid"

    def launcher(self, service: str) -> Path:
        """Returns the path of the shell script that supervisord runs for a service."""
        return self.root / "etc/services" / service

    def log(self, service: str = "etcd") -> str:
        path = self.root / "var/log" / f"{service}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def start(self, service: str | None = None) -> None:
        """Starts a service, by default etcd, without waiting for it to answer."""
        self._supervise("start", service or self.etcd_service)

    def stop(self, service: str | None = None) -> None:
        self._supervise("stop", service or self.etcd_service)

    def pid(self, service: str | None = None) -> int | None:
        """Returns None while the service is not running."""
        words = self._supervise("status", service or self.etcd_service, allowed=(0, 3)).split()
        return int(words[3].rstrip(",")) if words[1] == "RUNNING" else None

    @property
    def booted(self) -> bool:
        """Whether the pid file is locked, since a recorded pid may by now be another process's."""
        try:
            with open(self.pid_file) as pid_file:
                fcntl.flock(pid_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def send_signal(self, number: int) -> bool:
        """Signals the host's first process, host_init.py. Returns False if the host is down."""
        wait_for(lambda: not self.booted or self.pid_file.read_text(), f"{self.name} to boot")
        with suppress(ProcessLookupError):
            if self.booted:
                os.kill(int(self.pid_file.read_text()), number)
                return True
        return False

    def _supervise(self, *words: str, allowed: tuple[int, ...] = (0,)) -> str:
        if not self.booted:
            raise Refused("the lab is down", host=self.name, advice="make a new one with `etcdlift lab up`")
        done = subprocess.run([self.supervisorctl, *words], capture_output=True, text=True)
        if done.returncode not in allowed:
            said = (done.stdout + done.stderr).strip()
            raise LiftError(f"supervisorctl {' '.join(words)} failed: {said}", host=self.name)
        return done.stdout


@contextmanager
def booting(hosts: Sequence[LabHost], port_guard: int) -> Iterator[None]:
    """Boots the first host at once, and the others when the block ends.

    They keep the socket `port_guard` open, to reserve the ports.
    """
    script = Path(__file__).with_name("host_init.py")
    held = [port_guard]
    with ExitStack() as files:
        for host in hosts:
            pid_file = files.enter_context(open(host.pid_file, "w"))
            fcntl.flock(pid_file, fcntl.LOCK_EX)  # inherited, and so held for as long as the host is up
            held.append(pid_file.fileno())
        log = files.enter_context(open(hosts[0].root / "var/log/init.log", "ab"))
        starter = subprocess.Popen(
            [sys.executable, "-P", script, *map(str, [os.getpid(), *held])],
            cwd="/",
            env={name: value for name, value in os.environ.items() if not name.startswith("ETCD")},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=held,
            start_new_session=True,
        )
    threading.Thread(target=starter.wait, daemon=True).start()
    assert starter.stdin
    with starter.stdin:
        yield


def wait_for(condition: Callable[[], T], what: str, timeout: float = 90, pause: float = 0.02) -> T:
    """Returns the first true result of `condition`. Raises LiftError if there is none in time."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise LiftError(f"gave up waiting for {what} after {timeout:g} s")
        time.sleep(pause)
        if pause < 0.2:
            pause *= 1.2
    return result
