"""Who can reach the Prefect server and its database, and the schedules that `serve` makes."""

import os
import socket
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from etcdlift.cli import serving
from etcdlift.flows.catalog import schedules_of
from etcdlift.spec.cluster import ClusterSpec
from etcdlift.spec.schedules import Schedules
from tests.harness.prefect_api import eventually

ROOT = Path(__file__).parents[2]
OWN_SERVER = "from etcdlift.cli.prefect_server import prefect_api\nwith prefect_api(): pass"


def environment(home):
    own = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    return own | {"PREFECT_HOME": str(home), "PYTHONPATH": str(ROOT)}


@contextmanager
def open_server(home):
    """Yields the address of a Prefect server that asks for no password."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        command = [sys.executable, "-m", "uvicorn", "--factory", "prefect.server.api.server:create_app"]
        command += ["--fd", str(listener.fileno()), "--log-level", "error"]
        quiet = {"PREFECT_SERVER_UI_ENABLED": "false", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
        server = subprocess.Popen(command, env=environment(home) | quiet, pass_fds=[listener.fileno()])
    try:
        eventually(lambda: httpx.get(f"{url}/health", timeout=200, trust_env=False).is_success, "the server")
        yield url
    finally:
        server.kill()
        server.wait()


@pytest.mark.slow
def test_serve_refuses_a_server_that_asks_for_no_password_and_saves_nothing(tmp_path):
    (tmp_path / "prod.yaml").write_text("name: prod\nschedules: {health: 'off'}\n")
    with open_server(tmp_path / "server") as url:
        env = environment(tmp_path / "client") | {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": "a:b"}
        command = [sys.executable, "-m", "etcdlift", "serve", tmp_path / "prod.yaml"]
        ran = subprocess.run(command, env=env, capture_output=True, text=True, timeout=100)
        assert ran.returncode == 2 and "PREFECT_SERVER_API_AUTH_STRING" in ran.stderr
        assert httpx.post(f"{url}/block_documents/filter", trust_env=False).json() == []


@pytest.mark.slow
def test_the_database_in_a_folder_with_open_modes_becomes_the_users_alone(tmp_path):
    tmp_path.chmod(0o755)
    subprocess.run([sys.executable, "-c", OWN_SERVER], env=environment(tmp_path), check=True, umask=0o022)
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700
    assert stat.S_IMODE((tmp_path / "prefect.db").stat().st_mode) == 0o600


@pytest.mark.slow
def test_a_folder_that_users_share_is_refused_and_keeps_its_mode(tmp_path):
    tmp_path.chmod(0o1777)
    ran = subprocess.run([sys.executable, "-c", OWN_SERVER], env=environment(tmp_path), capture_output=True)
    assert b"PREFECT_HOME" in ran.stderr and not (tmp_path / "prefect.db").exists()
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o1777


def test_every_schedule_is_shown():
    spec = ClusterSpec(name="prod", schedules=Schedules(defrag="0 3 * * 6", rehearse="168h"))
    table = serving._schedules({"prod": spec})
    shown = dict(zip(table.columns, table.rows[0], strict=True))
    assert (shown["Defrag"], shown["Rehearse"]) == ("0 3 * * 6", "168h")


def test_an_interval_does_not_start_anew_with_each_serve():
    wanted = Schedules(backup="24h")
    assert schedules_of(wanted)["backup"].anchor_date == schedules_of(wanted)["backup"].anchor_date
