"""One real Prefect server for all workers of a test run. It starts while they collect their tests."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from etcdlift.base import SERVED_REPORTS
from etcdlift.cli.prefect_server import prefect_api
from etcdlift.lab.host import wait_for

ROOT = Path(__file__).parents[2]
# Keeping events and task runs costs a tenth of all CPU time. A test that reads them uses `full_server`.
_LEFT_OFF = ("TASK_RUN_RECORDER", "EVENT_PERSISTER", "TRIGGERS")
_FOR_CLIENTS = (
    "PREFECT_API_URL",
    "PREFECT_API_AUTH_STRING",
    "PREFECT_CLIENT_MAX_RETRIES",
    "no_proxy",
    SERVED_REPORTS,
)


def _announcement():
    return Path(os.environ["PREFECT_HOME"], "shared-server.json")


def _announce(**fields):
    draft = _announcement().with_suffix(".draft")
    draft.write_text(json.dumps(fields))
    draft.rename(_announcement())


def start(config):
    """Starts the server, which ends with this process, and does not wait for it."""
    off = {f"PREFECT_SERVER_SERVICES_{service}_ENABLED": "false" for service in _LEFT_OFF}
    command = [sys.executable, "-m", "tests.harness.shared_prefect"]
    keeper = subprocess.Popen(command, cwd=ROOT, env=os.environ | off, stdin=subprocess.PIPE)
    config.add_cleanup(keeper.communicate)


def join():
    """Waits for the server, and points Prefect at it."""
    from etcdlift import prefect_private  # it takes seconds, so it comes before the wait

    wait_for(_announcement().exists, "the shared Prefect server to start", timeout=240)
    announced = json.loads(_announcement().read_text())
    assert "error" not in announced, announced["error"]
    os.environ.update(announced)
    prefect_private.reload_settings()


@contextmanager
def full_server():
    """Points Prefect at a further server, with all the services that a command's own has. Yields its URL."""
    from etcdlift import prefect_private

    try:
        with mock.patch.dict(os.environ, PREFECT_API_URL=""):
            prefect_private.reload_settings()
            with prefect_api():
                yield os.environ["PREFECT_API_URL"]
    finally:
        prefect_private.reload_settings()


def _register_blocks():
    """Prefect does this on a block's first save, and fails if two workers do so at once."""
    from etcdlift import blocks

    for block in (blocks.EtcdCluster, blocks.SshCredentials, blocks.EtcdCredentials, blocks.BackupStore):
        block.register_type_and_schema()


def _keep():
    try:
        with prefect_api():
            _register_blocks()
            _announce(**{name: os.environ[name] for name in _FOR_CLIENTS})
            sys.stdin.read()
    except Exception as error:
        _announce(error=str(error))
    os._exit(0)


if __name__ == "__main__":
    _keep()
