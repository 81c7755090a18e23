"""Stopping and starting a host's services. What needs systemd is under tests/systemd."""

import shlex

import pytest

from etcdlift.base import LiftError, Refused
from etcdlift.hosts.runtime.services import service_on

pytestmark = pytest.mark.live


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
