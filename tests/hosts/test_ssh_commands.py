"""Commands and tunnels over real OpenSSH servers. What needs sudo is under tests/systemd."""

import os
import shlex
import socket
import sys
import threading
import time

import paramiko
import pytest

from etcdlift.base import LiftError, Stopped, Transient, Unreachable, each
from etcdlift.hosts import files
from etcdlift.hosts.host import LOCK_LOST
from etcdlift.hosts.tunnel import Tunnel
from etcdlift.lab.host import wait_for
from tests.hosts.reach import logins, reached

pytestmark = pytest.mark.live


def test_bytes_status_and_errors_arrive_unchanged(log_in):
    data = os.urandom(40 << 20)  # more than a channel's window, in both directions at once
    result = log_in().run("cat; echo sorry >&2; exit 5", "echo", stdin=data, check=False, timeout=60)
    assert (result.status, result.stdout == data, result.stderr) == (5, True, "sorry")


def test_a_script_that_ends_before_its_input_gives_its_own_error(log_in):
    with pytest.raises(LiftError, match="etcd1: could not take it: full up"):
        log_in().run("echo full up >&2; exit 1", "take it", stdin=bytes(20 << 20))


def test_more_threads_than_sshd_allows_channels_share_one_login(lab, log_in):
    host, before = log_in(), logins(lab, "etcd1")
    said = each(lambda n: host.run(f"sleep 0.1; echo {n}", "count").text, range(40), limit=40)
    assert said == [str(n) for n in range(40)]
    assert logins(lab, "etcd1") == before + 1


def test_a_command_that_times_out_is_ended_on_the_host(log_in):
    host = log_in()
    with pytest.raises(Transient, match="could not wait within 1 s"):
        host.run('sleep 600 & echo $! > "$HOME/pid"; wait', "wait", timeout=1)
    gone = "! grep -s '^State:.[RS]' /proc/$(cat \"$HOME/pid\")/status"
    wait_for(lambda: host.run(gone, "look", check=False).ok, "the command to end", 10)


def test_a_dropped_connection_is_a_passing_fault_and_the_next_command_logs_in_again(lab, log_in):
    host = log_in("etcd2")
    output = host.stream("echo up; sleep 600", "wait")
    assert next(output) == b"up\n"
    lab.host("etcd2").power_off()
    try:
        with pytest.raises(Unreachable, match="could not wait"):
            next(output)
    finally:
        lab.host("etcd2").power_on()
    wait_for(lambda: lab.host("etcd2").log("sshd").count("Server listening") > 1, "sshd")
    assert reached(host) == "etcd2"


def test_nothing_changes_without_the_lock(log_in, tmp_path):
    host = log_in()
    host.guard = None
    with pytest.raises(LiftError, match="without holding the cluster's lock"):
        files.write(host, f"{tmp_path}/file", b"x")
    host.guard = lambda host, script: f"exit {LOCK_LOST}; {script}"
    with pytest.raises(Stopped, match="another run"):
        files.write(host, f"{tmp_path}/file", b"x")
    assert not os.listdir(tmp_path)


def test_a_tunnel_reaches_a_port_through_a_jump_host_and_names_a_closed_one(lab, log_in):
    def ask(port):
        tunnel = Tunnel(log_in(jump="etcd2"), "127.0.0.1", port)
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(tunnel.path)
            client.sendall(b"GET /version HTTP/1.0\r\n\r\n")
            try:
                return client.makefile("rb").read().decode()
            except ConnectionResetError:
                return tunnel.last_error
            finally:
                tunnel.close()

    assert "etcdserver" in ask(lab.hosts[0].client_port)
    assert "nothing answers" in ask(lab.spares[0].client_port)


def test_a_command_that_ends_as_its_input_is_closed_does_not_drop_the_connection(log_in):
    """sshd disconnects a client that speaks on a closed channel. The pause is that of a busy machine."""
    host = log_in()
    connection, real = host._transport(), paramiko.Channel.shutdown

    def pause(frame, event, argument):
        if (
            event == "call"
            and frame.f_code.co_name == "_send_user_message"
            and frame.f_back.f_code is real.__code__
        ):
            time.sleep(0.5)

    sys.setprofile(pause)
    try:
        assert host.run("sleep 0.1; echo done", "run").text == "done"
    finally:
        sys.setprofile(None)
    assert reached(host) == "etcd1" and host._transport() is connection


def test_a_gigabyte_passes_while_commands_come_and_go(log_in):
    host, over = log_in(), threading.Event()

    def work(bulk):
        if not bulk:
            return sum(host.run("true", "run").ok for _ in iter(over.is_set, True))
        try:
            return sum(map(len, host.stream("head -c 1100M /dev/zero", "read")))
        finally:
            over.set()

    size, *commands = each(work, [True, False, False, False])
    assert size == 1100 << 20 and all(commands)


@pytest.mark.parametrize("value", ["", "plain", "=a b\t\\n %s\r ", "two\nlines", "file =forged\nfile x"])
def test_a_value_that_a_script_says_arrives_unchanged(log_in, value):
    answer = files.Answer(log_in(), f"say first {shlex.quote(value)}; say last end", "say a value")
    assert (answer["first"], answer["last"], answer.files) == (value, "end", {})
