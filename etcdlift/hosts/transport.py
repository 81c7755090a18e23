"""paramiko's transport, adjusted for large transfers and many threads.

Every private or undocumented name of paramiko that etcdlift uses or overrides is in this module.
tests/hosts/test_paramiko_names.py fails if one goes away, and pyproject.toml caps paramiko's version.
"""

import base64
import socket
import threading
from collections.abc import Collection
from typing import Any

import paramiko

_REKEY_BYTES = 32 << 30  # OpenSSH's own default for AES is 64 GiB
_PACKET_BYTES = 1 << 17  # large, since each packet that we receive costs Python's time
_SILENCE_LIMIT_MS = 30_000
_CHANNEL_CLOSE = bytes([97])  # the message's number in RFC 4254


class Transport(paramiko.Transport):
    """Asks the host first for a key of `key_types`. With `certified`, certificates come first."""

    def __init__(self, key_types: Collection[str], certified: bool, sock: Any, **options: Any) -> None:
        self._wanted_key_types = key_types
        self._certified = certified
        super().__init__(sock, default_max_packet_size=_PACKET_BYTES, **options)
        # paramiko renews its keys every 512 MiB, and hangs if a channel closes meanwhile. A renewal that
        # sshd starts is safe, since sshd then sends nothing else.
        self.packetizer.REKEY_BYTES = _REKEY_BYTES
        security = self.get_security_options()
        security.ciphers = sorted(security.ciphers, key=lambda name: "gcm" not in name)  # twice as fast

    @property
    def preferred_keys(self) -> list[str]:
        def rank(name: str) -> tuple[bool, bool]:
            plain = name.removesuffix("-cert-v01@openssh.com")
            return plain not in self._wanted_key_types, (plain != name) != self._certified

        return sorted(super().preferred_keys, key=rank)

    def open_channel(self, *arguments: Any, **options: Any) -> paramiko.Channel:
        channel: Any = super().open_channel(*arguments, **options)
        channel.transport = _SilentAfterClose(self)
        with channel.in_buffer._lock:
            channel.in_buffer._buffer = _Received(channel.in_buffer._buffer)
        return channel  # type: ignore[no-any-return]

    def tune_socket(self) -> None:
        """Makes the connection send small packets at once, and notice when the host has gone silent."""
        self.set_keepalive(10)
        if isinstance(self.sock, socket.socket):
            self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if hasattr(socket, "TCP_USER_TIMEOUT"):
                self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENCE_LIMIT_MS)


class _Received(bytearray):
    """Stands in for the array in a channel's buffer, which moves all the rest for each piece that is read."""

    frombytes = bytearray.extend

    def __getitem__(self, part: Any) -> Any:
        return memoryview(self)[part]


class _SilentAfterClose:
    """One channel's view of the transport, which sends nothing once the channel is closed.

    paramiko's own thread can close a channel between another thread's making a message and sending it.
    sshd answers a message on a closed channel by dropping the whole connection.
    """

    def __init__(self, transport: Any) -> None:
        self._transport = transport
        self._sending = threading.Lock()
        self._closed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _send_user_message(self, message: paramiko.Message) -> None:
        with self._sending:
            if not self._closed:
                self._closed = message.asbytes().startswith(_CHANNEL_CLOSE)
                self._transport._send_user_message(message)


def has_exchanged_keys(transport: paramiko.Transport | None) -> bool:
    return bool(transport and transport.is_active() and transport.initial_kex_done)


def output_has_ended(channel: paramiko.Channel) -> bool:
    """Returns whether the host will send no more. Some output may still wait to be read."""
    return bool(channel.eof_received or channel.closed)


def wait_for_exit(channel: paramiko.Channel, seconds: float) -> None:
    """Waits at most that long for the command to end. `recv_exit_status` has no time limit."""
    channel.status_event.wait(seconds)


def certificate_line(key: paramiko.PKey) -> str | None:
    """Returns the key's certificate as OpenSSH writes it to a file, or None if it has none."""
    blob = key.public_blob
    return f"{blob.key_type} {base64.b64encode(blob.key_blob).decode()}" if blob else None
