"""One run per cluster: a file on a majority of the etcd hosts, whose age is the heartbeat.

Each change on a host runs under a shared flock on `guard`, and only if the file still names its run. Taking
the lock needs that flock exclusively, so it waits for whatever a killed run left running.
"""

import getpass
import os
import secrets
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Self

from pydantic import BaseModel, ValidationError

from etcdlift.base import LiftError, Refused, Stopped, Transient, attempt_each
from etcdlift.errors import Locked
from etcdlift.hosts import Host
from etcdlift.hosts.host import LOCK_LOST

_AGE = "$(( $(date +%s) - $(stat -c %Y lock) ))"
_TAKEN = 98
IF_MAJORITY_IS_LOST = (
    "if a majority is lost for good, `etcdlift status` shows the survivors, "
    "and `etcdlift recover CLUSTER --from HOST` goes on from one"
)


class Holder(BaseModel):
    """The content of the lock file."""

    format: int = 2
    token: str
    name: str
    flow: str
    since: float
    timeout: float
    machine: str  # empty where processes cannot be told apart for certain
    pid: int
    pid_started: str
    watchdog: int = 0  # the process that takes the lock over if this one dies
    watchdog_started: str = ""
    is_watchdog: bool = False  # it has done so

    @classmethod
    def this_process(cls, flow: str, timeout: float, watchdog: int = 0, is_watchdog: bool = False) -> Self:
        return cls(
            token=secrets.token_hex(16),
            name=this_user(),
            flow=flow,
            since=time.time(),
            timeout=timeout,
            machine=_machine(),
            pid=os.getpid(),
            pid_started=_started(os.getpid()),
            watchdog=watchdog,
            watchdog_started=_started(watchdog),
            is_watchdog=is_watchdog,
        )

    @property
    def dead(self) -> bool:
        """Whether its lock is free to take. For its own watchdog it is."""
        if self._watchdog_lives:
            return self.watchdog == os.getpid()
        return self._has_ended

    @property
    def is_rescued(self) -> bool:
        """Whether the run has died, and its watchdog is at work."""
        return self.is_watchdog or (self._has_ended and self._watchdog_lives)

    @property
    def _is_here(self) -> bool:
        return bool(self.machine) and self.machine == _machine()

    @property
    def _has_ended(self) -> bool:
        return self._is_here and _started(self.pid) != self.pid_started

    @property
    def _watchdog_lives(self) -> bool:
        return self._is_here and _started(self.watchdog) == self.watchdog_started != ""

    def __str__(self) -> str:
        since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(self.since))
        who = f"`{self.flow}` by {self.name} (process {self.pid}) since {since}"
        return f"the watchdog of a run that has died, {who}" if self.is_rescued else who


def this_user() -> str:
    """Returns USER@MACHINE. Under sudo that is the user who called it."""
    user = str(os.getuid())
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    return f"{os.environ.get('SUDO_USER') or user}@{socket.gethostname()}"


def _machine() -> str:
    """Identifies this boot, PID namespace and user. /proc may hide other users' processes."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')} {os.getuid()} {socket.gethostname()}"
    except OSError:
        return ""


def _started(pid: int) -> str:
    """Returns a process's start time, which tells it from a later one with that pid. Empty if it ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return ""
    return "" if not fields or fields[0] == "Z" else fields[19]


def live_holder(host: Host) -> Holder | None:
    """Returns the run that holds the lock on this host, unless it has died or its lock has lapsed."""
    return _look(host)[0]


def _look(host: Host) -> tuple[Holder | None, str]:
    """Returns the live holder, if any, and a shell test of whether the lock is still free to take."""
    script = f"cd {quote(host.spec.state_dir)} 2>/dev/null && test -s lock || exit 0; echo {_AGE}; cat lock"
    age, _, content = host.run(script, "read the lock", timeout=30).text.partition("\n")
    try:
        holder = Holder.model_validate_json(content)
    except ValidationError:
        return None, "! grep -qs '}$' lock"
    same = f"test ! -e lock || grep -qF {quote(holder.token)} lock"
    if holder.dead:
        return None, same
    if int(age or 0) > holder.timeout:
        return None, f"{same} && {{ test ! -e lock || test {_AGE} -ge {int(holder.timeout)}; }}"
    return holder, "false"


class ClusterLock:
    def __init__(self, hosts: Sequence[Host], holder: Holder) -> None:
        self._hosts = sorted(hosts, key=lambda host: host.name)
        self._majority = len(hosts) // 2 + 1
        self._holder = holder
        self._names_this_run = f"grep -qsF {holder.token} lock"
        self._confirmed: dict[Host, float] = {}  # when each host last named this run
        self._lost: set[Host] = set()
        self._released = threading.Event()

    def acquire(self) -> None:
        """Raises Locked if it is held. Hosts are taken in name order, so that one of two runs wins all."""
        errors = []
        try:
            for host, seen in zip(self._hosts, attempt_each(_look, self._hosts), strict=True):
                try:
                    if isinstance(seen, LiftError):
                        raise seen
                    self._take_if_free(host, *seen)
                except Locked:
                    raise
                except LiftError as error:
                    errors.append(error)
            if len(self._confirmed) < self._majority:
                raise self._no_majority(errors)
        except BaseException:
            self.release()
            raise
        for host in self._hosts:
            threading.Thread(target=self._keep_renewing, args=[host], daemon=True).start()

    def check(self) -> None:
        """Raises unless the lock is certain to be this run's for a while yet."""
        if not self._recently_renewed():
            attempt_each(self._renew, [host for host in self._hosts if host in self._confirmed])
        outvoted = len(self._hosts) - len(self._lost) < self._majority
        if outvoted or (self._lost and not self._recently_renewed()):
            raise Stopped(
                "another run has taken the cluster's lock",
                state="the other run is in charge now",
                advice="see `etcdlift status`",
            )
        if not self._recently_renewed():
            raise Transient("could not renew the lock on a majority of the etcd hosts")

    def guard(self, host: Host, script: str) -> str:
        """Returns the script, wrapped so that it runs only while the host's lock file names this run."""
        self.check()
        if host not in self._confirmed:  # not an etcd host, or it was down; holding a majority is enough
            self._take(host, "true")
            if host not in self._hosts:  # it may become an etcd host, on which the next run looks
                threading.Thread(target=self._keep_renewing, args=[host], daemon=True).start()
        folder = quote(host.spec.state_dir)
        guarded = f"""lock_line=; {{ read -r lock_line < {folder}/lock; }} 2>/dev/null
case $lock_line in *{self._holder.token}*) ;; *) exit {LOCK_LOST};; esac
{script}"""
        return f"exec flock -o -s {folder}/guard sh -c {quote(guarded)}"

    def release(self) -> None:
        self._released.set()

        def remove(host: Host) -> None:
            folder = quote(host.spec.state_dir)
            script = f"cd {folder} && flock -s guard sh -c '{self._names_this_run} && rm lock'"
            host.run(script, "release the lock", check=False, timeout=10)

        attempt_each(remove, list(self._confirmed))

    def _take_if_free(self, host: Host, holder: Holder | None, unchanged: str) -> None:
        for _ in range(3):
            if holder:
                advice = f"wait for that run; if it is dead, its lock lapses within {holder.timeout:g} s"
                refusal = Locked(f"the cluster is locked: {holder}", advice=advice)
                refusal.by_watchdog = holder.is_rescued
                raise refusal
            if self._take(host, unchanged):
                return
            holder, unchanged = _look(host)
        raise Transient("the lock keeps changing hands", host=host.name)

    def _take(self, host: Host, condition: str) -> bool:
        began = time.time()
        folder = quote(host.spec.state_dir)
        write = f"{{ {condition}; }} || exit {_TAKEN}; umask 077; cat > lock.new && mv lock.new lock"
        script = (
            f"mkdir -p -m 700 {folder} && cd {folder} || exit 1; {{ {condition}; }} || exit {_TAKEN}; "
            f"exec flock -x guard sh -c {quote(write)}"
        )
        content = self._holder.model_dump_json().encode() + b"\n"
        result = host.run(script, "take the lock", stdin=content, check=False)
        if result.status not in (0, _TAKEN):
            advice = "make the host's `state_dir` writable for the SSH account, and free some space there"
            raise LiftError(f"could not take the lock: {result.stderr}", host=host.name, advice=advice)
        if result.ok:
            self._confirmed[host] = began
        return result.ok

    def _no_majority(self, errors: list[LiftError]) -> LiftError:
        if len(self._hosts) == 1:
            return errors[0]
        return Refused(
            f"the lock needs {self._majority} of the {len(self._hosts)} etcd hosts:\n"
            + "\n".join(error.headline for error in errors),
            advice=f"{errors[0].advice or 'bring back enough of those hosts'}; {IF_MAJORITY_IS_LOST}",
        )

    def _recently_renewed(self) -> bool:
        # The wall clock, since the monotonic one stands still while a laptop sleeps.
        cutoff = time.time() - self._holder.timeout / 2
        held = [host for host in self._hosts if host not in self._lost]
        return sum(self._confirmed.get(host, 0) > cutoff for host in held) >= self._majority

    def _keep_renewing(self, host: Host) -> None:
        while not self._released.wait(self._holder.timeout / 6):
            with suppress(LiftError):
                if host in self._confirmed:
                    self._renew(host)

    def _renew(self, host: Host) -> None:
        began = time.time()
        renew = f"{self._names_this_run} || exit {_TAKEN}; touch -c lock"
        script = f"cd {quote(host.spec.state_dir)} && exec flock -s guard sh -c {quote(renew)}"
        result = host.run(script, "renew the lock", check=False, timeout=30)
        if result.ok:
            self._confirmed[host] = began
        elif result.status == _TAKEN:
            self._lost.add(host)
