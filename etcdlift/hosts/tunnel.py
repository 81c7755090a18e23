"""A local socket that leads, through SSH, to a port that the host can reach."""

import shutil
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress

import paramiko

from etcdlift.base import LiftError
from etcdlift.hosts.host import CHUNK, LINK_ERRORS, Host, send_all
from etcdlift.hosts.login import raise_if_own_disk

_PROHIBITED = 1  # RFC 4254's reason for a channel that sshd does not allow


class Tunnel:
    """A Unix socket in a private folder, so that other users of this machine cannot reach etcd by it."""

    def __init__(self, host: Host, address: str, port: int) -> None:
        self.last_error = ""
        self.forbidden = False  # by sshd, which forwards nothing
        parent = "/tmp" if len(tempfile.gettempdir()) > 70 else None  # a socket's path has about 100 bytes
        try:
            self.folder = tempfile.mkdtemp(prefix="etcdlift-", dir=parent)
            self.path = f"{self.folder}/socket"
            self._listener = socket.create_server(self.path, family=socket.AF_UNIX, backlog=128)
        except OSError as error:
            raise_if_own_disk(error)
            raise
        _in_background(self._accept, host, address, port)

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _accept(self, host: Host, address: str, port: int) -> None:
        with suppress(OSError):
            while True:
                local, _ = self._listener.accept()
                _in_background(self._serve, local, host, address, port)

    def _serve(self, local: socket.socket, host: Host, address: str, port: int) -> None:
        with local:
            try:
                channel = host.dial(address, port)
            except paramiko.ChannelException as error:
                self.forbidden = error.code == _PROHIBITED
                if self.forbidden:
                    self.last_error = "sshd forbids forwarding: set AllowTcpForwarding to local or yes"
                else:
                    self.last_error = f"nothing answers at {address}:{port}"
            except (LiftError, *LINK_ERRORS) as error:
                self.last_error = error.what if isinstance(error, LiftError) else str(error)
            else:
                self.last_error = ""
                _pump(local, channel)


def _pump(local: socket.socket, channel: paramiko.Channel) -> None:
    def inward() -> None:
        with suppress(*LINK_ERRORS):
            while data := channel.recv(CHUNK):
                local.sendall(data)
        with suppress(OSError):
            local.shutdown(socket.SHUT_RDWR)

    reader = _in_background(inward)
    with suppress(*LINK_ERRORS):
        while data := local.recv(CHUNK):
            send_all(channel, data)
    with suppress(*LINK_ERRORS):
        channel.close()
    reader.join(5)


def _in_background(work: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread
