"""How one command runs, on the control machine and over SSH."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from etcdlift.base import Stopped
from etcdlift.hosts import Host
from etcdlift.hosts.hook_process import as_input, run_here, run_on
from etcdlift.lab.host import wait_for
from etcdlift.spec.load import load_cluster

STUBBORN = "(trap '' TERM HUP; exec sleep 300) & echo $! > {0}.new; mv {0}.new {0}; wait"


@pytest.fixture(scope="module", params=["here", pytest.param("on a host", marks=pytest.mark.slow)])
def run(request, make_module_lab):
    if request.param == "here":
        yield lambda line, timeout=60, tick=lambda: None: run_here(line, timeout, tick, None, os.environ)
        return
    host = Host(load_cluster(make_module_lab(members=1, keys=0, tls=False).cluster_file).etcd_hosts[0])
    yield lambda line, timeout=60, tick=lambda: None: run_on(host, line, timeout, tick)
    host.close()


def is_alive(pid_file):
    try:
        return Path(f"/proc/{int(pid_file.read_text())}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize(
    ("command", "status"),
    [("true", 0), ("exit 97", 97), ("exit 124", 124), ("no-such-program", 127), ("if", 2), ("cat", 0)],
)
def test_the_status_is_the_commands_own(run, command, status):
    assert run(as_input(command, {})) == status


def test_facts_and_the_command_arrive_as_they_are_and_are_in_no_process_list(run, tmp_path):
    fact = "a b'\"\\n\\c\n$(exit 1) `false` ü"
    command = f"""cd {tmp_path} # s3cret-of-a-hook
printf '%s\\\\n' "$FACT" > fact; cat /proc/[0-9]*/cmdline > processes; head -c 9000000 /dev/zero"""
    assert run(as_input(command, {"FACT": fact})) == 0
    assert (tmp_path / "fact").read_text() == f"{fact}\\n"
    assert b"s3cret-of-a-hook" not in (tmp_path / "processes").read_bytes()


def test_a_timeout_ends_the_whole_group(run, tmp_path):
    assert run(as_input(STUBBORN.format(tmp_path / "pid"), {}), 2) is None
    wait_for(lambda: not is_alive(tmp_path / "pid"), "the child's end", 5)


def test_so_does_a_cancel(run, tmp_path):
    def tick():
        if (tmp_path / "pid").exists():
            raise Stopped("as asked")

    with pytest.raises(Stopped):
        run(as_input(STUBBORN.format(tmp_path / "pid"), {}), tick=tick)
    wait_for(lambda: not is_alive(tmp_path / "pid"), "the child's end", 5)


def test_what_a_command_leaves_running_on_purpose_goes_on(run, tmp_path):
    assert run(as_input(f"(sleep 1; touch {tmp_path}/later) &", {})) == 0
    wait_for((tmp_path / "later").exists, "the child's work", 20)


def test_a_command_does_not_outlive_our_kill(tmp_path):
    line = as_input(STUBBORN.format(tmp_path / "pid"), {})
    program = f"import os, etcdlift.hosts.hook_process as p; p.run_here({line}, 99, int, None, os.environ)"
    with subprocess.Popen([sys.executable, "-c", program]) as ours:
        wait_for((tmp_path / "pid").exists, "the command")
        assert is_alive(tmp_path / "pid")
        ours.kill()
    wait_for(lambda: not is_alive(tmp_path / "pid"), "the child's end", 5)
