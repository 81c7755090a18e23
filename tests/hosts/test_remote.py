"""The remote layer against real OpenSSH servers. What needs sudo or systemd is under tests/systemd."""

import os
import shlex
import socket
import stat
import subprocess
import sys
import threading
import time

import paramiko
import pytest
from ruamel.yaml import YAML

from etcdlift.base import BadFile, LiftError, Refused, Stopped, Transient, Unreachable, each
from etcdlift.hosts import Host, files
from etcdlift.hosts.host import LOCK_LOST
from etcdlift.hosts.runtime.services import service_on
from etcdlift.hosts.tunnel import Tunnel
from etcdlift.lab.binaries import openssh_program
from etcdlift.lab.host import wait_for
from etcdlift.lab.ssh import own_account
from etcdlift.spec.credentials import SshSecrets
from etcdlift.spec.hosts import HostSpec

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def lab(make_module_lab):
    """etcd1 is the host to reach, and etcd2 the jump host."""
    return make_module_lab(members=1, spare=1, keys=0, tls=False)


@pytest.fixture
def log_in(lab, ssh_on_path):
    hosts = []

    def log_in(name="etcd1", secrets=None, manager=None, **ssh):
        ssh = {"config_file": str(lab.folder / "ssh/config"), "sudo": False} | ssh
        hosts.append(Host(HostSpec(name=name, ssh=ssh, service_manager=manager or {}), secrets))
        hosts[-1].guard = lambda host, script: script  # there is no run here to hold a lock
        return hosts[-1]

    yield log_in
    for host in hosts:
        host.close()


@pytest.fixture
def save(tmp_path):
    def save(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return str(tmp_path / name)

    return save


@pytest.fixture
def known(lab):
    """The known_hosts entries of the host and of the jump host, each as (name, key)."""
    return [line.split(" ", 1) for line in (lab.folder / "ssh/known_hosts").read_text().splitlines()]


def reached(host):
    return os.path.basename(host.run('dirname "$HOME"', "look").text)


def logins(lab, name):
    return lab.host(name).log("sshd").count("Accepted publickey")


@pytest.mark.parametrize("faulty", ["etcd1", "etcd2"])
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("", "unknown host key"),
        ("{name} {other_key}", "has changed"),
        ("{name} {key}\n@revoked * {key}", "unknown host key"),
        ("[127.0.0.*]:{port},!{name} {key}", "unknown host key"),
    ],
)
def test_an_untrusted_key_is_refused_before_login_on_any_hop(
    lab, log_in, save, known, faulty, entry, message
):
    (name, key), other = known if faulty == "etcd1" else reversed(known)
    port, before = lab.host(faulty).ssh_port, logins(lab, faulty)
    text = " ".join(other) + "\n" + entry.format(name=name, key=key, other_key=other[1], port=port)
    with pytest.raises(Refused, match=message) as caught:
        reached(log_in(known_hosts=save("known", text), jump="etcd2"))
    assert f":{port}" in str(caught.value) and "SHA256:" in str(caught.value)
    assert logins(lab, faulty) == before


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff{name} {key}\r\n",
        "# a comment\n\nnot a key\n  other,{name}\t{key} its comment",
        "[127.0.0.?]:* {key}\n",
        "{name} {other_key}\n{name} {key}\n",
        "{name} {key}\n{name} {other_key}\n",
    ],
)
def test_known_hosts_is_read_as_openssh_reads_it(log_in, save, known, text):
    text = text.format(name=known[0][0], key=known[0][1], other_key=known[1][1])
    assert reached(log_in(known_hosts=save("known", text))) == "etcd1"


def test_hashed_host_names_are_found(log_in, save, known):
    file = save("known", " ".join(known[0]) + "\n")
    subprocess.run([openssh_program("ssh-keygen"), "-H", "-f", file], check=True, capture_output=True)
    assert reached(log_in(known_hosts=file)) == "etcd1"


def test_ssh_config_cannot_turn_host_key_checks_off(lab, log_in, save):
    text = f"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nInclude {lab.folder}/ssh/config\n"
    with pytest.raises(Refused, match="unknown host key"):
        reached(log_in(config_file=save("config", text)))


def test_ssh_config_gives_includes_aliases_and_jump_hosts(lab, log_in, save, known):
    known_hosts = save("known hosts", f"member {known[0][1]}\n{' '.join(known[1])}\n")
    text = (
        f'\ufeffUserKnownHostsFile "{known_hosts}"\r\n'
        f"Host elsewhere\r\n  Include {save('unused', 'Port 1')}\r\n"
        "Host etcd1\r\n  ProxyJump etcd2\r\n  HostKeyAlias member\r\n"
        f"Host *\r\nInclude {lab.folder}/ssh/conf?g\r\n"
    )
    before = logins(lab, "etcd2")
    assert reached(log_in(config_file=save("config", text))) == "etcd1"
    assert logins(lab, "etcd2") == before + 1


def test_a_proxy_command_carries_the_connection(lab, log_in, save):
    config = lab.folder / "ssh/config"
    text = f"ProxyCommand ssh -F '{config}' -W %h:%p etcd2 2>/dev/null\nInclude {config}\n"
    before = logins(lab, "etcd2")
    assert reached(log_in(config_file=save("config", text))) == "etcd1"
    assert logins(lab, "etcd2") == before + 1


def test_the_labs_cluster_file_needs_no_ssh_program(lab, log_in, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    ssh = YAML(typ="safe").load(lab.cluster_file)["ssh"] | {"port": lab.hosts[0].ssh_port}
    assert reached(log_in("127.0.0.1", **ssh)) == "etcd1"
    with pytest.raises(Refused, match="install OpenSSH"):
        reached(log_in("127.0.0.1", **ssh | {"known_hosts": ssh["config_file"]}))


def test_an_ssh_config_that_includes_itself_is_refused(log_in, save, tmp_path):
    with pytest.raises(Refused, match="Include"):
        reached(log_in(config_file=save("config", f"Include {tmp_path}/config\n")))


@pytest.mark.parametrize("setting", ["config_file", "identity_file", "known_hosts"])
def test_a_missing_local_file_is_named(log_in, tmp_path, setting):
    with pytest.raises(Refused, match=f"no file {tmp_path}/absent"):
        reached(log_in(**{setting: str(tmp_path / "absent")}))


def test_a_key_with_a_passphrase_works_from_a_file_and_from_a_block(lab, log_in, save):
    key = save("key", (lab.folder / "ssh/id_ed25519").read_text())
    os.chmod(key, 0o600)
    subprocess.run(
        [openssh_program("ssh-keygen"), "-qp", "-a1", "-N", "open up", "-f", key],
        check=True,
        capture_output=True,
    )
    bare = {
        "name": "127.0.0.1",
        "port": lab.hosts[0].ssh_port,
        "user": own_account().pw_name,
        "config_file": save("config", ""),
        "known_hosts": str(lab.folder / "ssh/known_hosts"),
    }
    with pytest.raises(Refused, match="ETCDLIFT_SSH_PASSPHRASE"):
        reached(log_in(identity_file=key, **bare))
    assert reached(log_in(identity_file=key, secrets=SshSecrets(passphrase="open up"), **bare)) == "etcd1"
    with open(key) as file:
        assert reached(log_in(secrets=SshSecrets(private_key=file.read(), passphrase="open up"), **bare))


def test_a_refused_login_is_no_passing_fault(log_in):
    with pytest.raises(Refused, match="login as nobody-here@"):
        reached(log_in(user="nobody-here"))


@pytest.mark.parametrize("jump", [None, "etcd2"])
@pytest.mark.parametrize("listening", [False, True])
def test_a_closed_or_silent_port_is_unreachable(log_in, listening, jump):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        with pytest.raises(Unreachable, match="etcd1: unreachable over SSH"):
            reached(log_in(port=port.getsockname()[1], jump=jump, connect_timeout=1))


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


def test_a_write_replaces_by_rename_and_takes_an_odd_name_as_text(log_in, tmp_path):
    host, file, twin = log_in(), tmp_path / "-it's $(touch x) *.conf", tmp_path / "twin"
    file.write_text("old")
    file.chmod(0o640)
    twin.hardlink_to(file)
    files.write(host, str(file), b"\xff\r\n\0")
    assert (files.read(host, str(file)), twin.read_text()) == (b"\xff\r\n\0", "old")
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    assert sorted(tmp_path.iterdir()) == [file, twin]


def test_a_write_that_is_cut_short_leaves_the_old_file(log_in, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("old")
    versions = iter([[b"the whole text"], [b"the wh"]])  # hashed, then sent
    monkeypatch.setattr(files, "pieces", lambda content: iter(next(versions)))
    with pytest.raises(LiftError, match="arrived incomplete"):
        files.write(log_in(), f"{tmp_path}/file", b"")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_files_that_cannot_be_read_as_text_are_named(log_in, tmp_path):
    host = log_in()
    (tmp_path / "latin").write_bytes(b"a\nb\xe9\n")
    (tmp_path / "large").write_bytes(bytes(files.MAX_BYTES + 1))
    assert files.read_if_present(host, f"{tmp_path}/absent/file") is None
    assert (files.exists(host, f"{tmp_path}/latin"), files.exists(host, f"{tmp_path}/latin/x")) == (
        True,
        False,
    )
    with pytest.raises(BadFile, match="latin, line 2: this is not UTF-8"):
        files.read_text(host, f"{tmp_path}/latin")
    with pytest.raises(Refused, match="larger than the limit"):
        files.read(host, f"{tmp_path}/large")
    with pytest.raises(Refused, match="Is a directory"):
        files.read(host, str(tmp_path))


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


def supervisor(lab):
    return {"kind": "supervisor", "supervisorctl": shlex.quote(str(lab.hosts[0].supervisorctl))}


def test_a_supervisor_service_stops_starts_and_shows_its_log(lab, log_in):
    host = log_in(manager=supervisor(lab))
    service = service_on(host, "etcd")
    assert (service.exists(), service_on(host, "absent").exists()) == (True, False)
    assert service.pid() == lab.hosts[0].pid()
    service.stop()
    service.stop()
    assert (service.is_running(), service.pid(), lab.hosts[0].pid()) == (False, None, None)
    assert service.log_tail().endswith(lab.hosts[0].log().splitlines()[-1])
    service.start()
    service.start()
    assert service.is_running()
    lab.wait_healthy()
    with pytest.raises(LiftError, match="no such process"):
        service_on(host, "never-started").start()


def test_a_manager_that_does_not_answer_is_not_read_as_stopped(log_in):
    commands = {"kind": "commands", "start": "true", "stop": "true", "status": "no-such-program"}
    for manager in ({"kind": "supervisor", "supervisorctl": "no-such-program"}, commands):
        with pytest.raises(Refused, match="cannot tell the state"):
            service_on(log_in(manager=manager), "etcd").is_running()


def test_a_daemon_started_by_the_users_commands_outlives_the_connection(log_in):
    commands = {
        "kind": "commands",
        "start": "sleep 600 & echo $! > ~/{service}.pid",
        "stop": "kill $(cat ~/{service}.pid) && rm ~/{service}.pid",
        "status": "test -e ~/{service}.pid && kill -0 $(cat ~/{service}.pid)",
        "logs": "echo last words of {service}",
    }
    service = service_on(log_in(manager=commands), "app")
    assert not service.is_running()
    service.start()
    service.host.close()
    assert (service.is_running(), service.log_tail()) == (True, "last words of app")
    service.stop()
    service.stop()
    assert not service.is_running()
    with pytest.raises(LiftError, match="could not start app: no licence"):
        service_on(log_in(manager=commands | {"start": "echo no licence; exit 1"}), "app").start()
    with pytest.raises(LiftError, match=r"could not start app: bad token:<hidden>$"):
        service_on(log_in(manager=commands | {"start": "echo bad token: hunter2; exit 1"}), "app").start()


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


@pytest.mark.parametrize("on_host", [b"wanted", b"other!", None])
def test_a_twin_on_the_host_is_used_only_if_it_is_the_same(log_in, tmp_path, on_host):
    twin, path = tmp_path / "twin", tmp_path / "file"
    if on_host:
        twin.write_bytes(on_host)
    host, scripts = log_in(), []
    host.guard = lambda host, script: scripts.append(script) or script
    files.write(host, str(path), b"wanted", twin=str(twin))
    assert path.read_bytes() == b"wanted" and len(scripts) == (1 if on_host == b"wanted" else 2)


@pytest.mark.parametrize("value", ["", "plain", "=a b\t\\n %s\r ", "two\nlines", "file =forged\nfile x"])
def test_a_value_that_a_script_says_arrives_unchanged(log_in, value):
    answer = files.Answer(log_in(), f"say first {shlex.quote(value)}; say last end", "say a value")
    assert (answer["first"], answer["last"], answer.files) == (value, "end", {})


@pytest.mark.parametrize("without_cmp", ["", "cmp() { return 127; };"])
def test_a_copy_is_compared_with_its_source(log_in, save, without_cmp):
    host = log_in()
    source = save("source", "the whole text")
    target = save("target", "old")
    host.guard = lambda host, script: f"{without_cmp} cat() {{ head -c 6; }}; {script}"
    with pytest.raises(LiftError, match="arrived incomplete"):
        files.copy(host, source, target)
    assert files.read(host, target) == b"old"
    host.guard = lambda host, script: f"{without_cmp} {script}"
    files.copy(host, source, target)
    assert files.read(host, target) == b"the whole text"
