"""Each private or undocumented name of paramiko that hosts/transport.py relies on is still there."""

import re
import socket
from pathlib import Path

import paramiko
import pytest
from paramiko.buffered_pipe import BufferedPipe

import etcdlift
from etcdlift.hosts.transport import Transport

# paramiko's own code must still use a name that we set or override, or our change would do nothing.
USED_BY = [
    (paramiko.Channel.shutdown, "transport"),
    (paramiko.Channel.shutdown, "_send_user_message"),
    (paramiko.Channel.close, "_send_user_message"),
    (paramiko.Channel._handle_close, "_send_user_message"),
    (paramiko.Channel._handle_eof, "eof_received"),
    (paramiko.Channel.recv_exit_status, "status_event"),
    (paramiko.Channel.recv, "in_buffer"),
    (BufferedPipe.feed, "_buffer_frombytes"),
    (BufferedPipe.read, "_buffer"),
    (paramiko.Packetizer.send_message, "REKEY_BYTES"),
    (paramiko.Packetizer.read_message, "REKEY_BYTES"),
    (paramiko.Transport.__init__, "packetizer"),
    (paramiko.Transport.__init__, "sock"),
    (paramiko.Transport._send_kex_init, "preferred_keys"),
    (paramiko.Transport.get_remote_server_key, "initial_kex_done"),
    (paramiko.PKey.load_certificate, "public_blob"),
    (paramiko.PublicBlob.__init__, "key_type"),
    (paramiko.PublicBlob.__init__, "key_blob"),
]


@pytest.mark.parametrize(("function", "name"), USED_BY)
def test_paramiko_still_uses_the_name(function, name):
    assert name in function.__code__.co_names


@pytest.mark.parametrize(
    ("certified", "first"), [(False, "rsa-sha2-256"), (True, "rsa-sha2-256-cert-v01@openssh.com")]
)
def test_the_transport_takes_our_adjustments(certified, first):
    near, far = socket.socketpair()
    with near, far:
        transport = Transport(["rsa-sha2-256"], certified, near)
        assert transport.preferred_keys[0] == first
        assert transport.packetizer.REKEY_BYTES > paramiko.Packetizer.REKEY_BYTES
        assert callable(transport._send_user_message)


def test_no_other_module_uses_these_names():
    names = {name for _, name in USED_BY} - {"transport", "sock", "key_type"}  # others have these too
    pattern = re.compile(rf"\.({'|'.join(names)})\b")
    sources = Path(etcdlift.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if pattern.search(path.read_text())] == ["transport.py"]
