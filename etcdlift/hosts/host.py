"""Commands on one host. Fabric logs in; raw paramiko channels carry the bytes."""

import copy
import selectors
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from shlex import quote
from typing import Any

import paramiko

from etcdlift.base import LiftError, Refused, Stopped, Transient, Unreachable
from etcdlift.hosts.login import log_in, log_out, raise_if_own_disk
from etcdlift.hosts.transport import output_has_ended
from etcdlift.spec.credentials import SshSecrets, reveal
from etcdlift.spec.hosts import HostSpec

CHUNK = 1 << 20
LOCK_LOST = 97  # the exit status of a change whose run no longer holds the lock
_WINDOW = 8 << 20  # large enough that a slow round trip does not limit a transfer
_SESSIONS = 8  # and a spare one; sshd allows ten
_STARTED = b"etcdlift-started\n"
_PROMPT = b"etcdlift-sudo-prompt"
_TIMED_OUT = 124
LINK_ERRORS = (paramiko.SSHException, OSError, EOFError)

Stdin = bytes | Iterable[bytes]


class WouldChange(Exception):
    """A dry run has come to its plan, or to its first change. It is no failure, so no step handles it."""


@dataclass(frozen=True)
class Result:
    """How a script ended, and what it printed."""

    status: int
    stdout: bytes
    stderr: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace").strip()

    @property
    def cause(self) -> str:
        """What the script said of its failure, or else its exit status."""
        return self.stderr or f"exit status {self.status}"


class Host:
    """Safe to use from several threads. It logs in when first used, and again after a drop.

    Scripts run under POSIX `sh`, as root unless sudo is off. Quote whatever goes into one.
    `what` completes the sentence "could not ..." in the error.
    """

    def __init__(self, spec: HostSpec, secrets: SshSecrets | None = None) -> None:
        self.spec = spec
        self.name = spec.name
        # Set while a run holds the cluster's lock. It wraps a script so that it runs only for that run.
        self.guard: Callable[[Host, str], str] | None = None
        self.is_read_only = False  # in a dry run, which has no lock
        self.logs_in_once = False  # so that a host which never answers costs only one timeout
        self._failed_login: LiftError | None = None
        self._secrets = secrets or SshSecrets.from_environment()
        self._connections: list[Any] = []
        self._sudo_refused = False  # a wrong password is sent once only, since more may lock the account
        self._login = threading.Lock()
        self._sessions = threading.BoundedSemaphore(_SESSIONS)
        self._opener = ThreadPoolExecutor(1)
        self._spare: deque[Future[paramiko.Channel]] = deque()

    def close(self) -> None:
        log_out(self._connections)

    def run(
        self, script: str, what: str, *, stdin: Stdin = b"", check: bool = True, timeout: float | None = None
    ) -> Result:
        """Runs a script that changes nothing."""
        limit = timeout or self.spec.ssh.command_timeout
        with self.open(script, what, limit) as channel:
            output: list[bytes] = []
            self._send(channel, stdin, output)
            output += iter(lambda: channel.recv(CHUNK), b"")
            result = self._finish(channel, b"".join(output), what, limit)
        return self._checked(result, what) if check else result

    def change(
        self, script: str, what: str, *, stdin: Stdin = b"", check: bool = True, timeout: float | None = None
    ) -> Result:
        """Runs a script that changes the host. Only a run that holds the lock can."""
        self.require_writable()
        if self.guard is None:
            raise LiftError(f"refused to {what} without holding the cluster's lock", host=self.name)
        result = self.run(self.guard(self, script), what, stdin=stdin, check=False, timeout=timeout)
        if result.status == LOCK_LOST:
            raise Stopped(f"did not {what}: another run has taken the cluster's lock", host=self.name)
        return self._checked(result, what) if check else result

    def require_writable(self) -> None:
        """Ends a dry run. Call it before whatever changes the host, or an etcd that is reached through it."""
        if self.is_read_only:
            raise WouldChange

    def for_scratch(self) -> "Host":
        """Returns the host as a scratch etcd needs it. A dry run may write to that one's own folder."""
        return self.unguarded() if self.is_read_only else self

    def unguarded(self) -> "Host":
        """Returns the host for changes that need no lock, since nothing of the cluster depends on them."""
        self._transport()
        twin = copy.copy(self)
        twin.is_read_only = False
        twin.guard = lambda _, script: script
        return twin

    def stream(self, script: str, what: str) -> Iterator[bytes]:
        """Yields a read-only script's output in pieces. Closing the iterator ends the script."""
        limit = self.spec.ssh.command_timeout
        with self.open(script, what, limit) as channel:
            channel.shutdown_write()
            yield from iter(lambda: channel.recv(CHUNK), b"")
            self._checked(self._finish(channel, b"", what, limit), what)

    def ping(self) -> float:
        """Returns the seconds that sshd takes to answer."""
        transport = self._transport()
        began = time.monotonic()
        with suppress(*LINK_ERRORS):
            transport.global_request("keepalive@openssh.com")
        return time.monotonic() - began

    def dial(self, address: str, port: int) -> paramiko.Channel:
        """Opens a TCP connection from the host."""
        return self._transport().open_channel(
            "direct-tcpip", (address, port), ("127.0.0.1", 0), _WINDOW, timeout=self.spec.ssh.connect_timeout
        )

    @contextmanager
    def open(self, script: str, what: str, limit: float | None) -> Iterator[paramiko.Channel]:
        """Starts a script, and yields its channel once it has got past sudo."""
        command = f"sh -c {quote(f'echo {_STARTED.decode().strip()}; export LC_ALL=C; {script}')}"
        if limit:
            command = f"timeout -k 5 {limit:g} {command}"  # on the host, so that nothing is left running
        with self._sessions:
            try:
                channel = self._open_session()
                try:
                    channel.settimeout(limit + 15 if limit else limit)
                    channel.exec_command(self._elevated(command))
                    self._await_start(channel)
                    yield channel
                finally:
                    with suppress(*LINK_ERRORS):
                        channel.close()
            except LINK_ERRORS as error:
                raise_if_own_disk(error)
                if getattr(error, "filename", None):  # a local file's fault, not the link's
                    raise
                self.close()
                cause = error or type(error).__name__
                raise Unreachable(
                    f"could not {what}: SSH failed ({cause})",
                    host=self.name,
                    advice="check the host and its sshd, then run the command again",
                ) from None

    def _open_session(self) -> paramiko.Channel:
        """Opens a session, with retries: a busy sshd briefly counts sessions that we have closed.

        The next one is opened meanwhile, which saves a command half of its round trips.
        """
        transport = self._transport()
        timeout = self.spec.ssh.connect_timeout
        deadline = time.monotonic() + timeout
        while True:
            try:
                channel = self._take_spare() or transport.open_session(_WINDOW, timeout=timeout)
                break
            except paramiko.SSHException:
                if not transport.is_active() or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        with self._login:
            if not self._spare:
                self._spare.append(self._opener.submit(transport.open_session, _WINDOW, timeout=timeout))
        return channel

    def _take_spare(self) -> paramiko.Channel | None:
        with suppress(IndexError, *LINK_ERRORS):
            if not (channel := self._spare.pop().result()).closed:
                return channel
        return None

    def _transport(self) -> paramiko.Transport:
        with self._login:
            if not (self._connections and self._connections[-1].is_connected):
                log_out(self._connections)
                self._connections = self._log_in()
            transport: paramiko.Transport = self._connections[-1].client.get_transport()
            return transport

    def _log_in(self) -> list[Any]:
        if self._failed_login:
            raise self._failed_login
        try:
            return log_in(self.spec, self._secrets)
        except LiftError as error:
            if self.logs_in_once:
                self._failed_login = error
            raise

    def _elevated(self, command: str) -> str:
        sudo = self.spec.ssh.sudo
        if sudo is None:
            sudo = self._connections[-1].user != "root"
        return f"sudo -S -p {_PROMPT.decode()} -- {command}" if sudo else command

    def _await_start(self, channel: paramiko.Channel) -> None:
        """Skips what a login script prints. The password goes out only in answer to sudo's prompt."""
        stdout = stderr = b""
        answered = 0
        with selectors.DefaultSelector() as selector:
            selector.register(channel, selectors.EVENT_READ)
            while not stdout.endswith(_STARTED):
                if channel.recv_ready():
                    wanted = next(n for n in range(1, len(_STARTED) + 1) if _may_end(stdout, n))
                    stdout += channel.recv(wanted)
                elif channel.recv_stderr_ready():
                    stderr += channel.recv_stderr(CHUNK)
                    if stderr.count(_PROMPT) > answered:
                        channel.sendall(self._sudo_password(answered))
                        answered += 1
                elif output_has_ended(channel):
                    if not (channel.recv_ready() or channel.recv_stderr_ready()):
                        raise self._not_started(channel, stderr + stdout)
                elif not selector.select(self.spec.ssh.connect_timeout * 2):
                    raise TimeoutError("the command did not start")

    def _sudo_password(self, attempts: int) -> bytes:
        password = reveal(self._secrets.sudo_password)
        if attempts:
            self._sudo_refused = True
        if password and not self._sudo_refused:
            return password.encode() + b"\n"
        raise Refused(
            "sudo did not accept the password" if password else "sudo asks for a password",
            host=self.name,
            advice="set ETCDLIFT_SUDO_PASSWORD, or sudo_password in the SSH credentials block",
        )

    def _not_started(self, channel: paramiko.Channel, output: bytes) -> Exception:
        if channel.recv_exit_status() == -1:
            return EOFError("the connection closed")
        said = output.replace(_PROMPT, b"").decode(errors="replace").strip()
        return Refused(
            f"cannot run commands: {said or 'the shell ended at once'}",
            host=self.name,
            advice="the account needs sh, coreutils, and sudo without requiretty (or set ssh.sudo: false)",
        )

    @staticmethod
    def _send(channel: paramiko.Channel, stdin: Stdin, output: list[bytes]) -> None:
        for piece in [stdin] if isinstance(stdin, bytes) else stdin:
            try:
                for start in range(0, len(piece), CHUNK):
                    while channel.recv_ready():  # a script whose output is not taken stops reading
                        output.append(channel.recv(CHUNK))
                    send_all(channel, piece[start : start + CHUNK])
            except OSError:
                if channel.exit_status_ready():
                    return  # the script ended early, and its status says why
                raise
        channel.shutdown_write()

    def _finish(self, channel: paramiko.Channel, stdout: bytes, what: str, limit: float) -> Result:
        stderr = b"".join(iter(lambda: channel.recv_stderr(CHUNK), b""))
        status = channel.recv_exit_status()
        if status == -1:
            raise EOFError("the connection closed")
        if status == _TIMED_OUT:
            raise Transient(f"could not {what} within {limit:g} s", host=self.name)
        return Result(status, stdout, stderr.decode(errors="replace").strip())

    def _checked(self, result: Result, what: str) -> Result:
        if not result.ok:
            raise LiftError(f"could not {what}: {result.cause[-2000:]}", host=self.name)
        return result


def send_all(channel: paramiko.Channel, data: bytes) -> None:
    """Sends all the data. paramiko's own sendall copies the whole remainder for each packet."""
    sent = 0
    while sent < len(data):
        count = channel.send(data[sent : sent + 32768])
        if not count:
            raise OSError("the channel closed")
        sent += count


def _may_end(seen: bytes, more: int) -> bool:
    """Returns whether `more` bytes could complete the start mark, after which the script's output begins."""
    return seen.endswith(_STARTED[: len(_STARTED) - more])
