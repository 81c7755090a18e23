"""The remote layer against a real sudo and a real systemd."""

import hashlib
import os
import random

import pytest

from etcdlift.base import LiftError, Refused, Transient
from etcdlift.hosts import Host, files
from etcdlift.hosts.runtime.services import service_on
from etcdlift.lab.host import wait_for
from etcdlift.spec.credentials import SshSecrets
from etcdlift.spec.hosts import HostSpec
from tests.systemd.site import PASSWORD

pytestmark = pytest.mark.systemd

DATA = random.Random(1).randbytes(3 << 20)


@pytest.fixture(scope="module")
def site(boot):
    with boot(1) as site:
        yield site


@pytest.fixture
def machine(site):
    return site.machines[0]


@pytest.fixture
def log_in(site, machine):
    hosts = []

    def log_in(user="admin", password=PASSWORD, **ssh):
        spec = HostSpec(name=machine.address, ssh=site.ssh(user) | ssh)
        hosts.append(Host(spec, SshSecrets(sudo_password=password)))
        hosts[-1].guard = lambda host, script: script  # there is no cluster here to lock
        return hosts[-1]

    yield log_in
    for host in hosts:
        host.close()


@pytest.mark.parametrize(
    ("user", "password"), [("admin", PASSWORD), ("trusted", PASSWORD), ("trusted", None)]
)
def test_data_passes_through_sudo_unchanged_and_without_the_password(log_in, user, password):
    host = log_in(user, password)
    for _ in range(2):  # the second time, sudo may remember the password and not ask
        assert host.run("id -un && id -un", "ask").text == "root\nroot"
        assert host.run("cat", "echo").stdout == b""
        result = host.run("cat", "echo", stdin=DATA)
        assert (hashlib.sha256(result.stdout).digest(), result.stderr) == (hashlib.sha256(DATA).digest(), "")


def test_the_password_is_in_no_process_list_and_no_log(log_in, machine):
    listing = log_in().run("ps axeww", "list processes").stdout.decode()
    log = machine.run("journalctl --sync; journalctl --no-pager -a")
    assert "sudo -S" in listing and "ps axeww" in log
    assert "it's $HOME" not in listing + log


@pytest.mark.parametrize(
    ("user", "password", "message"),
    [
        ("admin", "not-the-password", "did not accept the password"),
        ("admin", None, "sudo asks for a password"),
        ("guest", PASSWORD, "not in the sudoers file"),
    ],
)
def test_a_sudo_that_refuses_is_named_and_nothing_runs(log_in, machine, user, password, message):
    with pytest.raises(Refused, match=message) as caught:
        log_in(user, password).change("touch /tmp/ran", "touch")
    assert machine.address in str(caught.value)
    assert str(password) not in str(caught.value)
    assert not machine.ok("test -e /tmp/ran")
    wait_for(lambda: not machine.ok("pgrep -x sudo"), "the end of sudo")


def test_a_wrong_password_is_tried_once_so_that_the_account_is_not_locked(log_in, machine):
    def failures():
        return machine.run("journalctl --sync; journalctl --no-pager").count("authentication failure")

    before, host = failures(), log_in(password="not-the-password")
    for _ in range(3):
        with pytest.raises(Refused, match="did not accept"):
            host.run("true", "do nothing")
    assert failures() == before + 1


def test_requiretty_is_named(log_in, machine):
    machine.put("/etc/sudoers.d/tty", "Defaults:trusted requiretty\n", mode="440")
    try:
        with pytest.raises(Refused, match=r"must have a tty(?s:.*)requiretty"):
            log_in("trusted").run("true", "do nothing")
    finally:
        machine.run("rm /etc/sudoers.d/tty")


def test_without_sudo_a_private_file_is_an_error_and_not_an_absence(log_in, machine):
    machine.run("install -d -m 700 /etc/private; echo x > /etc/private/etcd.conf")
    host = log_in("guest", sudo=False)
    assert host.run("id -un", "ask").text == "guest"
    assert files.read_if_present(host, "/etc/absent/etcd.conf") is None
    for path in ("/etc/shadow", "/etc/private/etcd.conf"):
        with pytest.raises(Refused, match="Permission denied"):
            files.read_if_present(host, path)


def test_a_command_that_times_out_is_ended_on_the_host(log_in, machine):
    with pytest.raises(Transient, match="within 1 s"):
        log_in().run("sleep 4321", "wait", timeout=1)
    wait_for(lambda: not machine.ok("pgrep -x sleep"), "the end of the command")


def test_a_replaced_file_keeps_owner_and_mode_and_the_old_one_is_set_aside(log_in, machine):
    host = log_in()
    machine.put("/etc/app/real conf", "old", owner="etcd:adm", mode="640")
    machine.run("ln -s 'real conf' /etc/app/link")
    files.write(host, "/etc/app/link", DATA, aside="/etc/app/aside")
    files.write(host, "/etc/app/link", b"new", aside="/etc/app/aside")
    files.write(host, "/etc/app/sibling", b"x", like="/etc/app/link")
    files.write(host, "/etc/app/fresh", b"x")
    assert machine.run("cd /etc/app; stat -c '%n %U:%G %a' *; cat link aside").splitlines() == [
        "aside etcd:adm 640",
        "fresh root:root 600",
        "link root:root 777",
        "real conf etcd:adm 640",
        "sibling etcd:adm 640",
        "newold",
    ]


def test_a_full_disk_leaves_the_old_file_whole(log_in, machine):
    machine.run("mkdir /small; mount -t tmpfs -o size=64k tmpfs /small; printf old > /small/conf")
    with pytest.raises(LiftError, match="No space left"):
        files.write(log_in(), "/small/conf", os.urandom(8 << 20))
    assert machine.run("ls /small; cat /small/conf") == "conf\nold"


def test_a_systemd_service_starts_stops_and_shows_its_log(log_in, machine):
    host = log_in()
    assert not service_on(host, "absent").exists()
    assert not service_on(host, "etcd").exists()  # masked
    machine.put(
        "/etc/systemd/system/app.service",
        "[Service]\nExecStart=/bin/sh -c 'echo up; exec tail -f /dev/null'\n",
    )
    service = service_on(host, "app")
    assert (service.exists(), service.is_running(), service.pid()) == (True, False, None)
    service.start()
    first = wait_for(service.pid, "the start")
    service.start()
    assert (service.is_running(), service.pid()) == (True, first)
    wait_for(lambda: "up" in service.log_tail().splitlines(), "the log line")
    service.stop()
    service.stop()
    assert (service.is_running(), service.pid()) == (False, None)


def test_a_service_that_hit_its_start_limit_starts_once_it_is_mended(log_in, machine):
    unit = "[Service]\nExecStart=/bin/sh -c '{}'\nRestart=on-failure\n"
    machine.put("/etc/systemd/system/flaky.service", unit.format("echo no luck; exit 3"))
    service = service_on(log_in(), "flaky")
    service.start()
    wait_for(lambda: machine.ok("systemctl is-failed flaky"), "the start limit")
    assert not service.is_running()
    assert "no luck" in service.log_tail()
    machine.put("/etc/systemd/system/flaky.service", unit.format("exec tail -f /dev/null"))
    service.start()
    wait_for(service.pid, "the start")


def test_a_stop_spares_the_units_that_require_the_service_and_a_bound_one_is_named(log_in, machine):
    ties = {"store": "", "requiring": "Requires=store.service", "part": "PartOf=store.service"}
    ties["bound"] = "BindsTo=store.service"
    services = {name: service_on(log_in(), name) for name in ties}
    for name, tie in ties.items():
        machine.put(
            f"/etc/systemd/system/{name}.service", f"[Unit]\n{tie}\n[Service]\nExecStart=/bin/sleep 600\n"
        )
        services[name].start()
    pids = {name: wait_for(service.pid, "the start") for name, service in services.items()}
    assert services["store"].stopped_along() == ["bound.service"]
    services["store"].stop()
    assert services["store"].pid() is None
    assert [services[name].pid() for name in ("requiring", "part")] == [pids["requiring"], pids["part"]]


def test_a_unit_that_stopped_with_the_one_it_is_bound_to_starts_again_with_it(log_in, machine):
    ties = {"base": "", "near": "BindsTo=base.service", "far": "BindsTo=near.service"}
    ties["idle"] = "BindsTo=base.service"
    for name, tie in ties.items():
        machine.put(
            f"/etc/systemd/system/{name}.service", f"[Unit]\n{tie}\n[Service]\nExecStart=/bin/sleep 600\n"
        )
    base, near, far, idle = (service_on(log_in(), name) for name in ties)
    far.start()
    wait_for(lambda: base.pid() and near.pid() and far.pid(), "the start")
    for _ in range(2):  # a stop may be repeated
        base.stop()
        wait_for(lambda: not far.is_running(), "the bound units to stop")
    service_on(log_in(), "base").start()
    wait_for(lambda: near.pid() and far.pid(), "the bound units to start")
    assert not idle.is_running()

    base.stop()
    far.stop()  # on purpose, so it is not to come back
    base.start()
    wait_for(near.pid, "the bound unit to start")
    assert not far.is_running()
