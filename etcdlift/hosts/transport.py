"""paramiko's transport, adjusted for large transfers and many threads."""

import threading
from collections.abc import Collection
from typing import Any

import paramiko
from paramiko.common import cMSG_CHANNEL_CLOSE

_REKEY_BYTES = 32 << 30  # OpenSSH's own default for AES is 64 GiB


class Transport(paramiko.Transport):
    def __init__(
        self, host_key_types: Collection[str], certified: bool, *arguments: Any, **options: Any
    ) -> None:
        """Asks the host first for a key of these types. With `certified`, certificates come first."""
        self._host_key_types, self._certified = host_key_types, certified
        super().__init__(*arguments, **options)
        # paramiko renews its keys every 512 MiB, and hangs if a channel closes meanwhile. A renewal that
        # sshd starts is safe, since sshd then sends nothing else.
        self.packetizer.REKEY_BYTES = _REKEY_BYTES
        self.default_max_packet_size = 1 << 17  # each packet that we receive costs Python's time
        security = self.get_security_options()
        security.ciphers = sorted(security.ciphers, key=lambda name: "gcm" not in name)  # twice as fast

    @property
    def preferred_keys(self) -> list[str]:
        def rank(name: str) -> tuple[bool, bool]:
            plain = name.removesuffix("-cert-v01@openssh.com")
            return plain not in self._host_key_types, (plain != name) != self._certified

        return sorted(super().preferred_keys, key=rank)

    def open_channel(self, *arguments: Any, **options: Any) -> paramiko.Channel:
        channel: Any = super().open_channel(*arguments, **options)
        channel.transport = _SilentAfterClose(self)
        return channel  # type: ignore[no-any-return]


class _SilentAfterClose:
    """One channel's view of the transport.

    paramiko's own thread can close a channel between another thread's making a message and sending it.
    sshd answers a message on a closed channel by dropping the whole connection.
    """

    def __init__(self, transport: Any) -> None:
        self._transport, self._turn, self._closed = transport, threading.Lock(), False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _send_user_message(self, message: paramiko.Message) -> None:
        with self._turn:
            if not self._closed:
                self._closed = message.asbytes().startswith(cMSG_CHANNEL_CLOSE)
                self._transport._send_user_message(message)
